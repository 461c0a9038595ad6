"""Moving labelled landmarks with their pixels. Each is (x, y, 1), or all 0 where it is not visible."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Points = Float[np.ndarray, "objects points 3"]

OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+")  # Also of leftEye and LShoulder.


def moved(landmarks: Points, matrix: Float[np.ndarray, "2 2"], shift: ArrayLike, window: Sequence[float]) -> Points:
    """matrix @ (x, y) + shift. A point that leaves the window is no longer visible."""
    points = (landmarks[..., None, :2] * matrix).sum(-1) + shift
    inside = ((window[:2] <= points) & (points <= window[2:])).all(-1, keepdims=True)
    return (np.concatenate([points, np.ones_like(inside)], axis=-1) * inside * landmarks[..., 2:]).astype(np.float32)


def mirror_order(names: Sequence[str]) -> tuple[int, ...]:
    """Which landmark each becomes in a mirror, by its name. Raises ValueError if the names do not say."""
    words = [tuple(word.lower() for word in WORD.findall(name)) for name in names]
    mirrored = [tuple(OTHER_SIDE.get(word, word) for word in own) for own in words]
    if mirrored == words:
        raise ValueError("no landmark's name says left or right")
    for name, own, other in zip(names, words, mirrored, strict=True):
        if own != other and words.count(other) != 1:
            raise ValueError(f"the landmark {name!r} has no one partner on the other side")
    return tuple(index if own == words[index] else words.index(own) for index, own in enumerate(mirrored))
