"""The role that the name of a split or of a directory states: training, validation or test."""

import re

ROLES = {
    "train": ("train", "training"),
    "trainval": ("trainval",),
    "val": ("val", "valid", "validation", "eval", "evaluation"),
    "test": ("test", "testing"),
}


def role(name: str) -> str | None:
    """What a split or a folder is for, by its name: `valid`, `val2017` and `Val_images` are all `val`."""
    word = re.sub(r"[\W_]*(\d+|images?|imgs?|labels?|annotations?|data|set)$", "", name.lower())
    return next((role for role, words in ROLES.items() if word in words), None)
