"""What a data set holds, and what a config would make of it, before any training."""
