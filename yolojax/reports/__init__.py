"""Pages, tables and W&B panels, for a study or for one run."""
