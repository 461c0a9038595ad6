"""Readers of labels. Each lists images with their rows as `Entry`s, and `entries.assemble` checks them all alike."""
