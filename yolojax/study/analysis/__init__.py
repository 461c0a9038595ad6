"""Statistical comparison of a study's arms, and its tables and summary sentences. It does not import JAX."""
