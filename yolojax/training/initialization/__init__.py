"""The weights that a run starts from: a pretrained backbone, or all that fit of another run."""
