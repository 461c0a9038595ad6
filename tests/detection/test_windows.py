import cv2
import jax
import jax.numpy as jnp
import numpy as np

from support.geometry import objects_of, plain_iou, predictions_of, random_boxes
from yolojax.detection.assigners import Overlap
from yolojax.detection.slots import make_slots
from yolojax.detection.windows import JITTER, Scan

SCAN = Scan(side=12, stride=4)
LEVELS = SCAN.levels((64, 48), ((12, 12), (30, 17), (1, 2), (2, 1)))
SLOTS = make_slots((64, 48), LEVELS)


def test_windows_step_by_a_share_of_their_size_and_are_never_tiny():
    assert [level.grid for level in LEVELS] == [(16, 12), (6, 8), (32, 24)]
    np.testing.assert_allclose(SLOTS.stride, SLOTS.prior / 3, rtol=1e-6)


def test_a_crop_is_opencvs_bilinear_one():
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    crops = SCAN.crops(jnp.array(image), jnp.array([[5.0, 7, 35, 25], [-6, 40, 6, 52]]))
    np.testing.assert_allclose(crops[0], cv2.resize(np.float32(image[7:25, 5:35]), (12, 12)), atol=1e-2)
    np.testing.assert_allclose(crops[1], np.pad(image[40:, :6], [(0, 4), (6, 0), (0, 0)], "edge"), atol=1e-2)


def test_training_windows_reach_every_object_and_an_empty_image_gets_real_windows():
    boxes = random_boxes(np.random.default_rng(0), 5, extent=48, sides=(6, 20))
    draw = jax.jit(SCAN.draw, static_argnames="count")
    windows = draw(jax.random.key(0), SLOTS, objects_of(boxes, ignored=[0]), 1024).box.tolist()
    overlaps = np.array([[plain_iou(box, window) for window in windows[:512]] for box in boxes])
    # Each of the four objects gets 128 windows. All miss a strength below 0.1 with a chance of 0.9^128, or 1e-6.
    off = 0.1 * JITTER
    surely = plain_iou((0, 0, 1, 1), np.add(0.5 + off, np.exp(-off) * np.array([-0.5, -0.5, 0.5, 0.5])))
    assert overlaps[1:].max(1).min() > surely > 0.7 > np.quantile(overlaps[0], 0.99) and (overlaps.max(0) < 0.4).any()

    empty = draw(jax.random.key(0), SLOTS, objects_of([]), 128).box
    assert np.abs(empty[:, None] - SLOTS.box).max(-1).min(1).max() < 1e-3


def test_positives_overlap_and_only_the_hardest_negatives_count():
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 4, extent=48, sides=(10, 15)), rng.random((len(SLOTS.cell), 2))
    result = jax.jit(Overlap(0.5, 0.4, hardest=0.25))(SLOTS, predictions_of(SLOTS.box, scores), objects_of(boxes))

    best = np.array([max(plain_iou(box, window) for box in boxes) for window in SLOTS.box.tolist()])
    negatives = sorted(np.flatnonzero(best < 0.4), key=lambda slot: -scores[slot].max())
    assert np.array_equal(result.positive, best >= 0.5) and result.positive.sum() > 4
    assert set(np.flatnonzero(~result.positive & ~result.ignored)) == set(negatives[: -(-len(negatives) // 4)])
    np.testing.assert_allclose(result.quality[result.positive], best[best >= 0.5], atol=1e-5)
