"""A run's folder: its records, its checkpoints, and how earlier formats are read."""
