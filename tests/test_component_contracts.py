"""For each kind of component, what every implementation must do: those built in, and those in examples/.

Parameterizations, assigners and box losses have theirs in detection/.
"""

import math
import runpy
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.geometry import objects_of, random_boxes
from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.data.dataset import annotate
from yolojax.data.sources import open_dataset
from yolojax.detection.assigners import TaskAligned
from yolojax.detection.box_losses import GIoU
from yolojax.detection.class_losses import Focal, Varifocal
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.outputs import Readout
from yolojax.detection.parameterizations import LTRB
from yolojax.detection.slots import Level, make_slots
from yolojax.metrics.scores import Scores
from yolojax.networks.pure import Weights
from yolojax.nms.suppressions import Limits, NoSuppression
from yolojax.records import Detections
from yolojax.store.state import TrainState
from yolojax.training.optimizers import AdamW, Hyperparameters, Linear, OptimizerWrapper
from yolojax.training.registry import REGISTRIES

EXAMPLES = sorted(path for path in (Path(__file__).parents[1] / "examples").glob("*.py") if path.stem != "own_loop")
DEFINED = [one for path in EXAMPLES for one in runpy.run_path(str(path), run_name="example").values()]
HYPER = Hyperparameters(200, 0.05, 1.0, 0.1, 0.01, (0.8, 0.9), 0.9, 0.1, 10.0)


def every(key):
    kind = REGISTRIES[key]
    own = [
        one for one in DEFINED if isinstance(one, type) and issubclass(one, kind.base) and one.__module__ == "example"
    ]
    assert own
    return pytest.mark.parametrize(
        "part", [one() for one in (*kind.built_in.values(), *own)], ids=lambda one: type(one).__name__
    )


@every("class_loss")
def test_a_class_loss_pulls_scores_the_right_way_and_stays_finite(part):
    logits = jnp.tile(jnp.array([-1e4, -30, -3, 0, 3, 30, 1e4])[:, None], (1, 4))
    targets, is_own = (jnp.tile(jnp.array(row), (7, 1)) for row in ([0, 1, 0.6, 0], [False, True, True, True]))
    losses = part(logits, targets, is_own)
    slopes = jax.grad(lambda given: part(given, targets, is_own).sum())(logits)
    assert losses.shape == (7, 4) and (losses >= 0).all() and np.isfinite([losses, slopes]).all()
    assert (slopes[2:, 0] > 0).all() and (slopes[:5, 1] < 0).all() and slopes[2, 2] < 0 < slopes[4, 2]
    assert losses[0, 0] < 1e-6 and losses[-1, 1] < 1e-6


@pytest.mark.parametrize(("p", "q", "own"), [(0.3, 0.0, False), (0.9, 1.0, True), (0.2, 0.7, True), (0.4, 0.0, True)])
def test_focal_and_varifocal_follow_their_formulas(p, q, own):
    given, bce = ([[math.log(p / (1 - p))]], [[q]], [[own]]), -q * math.log(p) - (1 - q) * math.log(1 - p)
    focal = (1 - q * p - (1 - q) * (1 - p)) ** 2 * (q * 0.25 + (1 - q) * 0.75) * bce
    assert Focal()(*map(jnp.array, given)).item() == pytest.approx(focal, rel=1e-4)
    assert Varifocal()(*map(jnp.array, given)).item() == pytest.approx((q if own else 0.75 * p**2) * bce, rel=1e-4)


@every("loss.extra")
def test_an_extra_loss_adds_one_finite_term_and_ignores_padding(part):
    slots, rng = make_slots((64, 64), [Level((4, 4), ((16, 16),))]), np.random.default_rng(0)
    plain = DetectionLoss(Readout(LTRB(), classes=2), TaskAligned(), GIoU())
    outputs = {name: jnp.array(rng.normal(size=(16, 6)), "float32") for name in ("main", "many")}
    of_image = jax.jit(replace(plain, extra=part).of_image)
    for objects in (objects_of(random_boxes(rng, 3, extent=64, sides=(8, 30))), objects_of([])):
        terms = of_image(outputs, slots, objects).terms
        littered = objects._replace(boxes=jnp.where(objects.valid[:, None], objects.boxes, jnp.array([1.0, 1, 40, 40])))
        assert terms["extra"].shape == () and 0 < terms["extra"] == of_image(outputs, slots, littered).terms["extra"]
        for name, expected in jax.jit(plain.of_image)(outputs, slots, objects).terms.items():
            np.testing.assert_allclose(terms[name], expected, rtol=1e-5)


