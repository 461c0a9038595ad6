"""`train.method`, augmentations that read a context, and components that modify themselves."""

import math
import runpy
import shutil
import signal
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import yolojax
from support.commands import (
    CONFIG,
    call_json,
    refusal,
    rows_without_timings,
    saved_steps,
    started,
    wait_until,
)
from support.shapes import COLOURS
from support.steps import make_step_inputs
from yolojax.config.loading import load_requested_config
from yolojax.data.augment import Augmentation, Transform, append_objects
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.data.sources import open_dataset
from yolojax.detection.box_losses import Coded
from yolojax.training import step
from yolojax.training.plan import plan_run

EXAMPLES = Path(__file__).parents[2] / "examples"
WISE_IOU, COPY_PASTE = f"{EXAMPLES}/wise_iou.py:WiseIoU", f"{EXAMPLES}/copy_paste.py:CopyPaste"

DISTILLATION = """
import jax
import jax.numpy as jnp
from dataclasses import replace
from yolojax.training.method import TrainingMethod
from yolojax.training.teacher import load_teacher

class Distill(TrainingMethod):
    def __init__(self, teacher):
        self.teacher = teacher

    def load_frozen(self):
        return load_teacher(self.teacher)

    def init_params(self, setup):
        images = jnp.zeros((1, 64, 64, 3), "uint8")
        shape = [network(images).features[8].shape[-1] for network in (setup.student, setup.frozen)]
        return {"projection": 0.1 * jax.random.normal(setup.rng, shape)}

    def init_state(self, setup):
        return {"mean_teacher": setup.trainable_weights, "calls": jnp.zeros((), int)}

    def compute_loss(self, inputs, state):
        sums = inputs.compute_detection_loss()
        target = inputs.frozen(inputs.batch.images).features[8]
        mean_outputs = replace(inputs.student, weights=state["mean_teacher"])(inputs.batch.images).outputs["main"]
        sums = sums.add_terms(
            features=sums.weight * jnp.square(inputs.features[8] @ inputs.params["projection"] - target).mean(),
            consistency=0.01 * sums.weight * jnp.square(inputs.outputs["main"] - mean_outputs).mean(),
        )
        old, new = state["mean_teacher"], inputs.student.weights
        mean_teacher = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, old, new)
        return sums, {"mean_teacher": mean_teacher, "calls": state["calls"] + 1}
"""

COMPONENTS = """
import jax
from dataclasses import dataclass
from yolojax.data.augment import Transform
from yolojax.detection.box_losses import BoxLoss
from yolojax.training.method import TrainingMethod

class RunningMean(BoxLoss):
    mean = 1.0
    def __call__(self, predicted, target):
        error = abs(predicted.boxes - target.boxes).sum(-1)
        self.mean = 0.9 * self.mean + 0.1 * error.mean()
        return error / self.mean

@dataclass(frozen=True)
class Frozen(RunningMean):
    mean: float = 1.0

class Counter(TrainingMethod):
    count = 0
    def compute_loss(self, inputs, state):
        self.count += 1
        return inputs.compute_detection_loss(), state

class History(Transform):
    def __init__(self):
        self.images = []
    def __call__(self, rng, image, objects):
        self.images.append(image.sum())
        return image, objects

class Memoizing(BoxLoss):
    scale = None
    def __call__(self, predicted, target):
        self.scale = self.scale or 0.5
        return self.scale * abs(predicted.boxes - target.boxes).sum(-1)

class Growing(TrainingMethod):
    def compute_loss(self, inputs, state):
        return inputs.compute_detection_loss(), inputs.step

class Unsummed(TrainingMethod):
    def compute_loss(self, inputs, state):
        return inputs.compute_detection_loss().add_terms(extra=inputs.outputs["main"]), state

class Counting(TrainingMethod):
    def compute_loss(self, inputs, state):
        sums = inputs.compute_detection_loss()
        return sums._replace(counts={"pseudo_labels": sums.weight}), state

class Looping(TrainingMethod):
    def compute_loss(self, inputs, state):
        value = jax.lax.while_loop(lambda value: value > 1, lambda value: value / 2, inputs.outputs["main"].sum())
        return inputs.compute_detection_loss().add_terms(extra=value), state

class SecondView(TrainingMethod):
    def compute_loss(self, inputs, state):
        outputs = inputs.run_student(inputs.batch).outputs
        return inputs.loss.of_batch(outputs, inputs.slots, inputs.batch.objects), state
"""


class StateRecorder(yolojax.training.callbacks.Callback):
    def __init__(self, stop_step=None):
        self.stop_step, self.states = stop_step, []

    def on_row(self, row, state):
        self.states.append(jax.device_get(state))
        if row["step"] == self.stop_step:
            raise KeyboardInterrupt


def make_argv(data, run, *flags):
    return "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={run}", *flags


