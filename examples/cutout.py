"""Cutout (DeVries and Taylor, 2017), as an augmentation.

yolojax sweep --vary=augment.extra=none,examples/cutout.py:Cutout
"""

from dataclasses import dataclass

import numpy as np

from yolojax.boxes import area, intersection
from yolojax.data.augment import Transform


@dataclass(frozen=True)
class Cutout(Transform):
    """Hides one patch. An object that is then mostly hidden is ignored: neither a target nor background."""

    side: float = 0.3  # As a share of the image's.

    def __call__(self, rng, image, objects):
        size = np.array(image.shape[1::-1])
        corner = rng.uniform(0, 1 - self.side, 2) * size
        left, top, right, bottom = patch = np.concatenate([corner, corner + self.side * size]).astype(int)
        image[top:bottom, left:right] = rng.integers(256, size=3)
        hidden = objects.valid & (intersection(objects.boxes, patch[None].astype("f4")) > 0.75 * area(objects.boxes))
        return image, objects._replace(valid=objects.valid & ~hidden, ignored=objects.ignored | hidden)