@every("train.optimizer")
def test_an_optimizer_descends_and_decays_only_kernels(part):
    shapes = {"conv.kernel": (3, 3, 2, 4), "dense.kernel": (4, 3), "dense.bias": (3,)}
    start = {
        name: jnp.array(np.random.default_rng(0).uniform(0.2, 0.5, shape), "float32") for name, shape in shapes.items()
    }
    updater = OptimizerWrapper(part, Linear(), HYPER)

    @jax.jit
    def train(pull):
        def step(carried, index):
            params, opt_state = carried
            gradients = {name: pull * array for name, array in params.items()}
            updates, opt_state = updater.compute_updates(params, gradients, opt_state, index)
            return (params | {name: params[name] + update for name, update in updates.items()}, opt_state), None

        ended = jax.lax.scan(step, (start, updater.initialize_state(start)), jnp.arange(HYPER.steps))[0][0]
        return [jnp.linalg.norm(ended[name].ravel()) / jnp.linalg.norm(start[name].ravel()) for name in shapes]

    pulled, decayed = np.array(train(1.0)), np.array(train(0.0))
    assert (pulled[:3] < 0.2).all() and (decayed[:2] < 0.8).all() and decayed[2] == 1


@every("train.schedule")
def test_a_schedule_rises_to_the_peak_and_then_only_falls(part):
    rates = (
        np.asarray(jax.jit(jax.vmap(OptimizerWrapper(AdamW(), part, HYPER).compute_rate))(jnp.arange(200)))
        / HYPER.learning_rate
    )
    np.testing.assert_allclose(rates[:20], np.arange(1, 21) / 20, rtol=1e-5)
    assert (np.diff(rates[19:]) <= 1e-7).all() and 0 < rates[-1] < 0.05


@every("nms")
def test_a_suppression_keeps_the_best_first_within_its_limits_and_each_image_apart(part):
    rng = np.random.default_rng(0)
    boxes = np.stack([random_boxes(rng, 30, extent=64, sides=(8, 30)) for _ in range(3)]).astype("f4")
    boxes[0, :2] = (70, 70, 90, 90)  # The best two of the first image lie on each other.
    rows, scores = np.concatenate([boxes, boxes[..., :1] + 100], -1), rng.uniform(0, 0.8, (3, 30, 2)).astype("f4")
    scores[0, :2, 0], scores[2] = (0.99, 0.98), 0.1
    suppress = jax.jit(lambda rows, scores: part(rows, scores, Limits(0.25, 0.5, 70, 0.5)))
    kept = jax.device_get(suppress(rows, scores))
    assert kept.boxes.shape == (3, 70, 5) and kept.valid[:2, 0].all() and not kept.valid[2].any()
    assert (np.diff(kept.scores) <= 0).all() and np.array_equal(kept.valid, kept.scores > 0.25)
    assert not kept.boxes[~kept.valid].any() and (kept.boxes[kept.valid, 4] == kept.boxes[kept.valid, 0] + 100).all()
    assert kept.scores[0, 0] == scores[0, 0, 0] and (kept.scores[0, 1] > 0.9) == isinstance(part, NoSuppression)
    for ours, swapped in zip(kept, suppress(rows[::-1], scores[::-1]), strict=True):
        np.testing.assert_allclose(ours, swapped[::-1], rtol=1e-6)


@every("augment.extra")
def test_a_transform_changes_its_own_image_alone_and_repeats_itself(part, shapes):
    samples = open_dataset(str(shapes)).readers["train"]().samples
    plain, changed = (Batches(samples, Canvas((64, 48)), 16, Augmentation(extra=one), 0) for one in (None, part))
    before, after = plain.at(1), changed.at(1)
    assert not np.array_equal(before.images, after.images) and np.array_equal(plain.at(1).images, before.images)
    assert jax.tree.all(
        jax.tree.map(lambda whole, part: np.array_equal(whole[8:], part), after, changed.at(1, slice(8, 16)))
    )
    assert not (after.objects.valid & after.objects.ignored).any()


@every("eval.metric")
def test_a_metric_prefers_the_truth_and_is_resampled(part):
    truths = [annotate([(0, 0, 9, 9)] * count, [0] * count) for count in (0, 1, 2, 5)]
    perfect = [Detections(one.boxes, np.ones(len(one.labels)), one.labels) for one in truths]
    good, bad = (
        Scores(truths, found, ["a"], custom=part) for found in (perfect, [one.only(slice(0)) for one in perfect])
    )
    (name,) = good.metrics.keys() - Scores(truths, perfect, ["a"]).metrics.keys()
    assert good.metrics[name] > bad.metrics[name] and np.std(bad.resampled()[name]) > 0
    assert np.mean(bad.resampled()[name]) == pytest.approx(bad.metrics[name], rel=0.1)


@every("train.callback")
def test_a_callback_keeps_the_states_form_and_adds_only_numbers(part):
    weights, ema = (Weights({"kernel": jnp.full(4, value)}, {}) for value in (1.0, 2.0))
    state, row = TrainState(jnp.array(7), weights, ema, (), {"steps": jnp.zeros(())}, {}, None), {"step": 7}
    edited = jax.jit(part.edit)(state)
    assert jax.tree.map(jnp.shape, edited) == jax.tree.map(jnp.shape, state) and edited.step == 7
    part.on_row(row, state)
    assert row["step"] == 7 and np.isfinite(list(row.values())).all()
