"""A finished run as the teacher of a training method."""

from dataclasses import dataclass, field
from typing import Any

import jax

from yolojax.data.copies import Mark
from yolojax.detection.slots import make_slots
from yolojax.filesystem import PathLike
from yolojax.records import STATIC
from yolojax.store.data_leakage import read_training_images
from yolojax.store.run_directory import RunDirectory
from yolojax.training.initialization.source_run import load_source_run
from yolojax.training.method import FixedModel


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Teacher(FixedModel):
    classes: tuple[str, ...] = field(metadata=STATIC)  # In the order of its outputs, which may not be the student's.
    run_path: str = field(metadata=STATIC)


def load_teacher(run: PathLike, *, trust_code: bool = False) -> Teacher:
    """Returns the detector of the finished or imported `run`. One with its own components needs `trust_code`."""
    source = load_source_run(str(run), trust_code=trust_code)
    stored = source.stored
    slots = make_slots(stored.config.image_size, stored.levels)
    return Teacher(stored.model, stored.weights, slots, stored.classes, str(source.directory.path))


def list_teacher_images(frozen: Any) -> list[Mark]:
    """Returns the images that the teachers in the pytree `frozen` were trained on."""
    nodes = jax.tree.leaves(frozen, is_leaf=lambda node: isinstance(node, Teacher))
    return [
        image
        for node in nodes
        if isinstance(node, Teacher)
        for image in read_training_images(RunDirectory(node.run_path))
    ]
