"""The suite that every parameterization must pass."""

import math
from functools import partial
from itertools import cycle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.geometry import objects_of, random_boxes
from yolojax.boxes import from_centre, iou
from yolojax.detection.assigners import ASSIGNERS
from yolojax.detection.box_losses import BOX_LOSSES
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.outputs import Readout
from yolojax.detection.parameterizations import DFL, PARAMETERIZATIONS, LogAnchor
from yolojax.detection.slots import Level, make_slots

SLOTS = make_slots((64, 48), [Level((7, 5), ((10, 14), (24, 12))), Level((2, 2), ((40, 36),))])
COUNT = len(SLOTS.cell)
ALL = [kind() for kind in PARAMETERIZATIONS.values()] + [LogAnchor(span=1.2), DFL(bins=5)]


@pytest.fixture(params=ALL, ids=repr)
def parameterization(request):
    return request.param


def test_decode_inverts_encode(parameterization):
    boxes = jnp.broadcast_to(random_boxes(np.random.default_rng(0), 200)[:, None], (200, COUNT, 4))
    boxes = boxes.at[:2].set(SLOTS.box)
    codes = parameterization.encode(boxes, SLOTS)
    reached = parameterization.reaches(codes)
    assert reached.sum() > (100 if parameterization.width else 0)
    np.testing.assert_allclose(parameterization.decode(codes, SLOTS)[reached], boxes[reached], atol=1e-3)


def test_its_reach_is_what_its_outputs_can_give(parameterization):
    outputs = np.random.default_rng(0).normal(0, 30, (40, COUNT, parameterization.width))
    codes = np.array(parameterization.activate(jnp.array(outputs, jnp.float32))).reshape(-1, 4)
    for (low, high), seen in zip(parameterization.reach, codes.T, strict=True):
        assert seen.min() == pytest.approx(low, abs=1e-3) if low > -math.inf else seen.min() < -50
        assert seen.max() == pytest.approx(high, abs=1e-3) if high < math.inf else seen.max() > 50


def test_an_untrained_slot_predicts_its_prior(parameterization):
    readout = Readout(parameterization, classes=2)
    predictions = readout.read(readout.initial_bias(SLOTS), SLOTS)
    assert iou(predictions.boxes, from_centre(SLOTS.centre, SLOTS.prior)).min() > 0.8
    np.testing.assert_allclose(predictions.scores, 0.01, rtol=1e-4)


@pytest.mark.slow
def test_gradients_are_finite_on_padding_empty_images_zero_size_boxes_and_huge_logits(parameterization):
    # Each parameterization meets every assigner and every box loss, with and without objectness.
    parts = zip(ASSIGNERS.values(), cycle(BOX_LOSSES.values()))
    near_a_prior = 0, 0, 36, 30  # Or `overlap` would have no positive.
    images = [[], [(20, 20, 20, 20), (0, 0, 0, 0), (5, 5, 5, 40)], [(8, 8, 30, 40), (0, 0, 64, 48), near_a_prior]]
    objects = jax.tree.map(lambda *fields: jnp.stack(fields), *map(objects_of, images))
    losses = [
        DetectionLoss(Readout(parameterization, classes=2, objectness=bool(index % 2)), assigner(), box_loss())
        for index, (assigner, box_loss) in enumerate(parts)
    ]

    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def compute_gradients(outputs, slots, objects):
        """One program, in which the losses share kernels. `outputs` are keyed by their channel count."""
        return [jax.value_and_grad(loss)(outputs[loss.readout.channels], slots, objects) for loss in losses]

    outputs_by_channel_count = {}
    for channel_count in {loss.readout.channels for loss in losses}:
        noise = np.random.default_rng(0).normal(size=(3, COUNT, channel_count))
        cases = [0 * noise, noise, 100 * noise, 1e30 * noise, -1e4 * abs(noise), 1e4 * abs(noise)]
        outputs_by_channel_count[channel_count] = np.float32(cases)
    for index in range(len(cases)):
        outputs = {count: stacked[index] for count, stacked in outputs_by_channel_count.items()}
        results = jax.device_get(compute_gradients(outputs, SLOTS, objects))
        for loss, (value, gradient) in zip(losses, results, strict=True):
            assert np.isfinite(value) and np.isfinite(gradient).all() and gradient.any(), loss


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def around(x, y, width, height):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


# Column 2 and row 1 of 16 × 8 px cells, in a 64 × 48 image, with a 20 × 10 prior. The outputs are 1, -1, 0.5 and -0.25.
CELL_X, CELL_Y = (2 + sigmoid(1)) * 16, (1 + sigmoid(-1)) * 8
FORMULAS = {
    "cell": around(CELL_X, CELL_Y, 16 * math.log1p(math.exp(0.5)), 8 * math.log1p(math.exp(-0.25))),
    "sqrt": around(3 * 16, 0 * 8, 64 * 0.5**2, 48 * 0.25**2),
    "log_anchor": around(CELL_X, CELL_Y, 20 * math.exp(0.5), 10 * math.exp(-0.25)),
    "bounded_anchor": around(
        (1.5 + 2 * sigmoid(1)) * 16, (0.5 + 2 * sigmoid(-1)) * 8, 80 * sigmoid(0.5) ** 2, 40 * sigmoid(-0.25) ** 2
    ),
    "rcnn": around(40 + 20, 12 - 10, 20 * math.exp(0.5), 10 * math.exp(-0.25)),
    "ltrb": (40 - 10 * math.e, 12 - 5 / math.e, 40 + 10 * math.exp(0.5), 12 + 5 * math.exp(-0.25)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_it_decodes_as_its_paper_says(name):
    slots = make_slots((64, 48), [Level((4, 6), ((20, 10),))])
    outputs = jnp.tile(jnp.array([1, -1, 0.5, -0.25, 0]), (24, 1))
    box = Readout(PARAMETERIZATIONS[name](), classes=1).read(outputs, slots).boxes[1 * 4 + 2]
    np.testing.assert_allclose(box, FORMULAS[name], atol=1e-4)


def test_dfl_is_an_expectation_and_its_loss_weighs_the_two_nearest_bins():
    logits = jnp.log(jnp.tile(jnp.array([0.1, 0.2, 0.3, 0.4]), (1, 4)))
    np.testing.assert_allclose(DFL(bins=4).activate(logits), 2.0, rtol=1e-6)
    expected = -(0.75 * math.log(0.2) + 0.25 * math.log(0.3) + math.log(0.1) + math.log(0.4) + math.log(0.3)) / 4
    assert DFL(bins=4).own_loss(logits, jnp.array([[1.25, -1, 9, 2]]))[0] == pytest.approx(expected, rel=1e-6)
