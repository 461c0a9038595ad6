"""YOLOv10's dual assignment (Wang and others, 2024): a second head that only trains, so that the first needs no NMS.

It shows how outputs go by name. The key `loss.one_to_many` is the built-in form.

yolojax train --config.head=examples/dual_heads.py:TwoHeads --config.loss.extra=examples/dual_heads.py:OneToMany \\
    --config.assigner=one_to_one --config.nms=none
"""

from dataclasses import dataclass, replace

import jax

from yolojax.detection.assigners import TaskAligned
from yolojax.detection.loss import ExtraLoss
from yolojax.networks.heads import Coupled, Head


class TwoHeads(Head):
    def __init__(self, *, place, dtype, rngs):
        self.one = Coupled(place=place, dtype=dtype, rngs=rngs)
        self.many = Coupled(place=place, dtype=dtype, rngs=rngs)

    def __call__(self, features):
        """The backbone learns only from the richer signal."""
        return {"main": self.one(jax.lax.stop_gradient(features)), "many": self.many(features)}


@dataclass(frozen=True)
class OneToMany(ExtraLoss):
    gain: float = 0.2  # It has several positives for each of the main head's, by which it is divided.

    def __call__(self, image, loss):
        many = replace(loss, assigner=TaskAligned(), extra=None)
        return self.gain * many.of_image(image.outputs["many"], image.slots, image.objects).total
