"""The label tensor of Andrew Ng's course, built and read with the `cell` parameterization.

A box's entries are [p_c, b_x, b_y, b_h, b_w]: height comes before width. Training never builds this tensor, since it
assigns on the device, but the `course` config's loss is the squared error against it wherever `care` is true.
The two differ where objects share a slot: a label has no prediction to go by, so it keeps the first.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from yolojax.boxes import shape_iou, size
from yolojax.detection.parameterizations import Cell
from yolojax.detection.slots import Anchors, Level, Slots, make_slots
from yolojax.errors import InputError
from yolojax.records import Detections, Size

HEIGHT_FIRST = [0, 1, 3, 2]  # Turns (x, y, w, h) into the course's order, and back.


class Labels(NamedTuple):
    tensor: Float[np.ndarray, "rows columns *entries"]
    care: Bool[np.ndarray, "rows columns *entries"]  # False for "don't care", where the tensor holds 0.
    placed: Bool[np.ndarray, "objects"]  # False for an object whose place an earlier one took.


def build_labels(
    boxes: ArrayLike,
    labels: ArrayLike,
    image_size: Size,
    grid: int,
    classes: int,
    *,
    anchors: Anchors | None = None,
    boxes_per_cell: int = 1,
) -> Labels:
    """S × S × (5 + C), or with B `anchors` S × S × B × (5 + C).

    YOLOv1's cell has `boxes_per_cell` boxes and one set of classes, S × S × (5B + C). Its object takes the first box.
    """
    corners, numbers = jnp.array(np.reshape(boxes, (-1, 4)), jnp.float32), np.array(labels, int)
    if numbers.shape != (len(corners),) or not ((numbers >= 0) & (numbers < classes)).all():
        raise InputError(f"labels must give each of the {len(corners)} boxes a class from 0 to {classes - 1}.")
    slots = make_slots(image_size, [Level((grid, grid), anchors or ((1, 1),))])
    fit = jnp.where(slots.hold_midpoints(corners), shape_iou(size(corners)[:, None], slots.prior), -1)
    taken, first = np.unique(fit.argmax(1), return_index=True)

    tensor = np.zeros((len(slots.cell), 5 * boxes_per_cell + classes), np.float32)
    tensor[taken, 0] = tensor[taken, 5 * boxes_per_cell + numbers[first]] = 1
    tensor[taken, 1:5] = Cell().encode(corners[first], Slots(*(field[taken] for field in slots)))[:, HEIGHT_FIRST]
    care = np.zeros(tensor.shape, bool)
    care[:, : 5 * boxes_per_cell : 5] = care[taken, :5] = care[taken, -classes:] = True

    shape = (grid, grid, len(anchors), -1) if anchors else (grid, grid, -1)
    return Labels(tensor.reshape(shape), care.reshape(shape), np.isin(np.arange(len(corners)), first))


def read_labels(tensor: ArrayLike, image_size: Size, *, boxes_per_cell: int = 1, threshold: float = 0.5) -> Detections:
    """The boxes whose p_c is above `threshold`, best first, each with its likeliest class and p_c × c as its score."""
    cells = np.asarray(tensor, np.float32)
    if cells.ndim not in (3, 4) or cells.shape[-1] <= 5 * boxes_per_cell:
        raise InputError(f"A label tensor is rows × columns × ({5 * boxes_per_cell} + classes), not {cells.shape}.")
    entries = cells[..., : 5 * boxes_per_cell].reshape(-1, 5)
    chances = cells[..., 5 * boxes_per_cell :].reshape(len(entries) // boxes_per_cell, -1).repeat(boxes_per_cell, 0)

    rows, columns = cells.shape[:2]
    slots = make_slots(image_size, [Level((columns, rows), ((1, 1),) * (len(entries) // (rows * columns)))])
    boxes = np.asarray(Cell().decode(jnp.array(entries[:, 1:][:, HEIGHT_FIRST]), slots))
    scores = entries[:, 0] * chances.max(1)
    order = np.argsort(-scores, kind="stable")
    return Detections(boxes[order], scores[order], chances.argmax(1)[order]).only(entries[order, 0] > threshold)
