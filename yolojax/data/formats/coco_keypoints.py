"""The keypoints of COCO JSON. Each category lists its own, and they match between categories and files by name."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float

from yolojax.data.formats.entries import check_pixels, number_or_nan
from yolojax.data.formats.files import BadFileError
from yolojax.data.limits import MOST_LANDMARKS


class Keypoints:
    def __init__(self, listed: Mapping[str, Mapping[str, Any]]) -> None:
        """`listed` holds each category's `keypoints` field, by file and class."""
        positions: dict[str, int] = {}
        self._own: dict[tuple[str, str], list[int]] = {}
        for path, categories in listed.items():
            for category, names in categories.items():
                names = names or []
                if not isinstance(names, list) or len(set(map(str, names))) < len(names):
                    raise BadFileError(path, f"the keypoints of {category!r} must be a list of different names")
                self._own[path, category] = [positions.setdefault(str(name), len(positions)) for name in names]
                if len(positions) > MOST_LANDMARKS:
                    raise BadFileError(path, f"names more than {MOST_LANDMARKS:,} keypoints")
        self.names = tuple(positions)

    def read(self, field: msgspec.Raw, path: str, category: str) -> Float[np.ndarray, "points 3"]:
        """One annotation's. COCO's 1, for a point that is covered but still placed, counts as visible like its 2."""
        own, landmarks = self._own[path, category], np.zeros((len(self.names), 3))
        if not (values := msgspec.json.decode(field)):
            return landmarks
        if not isinstance(values, list) or len(values) != 3 * len(own):
            raise ValueError(f"needs {3 * len(own)} numbers in keypoints: x, y and v for each that {category!r} lists")
        points = np.reshape(list(map(number_or_nan, values)), (-1, 3))
        visible = points[:, 2] > 0
        if not np.isin(points[:, 2], (0, 1, 2)).all() or not (np.abs(points[visible]) < 1e9).all():
            raise ValueError("needs numbers in keypoints, and 0, 1 or 2 for each v")
        if visible.any():
            check_pixels(points[visible, :2].ravel().tolist())
        landmarks[np.array(own)[visible]] = np.column_stack([points[visible, :2], np.ones(visible.sum())])
        return landmarks
