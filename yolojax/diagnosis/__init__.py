"""Why one run fails: its mistakes, their causes, and what to try."""
