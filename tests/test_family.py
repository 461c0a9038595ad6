"""Each shipped YOLO: its loss against its paper's formulas in plain NumPy, its size, and that it learns real images."""

import math

import jax
import numpy as np
import pytest

import yolojax
from support.geometry import objects_of, plain_iou
from yolojax.boxes import ciou
from yolojax.config.loading import load_requested_config
from yolojax.detection.slots import make_slots
from yolojax.models.builders import build_levels, build_model, choose_anchors
from yolojax.models.resolution import resolve_defaults
from yolojax.records import MAIN, MANY
from yolojax.training.builders import build_step_spec

# A 64 px image of 2×2 cells, and one object of class 1 whose midpoint, (44, 22), is in the top right cell.
BOX, ONE_HOT, CELLS = np.array([26.0, 10, 62, 34]), np.array([0, 1.0, 0]), [(0, 0), (1, 0), (0, 1), (1, 1)]
ANCHORS, SHARE = np.array([(12.0, 30.0), (30.0, 20.0)]), 36 * 24 / 64**2


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def bce(logits, targets):
    return np.sum(np.logaddexp(0, logits) - logits * targets)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def around(centre, size):
    return np.concatenate([centre - size / 2, centre + size / 2])


def complete_iou(box):
    return float(ciou(jax.numpy.array(box), jax.numpy.array(BOX)))


def yolov1(t):
    boxes = [around((np.array([1, 0]) + own[:2]) * 32, own[2:4] ** 2 * 64) for own in t[1]]
    overlap, best = max((plain_iou(box, BOX), index) for index, box in enumerate(boxes))
    own, aims = t[1, best], [44 / 32 - 1, 22 / 32, math.sqrt(36 / 64), math.sqrt(24 / 64)]
    others = np.square(t[..., 4]).sum() - own[4] ** 2
    return (
        5 * np.square(own[:4] - aims).sum() + (own[4] - overlap) ** 2 + others / 2 + np.square(own[5:] - ONE_HOT).sum()
    )


def darknet_parts(t, ignore):
    """The positive is the second anchor of cell 1. Gives it, its IoU, its targets and the background's objectness."""
    centres, sizes = (np.array(CELLS)[:, None] + sigmoid(t[..., :2])) * 32, ANCHORS * np.exp(t[..., 2:4])
    overlaps = np.array([plain_iou(around(centres[slot], sizes[slot]), BOX) for slot in np.ndindex(4, 2)]).reshape(4, 2)
    background = overlaps <= ignore
    background[1, 1] = False
    return t[1, 1], overlaps[1, 1], np.array([44 / 32 - 1, 22 / 32]), np.log([36 / 30, 24 / 20]), t[background, 4]


def yolov2(t):
    own, overlap, offsets, sizes, background = darknet_parts(t, 0.6)
    box = (2 - SHARE) * (np.square(sigmoid(own[:2]) - offsets).sum() + np.square(own[2:4] - sizes).sum())
    objectness = 5 * (sigmoid(own[4]) - overlap) ** 2 + np.square(sigmoid(background)).sum()
    return (box + objectness) / 2 - math.log(softmax(own[5:])[1])


def yolov3(t):
    own, _, offsets, sizes, background = darknet_parts(t, 0.7)
    box = (2 - SHARE) * (bce(own[:2], offsets) + np.square(own[2:4] - sizes).sum() / 2)
    return box + bce(own[4], 1) + bce(background, 0) + bce(own[5:], ONE_HOT)


def yolov5(t):
    total, aims = 0, np.zeros((4, 2))
    for cell, anchor in [(cell, anchor) for cell in (1, 0, 3) for anchor in (0, 1)]:  # Its own, the left, the lower.
        own = sigmoid(t[cell, anchor])
        overlap = complete_iou(around((CELLS[cell] + 2 * own[:2] - 0.5) * 32, ANCHORS[anchor] * (2 * own[2:4]) ** 2))
        aims[cell, anchor] = max(overlap, 0)
        total += 9.6 * (1 - overlap) + 1.2 * bce(t[cell, anchor, 5:], ONE_HOT)
    return (total + 1.33 * bce(t[..., 4], aims)) / 6


def yolox(t):
    t = t[:, 0]
    boxes = [
        around((np.add(cell, 0.5) + own[:2]) * 32, 32 * np.exp(own[2:4])) for cell, own in zip(CELLS, t, strict=True)
    ]
    overlaps, chances = (
        np.array([plain_iou(box, BOX) for box in boxes]),
        np.sqrt(sigmoid(t[:, 5:]) * sigmoid(t[:, 4:5])),
    )
    costs = -np.log(np.where(ONE_HOT, chances, 1 - chances)).sum(1) - 3 * np.log(overlaps + 1e-8)
    chosen = np.argsort(costs)[: max(1, int(overlaps.sum()))]
    positives = sum(5 * (1 - overlaps[one] ** 2) + bce(t[one, 5:], ONE_HOT * overlaps[one]) for one in chosen)
    return (positives + bce(t[:, 4], np.isin(range(4), chosen))) / len(chosen)


