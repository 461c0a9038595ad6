"""A network with the meaning of its outputs, built from a config or loaded from a run."""
