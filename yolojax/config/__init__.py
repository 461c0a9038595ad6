"""The schema of a config, and the strings that name components. It needs no JAX."""