def compute_iou(first, second):
    width, height = (max(0, min(first[axis + 2], second[axis + 2]) - max(first[axis], second[axis])) for axis in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    return width * height / (sum(areas) - width * height)


def test_wise_iou_matches_the_papers_value_and_gradient():
    """The boxes have an IoU of 1/7, centres 2√2 apart and a hull of 6×6. Neither the hull nor β has a gradient."""
    predicted, target, running_mean = np.array([0.0, 0, 4, 4]), np.array([2.0, 2, 6, 6]), 0.5
    beta = (6 / 7) / running_mean
    gain = beta / (3 * 1.9 ** (beta - 3))

    def compute_expected(box):
        squared_distance = np.square((box[:2] + box[2:]) / 2 - 4).sum()
        return gain * math.exp(squared_distance / 72) * (1 - compute_iou(box, target))

    loss = runpy.run_path(str(EXAMPLES / "wise_iou.py"))["FocusedLoss"](1.9, 3, running_mean)
    coded = [Coded(*2 * [jnp.array([box], "float32")]) for box in (predicted, target)]
    actual, gradient = jax.value_and_grad(lambda boxes: loss(coded[0]._replace(boxes=boxes), coded[1])[0])(
        coded[0].boxes
    )
    differences = [
        compute_expected(predicted + offset) - compute_expected(predicted - offset) for offset in 1e-5 * np.eye(4)
    ]
    assert actual == pytest.approx(gain * math.exp(8 / 72) * 6 / 7, rel=1e-5)
    np.testing.assert_allclose(gradient[0], np.array(differences) / 2e-5, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("micro_batch_count", [1, 2])
def test_wise_iou_running_mean_follows_the_positives(micro_batch_count, trained, shapes):
    """With `box_loss=iou` and positives of equal weight, the box term is their summed 1 - IoU."""
    settings = {"assigner": "midpoint", "box_loss": "iou", "loss.box_gain": 1, "train.accumulate": micro_batch_count}
    plain, wise = (
        plan_run(load_requested_config(CONFIG, settings | {"train.method": method}), open_dataset(str(shapes)))
        for method in (None, WISE_IOU)
    )
    (sums, _, _), (_, _, running_mean) = (
        jax.jit(step.compute_loss)(plan.step_spec, *make_step_inputs(plan, yolojax.load(trained[0]).weights))
        for plan in (plain, wise)
    )
    momentum = 1 - 0.05 ** (1 / (34 * micro_batch_count))  # The run has 120 steps.
    assert running_mean == pytest.approx(
        1 - momentum + momentum * float(sums.terms["box"] / sums.counts["positives"]), rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "flag",
    [f"--config.train.method={WISE_IOU}", f"--config.augment.extra={COPY_PASTE}"],
    ids=["wise_iou", "copy_paste"],
)
def test_example_resumes_exactly_after_sigkill(flag, trained, shapes, tmp_path):
    expected = call_json(*make_argv(shapes, tmp_path / "complete", flag))
    argv = make_argv(shapes, run := tmp_path / "killed", flag, "--config.train.checkpoint_every=10")
    with started(*argv) as process:
        wait_until(lambda: saved_steps(run), process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert saved_steps(run)[-1] < 120
    assert call_json("train", f"--workdir={run}", "--trust-code")["weights_sha256"] == expected["weights_sha256"]
    assert rows_without_timings(run) == rows_without_timings(tmp_path / "complete")
    assert expected["weights_sha256"] != trained[1]["weights_sha256"]
    assert expected["AP50"] > 0.8


@pytest.mark.slow
def test_distillation_trains_resumes_and_leaves_the_detector_alone(trained, shapes, tmp_path):
    (tmp_path / "distill.py").write_text(DISTILLATION)
    teacher = shutil.copytree(trained[0], tmp_path / "teacher")
    overrides = {"train.method": f"{tmp_path}/distill.py:Distill(teacher='{teacher}')", "train.accumulate": 2}
    overrides |= {"data.train_split": "train[:25]", "data.eval_split": "train[25:]", "data.source": shapes}
    recorder = StateRecorder()
    result = yolojax.train(CONFIG, tmp_path / "complete", overrides=overrides, callbacks=[recorder])
    rows, (first, *_, last) = rows_without_timings(tmp_path / "complete"), recorder.states
    assert rows[-1]["loss_features"] < rows[0]["loss_features"] / 2
    assert rows[-1]["loss"] == pytest.approx(sum(value for name, value in rows[-1].items() if name.startswith("loss_")))
    assert last.method_state["calls"] == 2 * 120
    assert not np.allclose(first.method_params["projection"], last.method_params["projection"])
    assert result["trained_on"] == 10  # The teacher trained on the student's evaluation images.
    for name in ("parameters", "flops"):
        assert result["diagnostics"][name] == trained[1]["diagnostics"][name]

    with pytest.raises(KeyboardInterrupt):
        yolojax.train(CONFIG, tmp_path / "stopped", overrides=overrides, callbacks=[StateRecorder(stop_step=70)])
    assert (
        yolojax.train(CONFIG, tmp_path / "stopped", overrides=overrides)["weights_sha256"] == result["weights_sha256"]
    )

    shutil.rmtree(teacher)
    assert yolojax.load(tmp_path / "complete").weights.by_name.keys() == yolojax.load(trained[0]).weights.by_name.keys()
    shutil.copytree(tmp_path / "complete", teacher)
    with pytest.raises(yolojax.InputError, match=r"train\.method: the weights or images that it loads have changed"):
        yolojax.train(CONFIG, tmp_path / "stopped", overrides=overrides)


@pytest.mark.parametrize(("key", "name", "message"), [
    ("box_loss", "RunningMean", "Keep state in a train.method"),
    ("box_loss", "Frozen", "components.py, line 12: ValueError: a component must not modify itself"),
    ("train.method", "Counter", "must not modify itself"),
    ("augment.extra", "History", "Keep state in a train.method"),
    ("train.method", "Growing", "the shapes and types of `init_state`"),
    ("train.method", "Unsummed", "a LossSums of scalars"),
    ("train.method", "Counting", "Keep other figures in its state"),
    ("train.method", "Looping", "Reverse-mode differentiation does not work"),
])  # fmt: skip
def test_invalid_component_is_refused_every_time_by_a_dry_run(key, name, message, shapes, tmp_path):
    (tmp_path / "components.py").write_text(COMPONENTS)
    argv = make_argv(shapes, tmp_path / "run", f"--config.{key}={tmp_path}/components.py:{name}", "--dry-run")
    for _ in range(2):
        assert message in refusal(*argv)


@pytest.mark.slow
def test_run_student_gives_the_gradients_of_the_first_pass(trained, shapes, tmp_path):
    (tmp_path / "components.py").write_text(COMPONENTS)
    plans = [
        plan_run(load_requested_config(CONFIG, {"train.method": method}), open_dataset(str(shapes)))
        for method in (None, f"{tmp_path}/components.py:SecondView")
    ]
    inputs = make_step_inputs(plans[0], yolojax.load(trained[0]).weights)
    expected, actual = (jax.jit(step.accumulate_gradients)(plan.step_spec, *inputs).gradients for plan in plans)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), actual, expected)


def test_dry_run_accepts_a_memoizing_component_and_writes_nothing(shapes, tmp_path):
    (tmp_path / "components.py").write_text(COMPONENTS)
    argv = make_argv(shapes, tmp_path / "run", f"--config.box_loss={tmp_path}/components.py:Memoizing", "--dry-run")
    assert call_json(*argv)["steps"] == 120
    assert not (tmp_path / "run").exists()


def test_copy_paste_labels_the_pixels_that_it_pastes_until_its_last_step(shapes):
    dataset = open_dataset(str(shapes))
    samples, transform = (
        dataset.readers["train"]().samples,
        runpy.run_path(str(EXAMPLES / "copy_paste.py"))["CopyPaste"](),
    )
    plain, pasted = (
        Batches(samples, Canvas((96, 96)), 35, Augmentation(extra=extra), 0, steps=10) for extra in (None, transform)
    )
    images, objects = pasted.at(8)
    added = np.argwhere(objects.valid & ~plain.at(8).objects.valid)
    assert len(added) >= 10
    for image_index, object_index in added:
        x, y = objects.boxes[image_index, object_index].reshape(2, 2).mean(0).astype(int)
        expected = COLOURS[dataset.classes[objects.labels[image_index, object_index]]]
        np.testing.assert_allclose(images[image_index, y, x], expected[::-1], atol=2)
    np.testing.assert_array_equal(pasted.at(9).images, plain.at(9).images)


def test_copy_paste_fingerprint_shows_what_it_pastes(shapes):
    config = load_requested_config(CONFIG, {"augment.extra": COPY_PASTE})
    assert plan_run(config, open_dataset(str(shapes))).identity.compute_fingerprints()["augment.extra"][0] > 0


def test_max_added_objects_reserves_padding_rows(shapes):
    class Repeat(Transform):
        max_added_objects = 0

        def __call__(self, rng, image, objects):
            return image, append_objects(objects, jax.tree.map(lambda array: array[[0] * 40], objects))

    samples, transform = open_dataset(str(shapes)).readers["train"]().samples[1:5], Repeat()
    batches = Batches(samples, Canvas((64, 64)), 4, Augmentation(extra=transform), 0)
    with pytest.raises(ValueError, match="40 objects do not fit 30 padding rows"):
        batches.at(0)
    transform.max_added_objects = 40
    assert batches.at(0).objects.valid.sum(1).tolist() == [42] * 4
