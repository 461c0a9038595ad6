"""What a config's assigner does with the training boxes at the start, when every slot predicts its prior."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.dataset import Sample
from yolojax.detection.assigners import Assignment
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.slots import Level, Slots, make_slots
from yolojax.models.builders import build_canvas
from yolojax.records import Objects
from yolojax.training.plan import Plan

GRIDS = (3, 7, 13, 19, 26, 52)
MOST_IMAGES = 1000  # Of a larger split, evenly spaced ones.


def count_collisions(plan: Plan) -> list[dict[str, Any]]:
    """For the config's own levels, then for one level of each of `GRIDS` with the same anchors."""
    samples = plan.inputs[:: -(-len(plan.inputs) // MOST_IMAGES)]
    anchors = tuple(anchor for level in plan.levels for anchor in level.anchors)
    anchors = anchors if plan.config.anchors else anchors[:1]
    layouts = [plan.levels] + [[Level((side, side), anchors)] for side in GRIDS if side <= min(plan.config.image_size)]

    by_length, batches = defaultdict(list), plain_batches(plan, samples)
    for index in range(len(samples)):
        objects = batches.objects_at(index)
        by_length[objects.valid.shape].append(objects)
    groups = [jax.tree.map(lambda *fields: np.concatenate(fields), *group) for group in by_length.values()]

    rows = []
    for levels in layouts:
        slots = make_slots(plan.config.image_size, levels)
        colliding, unassigned = np.sum([_count(plan.step_spec.loss, slots, one) for one in groups], 0).tolist()
        rows.append(
            {
                "grids": [list(level.grid) for level in levels],
                "configured": levels is plan.levels,
                "images": len(samples),
                "objects": sum(int(group.valid.sum()) for group in groups),
                "colliding": colliding,
                "unassigned": unassigned,
            }
        )
    return rows


def plain_batches(plan: Plan, samples: Sequence[Sample]) -> Batches:
    """One image for each step, as the network would see it without augmentation."""
    return Batches(samples, build_canvas(plan.config), 1, Augmentation(), plan.config.seed)


@partial(jax.jit, static_argnames="loss")
def first_assignment(loss: DetectionLoss, slots: Slots, objects: Objects) -> Assignment:
    return loss.assign(slots, loss.readout.read(loss.readout.initial_bias(slots), slots), objects)


@partial(jax.jit, static_argnames="loss")
def _count(loss: DetectionLoss, slots: Slots, batch: Objects) -> Array:
    """Objects that want a slot that another wants too, and objects that end with none."""

    def wanted(one: Objects) -> Bool[Array, "slots"]:
        return first_assignment(loss, slots, jax.tree.map(lambda field: field[None], one)).positive

    def of_image(objects: Objects) -> Array:
        claims, together = jax.vmap(wanted)(objects), first_assignment(loss, slots, objects)
        has_slot = together.won(objects).any(1)
        return jnp.stack([(claims & (claims.sum(0) > 1)).any(1).sum(), (objects.valid & ~has_slot).sum()])

    return jax.lax.map(of_image, batch).sum(0)
