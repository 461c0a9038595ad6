import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.geometry import objects_of, random_boxes
from yolojax.detection.assigners import Midpoint, Neighbours, TaskAligned
from yolojax.detection.box_losses import GIoU, IoU, SquaredError
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.outputs import Readout
from yolojax.detection.parameterizations import LTRB, BoundedAnchor, Cell, LogAnchor
from yolojax.detection.slots import Level, make_slots

SLOTS = make_slots((40, 40), [Level((2, 2), ((10, 10),))])
LN2 = math.log(2)


def batch(*images):
    return jax.tree.map(lambda *fields: jnp.stack(fields), *images)


@pytest.mark.parametrize(("box_loss", "box"), [(IoU(), 1 - 80 / 220), (SquaredError(), 0.1**2 + LN2**2)])
@pytest.mark.parametrize("objectness", [False, True])
def test_a_case_worked_on_paper(box_loss, box, objectness):
    # With zero outputs each cell predicts its prior, here (5, 5, 15, 15), and every logit costs ln 2.
    readout = Readout(LogAnchor(), classes=3, objectness=objectness)
    loss = DetectionLoss(readout, Midpoint(), box_loss, box_gain=2, objectness_gain=5, class_gain=0.5)
    value = loss(jnp.zeros((1, 4, readout.channels)), SLOTS, batch(objects_of([(7, 0, 17, 20)])))
    assert value == pytest.approx(2 * box + (5 * 4 + 0.5 * 3 if objectness else 0.5 * 4 * 3) * LN2, rel=1e-5)


def test_the_batch_is_normalised_as_a_whole():
    loss = DetectionLoss(Readout(LogAnchor(), classes=1), Midpoint(), IoU())
    images = objects_of([(5, 5, 15, 15), (25, 5, 35, 15), (5, 25, 15, 35)]), objects_of([])
    assert loss(jnp.zeros((2, 4, 5)), SLOTS, batch(*images)) == pytest.approx(8 * LN2 / 3)


def test_padding_changes_nothing():
    rng = np.random.default_rng(0)
    loss = jax.jit(jax.value_and_grad(DetectionLoss(Readout(LTRB(), classes=2), TaskAligned(), GIoU())))
    outputs, boxes = jnp.array(rng.normal(size=(1, 4, 6)), jnp.float32), random_boxes(rng, 3, extent=40)
    short, long = (batch(objects_of(boxes, length=length)) for length in (3, 32))
    long = long._replace(boxes=long.boxes.at[0, 3:].set(random_boxes(rng, 29)))
    for expected, result in zip(loss(outputs, SLOTS, short), loss(outputs, SLOTS, long), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_slots_in_a_crowd_learn_nothing():
    loss = DetectionLoss(Readout(LogAnchor(), classes=1), Midpoint(), IoU())
    gradient = jax.grad(loss)(jnp.zeros((1, 4, 5)), SLOTS, batch(objects_of([(0, 0, 40, 18)], ignored=[0])))
    assert gradient[0].any(-1).tolist() == [False, False, True, True]


@pytest.mark.parametrize(("parameterization", "assigner", "boxes", "expected"), [
    (Cell(), Midpoint(), [(4, 4, 14, 14), (6, 6, 18, 18)], (2, 1, 1, 0)),  # Two midpoints in one cell.
    (Cell(), Neighbours(), [(10, 10, 20, 20)], (1, 0, 3, 2)),  # A sigmoid cannot leave its cell.
    (BoundedAnchor(), Neighbours(), [(10, 10, 20, 20)], (1, 0, 3, 0)),
    (BoundedAnchor(), Midpoint(), [(-10, 5, 35, 15)], (1, 0, 1, 1)),  # Over four priors wide.
    (LTRB(), Midpoint(), [(12, 12, 18, 18)], (1, 0, 1, 1)),  # The cell's centre is outside the box.
])  # fmt: skip
def test_lost_objects_and_unreachable_positives_are_counted(parameterization, assigner, boxes, expected):
    loss = DetectionLoss(Readout(parameterization, classes=1), assigner, GIoU())
    assert loss.of_image(jnp.zeros((4, 5)), SLOTS, objects_of(boxes)).counts == dict(
        zip(("objects", "unassigned", "positives", "unreachable"), expected, strict=True)
    )


@pytest.mark.parametrize("equal_objects", [True, False])
def test_a_speck_that_no_prediction_overlaps_is_learnt_or_counted_as_lost(equal_objects):
    loss = DetectionLoss(Readout(LTRB(), classes=1), TaskAligned(equal_objects=equal_objects), GIoU())
    sums = loss.of_image(jnp.zeros((4, 5)), SLOTS, objects_of([(16, 16, 17, 19)]))
    assert (sums.terms["box"] > 0, sums.counts["unassigned"]) == (equal_objects, not equal_objects)


@pytest.mark.parametrize(("points", "expected"), [
    ([(13, 6, 1), (0, 0, 0)], (3 + 4) / 10 + LN2),  # Untrained, every point is at the box's centre, (10, 10).
    ([(13, 6, 1), (10, 11, 1)], (3 + 4 + 1) / 2 / 10 + LN2),
    ([(0, 0, 0), (0, 0, 0)], 0),
])  # fmt: skip
def test_only_visible_landmarks_have_a_position_to_learn(points, expected):
    readout = Readout(LogAnchor(), classes=1, landmarks=2)
    objects = objects_of([(5, 5, 15, 15)], length=1)._replace(landmarks=jnp.array([points], float))
    sums = DetectionLoss(readout, Midpoint(), IoU(), landmark_gain=3).of_image(jnp.zeros((4, 11)), SLOTS, objects)
    assert sums.terms["landmarks"] == pytest.approx(3 * expected, rel=1e-5)
