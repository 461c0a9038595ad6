"""The command line: flags, progress and messages."""