def yolov8(t):
    """Only the centre of cell 1, (48, 16), lies in the box, so its target is its CIoU."""
    t, aims = t[:, 0], np.zeros((4, 3))
    chances = softmax(t[1, :64].reshape(4, 16))
    overlap = complete_iou(np.array([48, 16, 48, 16]) + chances @ np.arange(16) * [-32, -32, 32, 32])
    distances, aims[1] = np.array([22, 6, 14, 18]) / 32, ONE_HOT * overlap
    focal = -np.mean((1 - distances) * np.log(chances[:, 0]) + distances * np.log(chances[:, 1]))
    assert overlap > 0.2
    return 64 * (7.5 * overlap * (1 - overlap) + 0.5 * bce(t[:, 64:], aims) + 1.5 * overlap * focal)


LOSSES = {
    "yolov1": yolov1,
    "yolov2": yolov2,
    "yolov3": yolov3,
    "yolov3_tiny": yolov3,
    "yolov5": yolov5,
    "yolox": yolox,
    "yolov8": yolov8,
    "nms_free": yolov8,
}


def model_of(config, classes):
    levels = build_levels(config, choose_anchors(config, []))
    return build_model(config, {}, classes, levels), make_slots(config.image_size, levels)


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_is_the_papers(name):
    anchors = yolojax.load_config(name).anchors and ANCHORS.tolist()
    network = {
        "backbone": "plain(widths=(2, 2, 2, 2))",
        "neck": "none",
        "strides": 32,
        "grid": None,
        "augment.size_range": None,
    }
    config = resolve_defaults(
        load_requested_config(name, network | {"image_size": 64, "anchors": anchors, "prior_size": 32})
    )
    model, slots = model_of(config, 3)
    loss = jax.jit(build_step_spec(config, {}, model, 1).loss)
    for seed in range(10):
        t = np.random.default_rng(seed).normal(0, 0.3, (4, len(slots.cell) // 4, model.readout.channels))
        t[..., :4] += 0.5 * (name == "yolov1")
        t[..., :-3] -= np.tile(np.arange(16), 4) if model.readout.channels > 64 else 0
        objects = jax.tree.map(lambda field: field[None], objects_of([BOX], [1]))
        outputs = dict.fromkeys((MAIN, MANY), t.reshape(1, len(slots.cell), -1))
        assert loss(outputs, slots, objects) == pytest.approx(LOSSES[name](t), rel=1e-4)


def test_yolov1_has_7_by_7_by_30_outputs_and_one_object_for_each_cell():
    config = resolve_defaults(load_requested_config("yolov1"))
    model, slots = model_of(config, 20)
    assert model.network.shapes.params["heads.0.output.kernel"].shape == (4096, 7 * 7 * 30)
    objects = objects_of([(0, 0, 40, 40), (-80, -80, 140, 140), (100, 100, 200, 200)])
    sums = jax.jit(build_step_spec(config, {}, model, 1).loss.of_image)(
        model.readout.initial_bias(slots), slots, objects
    )
    assert [sums.counts[name] for name in ("objects", "unassigned", "positives")] == [3, 1, 2]


# As their own tools print them. YOLOv8's counts the 16 fixed weights of its expectation.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "published"), [("yolov5", 7_235_389), ("yolox", 8_968_255), ("yolov8", 3_157_200 - 16)]
)
def test_the_modern_networks_have_their_published_sizes(name, published):
    assert model_of(resolve_defaults(load_requested_config(name)), 80)[0].parameters == published


CSP = "csp(width=0.125, depths=(1, 1, 1, 1)"
NARROWED = {
    "yolov1": {"backbone": "extraction(width=0.03)", "head": "dense(hidden=256)", "anchors": 2},
    "yolov2": {"backbone": "darknet19(width=0.06)", "anchors": 3},
    "yolov3": {"backbone": "darknet53(width=0.06, depths=(1, 1, 1, 1, 1))", "anchors": 3},
    "yolov3_tiny": {"backbone": "darknet_tiny(width=0.06)", "anchors": 2},
    "yolov5": {"backbone": f"{CSP})", "anchors": 3},
    "yolox": {"backbone": f"{CSP})", "head": "decoupled(16, 16, stem=True)", "head_depth": 1},
    "yolov8": {"backbone": f"{CSP}, block='c2f')", "head": "decoupled(32, 16)", "head_depth": 1},
    "yolo26": {"backbone": "attentive_csp(width=0.125)", "head": "decoupled(16, 16, separable=True)", "head_depth": 1},
    "nms_free": {
        "backbone": "plain(widths=(8, 16, 32, 32))",
        "neck": "top_down",
        "head": "decoupled(32, 16)",
        "head_depth": 1,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NARROWED)
def test_narrowed_it_overfits_a_few_real_images(shared, tmp_path, name):
    still = {f"augment.{key}": 0 for key in ("flip", "scale", "shift", "brightness", "saturation", "hue", "mosaic")}
    data = {"data.source": shared / "vehicles", "data.train_split": "train[:4]", "data.eval_split": "train[:4]"}
    training = {"train.steps": 150, "train.batch_size": 4, "train.optimizer": "adamw", "train.learning_rate": 0.005}
    overrides = still | data | training | NARROWED[name] | {"image_size": 128, "augment.size_range": None}
    assert yolojax.train(name, tmp_path, overrides=overrides)["AP50"] >= 0.9
