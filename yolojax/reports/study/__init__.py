"""The report of a study. It reads only the folder, and needs no JAX."""
