"""Copy-paste (Ghiasi and others, 2021), with boxes in place of masks, as an augmentation that draws a second image.

yolojax sweep --vary=augment.extra=none,examples/copy_paste.py:CopyPaste
"""

from dataclasses import dataclass

import jax
import numpy as np

from yolojax.boxes import area, intersection
from yolojax.data.augment import Transform, append_objects


@dataclass(frozen=True)
class CopyPaste(Transform):
    """Pastes objects of another image where they are in that image, unless they would hide part of an object."""

    max_added_objects: int = 4
    until: float = 0.9  # The fraction of the run after which nothing is pasted.
    max_overlap: float = 0.3  # As a fraction of either box.

    def __call__(self, rng, image, objects, context):
        if context.progress >= self.until:
            return image, objects
        source_image, source = context.draw_sample()
        for index in rng.permutation(np.flatnonzero(source.valid))[: self.max_added_objects]:
            box, present = source.boxes[index, None], objects.boxes[objects.valid | objects.ignored]
            neighbours = np.delete(source.boxes, index, axis=0)  # Their pixels would come along without a label.
            others = np.concatenate([present, neighbours])
            if (intersection(others, box) <= self.max_overlap * np.minimum(area(others), area(box))).all():
                left, top, right, bottom = box[0].round().astype(int)
                image[top:bottom, left:right] = source_image[top:bottom, left:right]
                append_objects(objects, jax.tree.map(lambda array, index=index: array[index, None], source))
        return image, objects
