import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.geometry import plain_iou, random_boxes
from yolojax.nms import best_pair, best_pairs, felzenszwalb_nms, nms, soft_nms

jitted = jax.jit(nms, static_argnames="max_detections")


def naive(boxes, scores, score_threshold, iou_threshold, most):
    boxes, kept = boxes.tolist(), []
    candidates = zip(*np.nonzero(scores > np.float32(score_threshold)), strict=True)
    for slot, label in sorted(candidates, key=lambda pair: -scores[pair]):
        if all(label != other or plain_iou(boxes[slot], boxes[index]) <= iou_threshold for index, other in kept):
            kept.append((slot, label))
    return kept[:most]


def check(boxes, scores, score_threshold, iou_threshold, most):
    result = jax.device_get(jitted(boxes, scores, score_threshold, iou_threshold, most))
    for image, (found, found_scores, labels, valid) in enumerate(zip(*result, strict=True)):
        expected = naive(boxes[image], scores[image], score_threshold, iou_threshold, most)
        assert valid.tolist() == [True] * len(expected) + [False] * (most - len(expected))
        assert labels[valid].tolist() == [label for _, label in expected]
        assert found[valid].tolist() == [boxes[image, slot].tolist() for slot, _ in expected]
        assert found_scores[valid].tolist() == [scores[image][pair] for pair in expected]
        assert not found[~valid].any() and not found_scores[~valid].any()
    return result


@pytest.mark.parametrize("seed", range(20))
def test_equals_naive_nms_with_tied_scores_and_overlaps_on_the_threshold(seed):
    rng = np.random.default_rng(seed)
    boxes = (random_boxes(rng, 3 * 60, extent=10, sides=(0, 8))).round().reshape(3, 60, 4)
    scores = (rng.integers(0, 6, (3, 60, 4)) / 5).astype(np.float32)
    scores[2] *= seed % 2  # An image with nothing, beside busy ones.
    check(boxes, scores, float(rng.choice([0, 0.2, 0.7])), float(rng.choice([0, 0.25, 0.5, 1])), (7, 300)[seed % 2])


def test_thousands_of_near_duplicates_do_not_crowd_out_a_faint_object():
    rng = np.random.default_rng(0)
    boxes = (np.array([100, 100, 200, 200]) + rng.normal(0, 1, (40_000, 4))).astype(np.float32)
    scores = rng.uniform(0.5, 1, (40_000, 2)).astype(np.float32)
    boxes[123], scores[123] = (400, 400, 420, 420), (0.002, 0)
    assert check(boxes[None], scores[None], 0.001, 0.5, 10).valid.sum() == 3


def test_a_suppressed_box_suppresses_nothing():
    chain = np.array([[[4 * index, 0, 4 * index + 16, 10] for index in range(200)]], np.float32)
    assert check(chain, np.linspace(1, 0.5, 200, dtype=np.float32)[None, :, None], 0.1, 0.5, 300).valid.sum() == 100


def test_works_unbatched_and_under_vmap_and_skips_nan_scores():
    rng = np.random.default_rng(0)
    boxes, scores = jnp.array(random_boxes(rng, 60).reshape(2, 30, 4)), jnp.array(rng.random((2, 30, 3)), jnp.float32)
    scores = scores.at[:, 0].set(jnp.nan)
    batched, mapped, single = nms(boxes, scores), jax.vmap(nms)(boxes, scores), nms(boxes[1], scores[1])
    for whole, other, one in zip(batched, mapped, single, strict=True):
        assert np.array_equal(whole, other) and np.array_equal(whole[1], one)


@pytest.mark.parametrize("seed", range(4))
def test_many_blocks_of_many_classes(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 2 * 400, extent=30).reshape(2, 400, 4), rng.integers(0, 30, (2, 400, 5)) / 30
    check(boxes, scores.astype(np.float32), 0.1, 0.3, (90, 2500)[seed % 2])


@pytest.mark.parametrize("most", [5, 300])
def test_without_suppression_it_is_nms_that_suppresses_nothing(most):
    rng = np.random.default_rng(0)
    given = jnp.array(random_boxes(rng, 60).reshape(2, 30, 4)), jnp.array(rng.random((2, 30, 3)), jnp.float32)
    assert all(map(np.array_equal, best_pairs(*given, 0.25, 0.45, most), nms(*given, 0.25, 1.0, most), strict=True))


def naive_soft(boxes, scores, score_threshold, decay):
    left, kept = {pair: float(score) for pair, score in np.ndenumerate(scores) if score > score_threshold}, []
    while left:
        slot, label = best = max(left, key=left.get)
        kept.append((slot, label, left.pop(best)))
        for other in [pair for pair in left if pair[1] == label]:
            left[other] *= decay(plain_iou(boxes[slot], boxes[other[0]]))
        left = {pair: score for pair, score in left.items() if score > score_threshold}
    return kept


def naive_felzenszwalb(pixels, scores, score_threshold, overlap):
    """As the original has it: on whole pixels, of which both ends count."""
    kept = []
    for label, own in enumerate(scores.T):
        left = sorted(np.flatnonzero(own > score_threshold), key=lambda slot: -pixels[slot][3])
        while left:
            taken, *others = left
            kept.append((taken, label, own[taken]))
            (a1, b1, a2, b2), left = pixels[taken], []
            for slot in others:
                x1, y1, x2, y2 = pixels[slot]
                shared = max(0, min(a2, x2) - max(a1, x1) + 1) * max(0, min(b2, y2) - max(b1, y1) + 1)
                left += [slot] * int(shared / ((x2 - x1 + 1) * (y2 - y1 + 1)) <= overlap)
    return sorted(kept, key=lambda row: -row[2])


def assert_keeps(result, image, boxes, expected):
    found, scores, labels, valid = (np.asarray(field[image]) for field in result)
    expected = expected[: len(valid)]
    assert valid.tolist() == [True] * len(expected) + [False] * (len(valid) - len(expected))
    assert labels[valid].tolist() == [label for _, label, _ in expected]
    assert found[valid].tolist() == [boxes[image, slot].tolist() for slot, _, _ in expected]
    np.testing.assert_allclose(scores[valid], [score for _, _, score in expected], rtol=1e-4)
    assert not found[~valid].any() and not scores[~valid].any()


@pytest.mark.parametrize("most", [9, 200])
@pytest.mark.parametrize("sigma", [0.5, None])
def test_soft_nms_equals_its_papers_loop(sigma, most):
    def decay(overlap):
        return math.exp(-(overlap**2) / sigma) if sigma else 1 - overlap * (overlap > 0.3)

    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 8 * 40, extent=30).reshape(8, 40, 4), rng.random((8, 40, 3), np.float32)
    scores[0], scores[1, 0] = 0, np.nan
    result = jax.jit(soft_nms, static_argnums=(4, 5))(boxes, scores, 0.1, 0.3, most, sigma)
    for image in range(8):
        assert_keeps(result, image, boxes, naive_soft(boxes[image].tolist(), scores[image], 0.1, decay))


@pytest.mark.parametrize("most", [5, 200])
def test_felzenszwalbs_nms_equals_the_originals_loop_on_inclusive_pixels(most):
    rng = np.random.default_rng(0)
    pixels = random_boxes(rng, 8 * 50, extent=40, sides=(2, 20)).round().reshape(8, 50, 4)
    boxes, scores = pixels - np.float32([1, 1, 0, 0]), rng.random((8, 50, 3), np.float32)
    scores[0] = 0
    result = jax.jit(felzenszwalb_nms, static_argnums=4)(boxes, scores, 0.2, 0.5, most)
    for image in range(8):
        assert_keeps(result, image, boxes, naive_felzenszwalb(pixels[image].tolist(), scores[image], 0.2, 0.5))


@pytest.mark.slow
@pytest.mark.parametrize("suppress", [nms, soft_nms, felzenszwalb_nms, best_pairs, best_pair])
def test_further_columns_are_carried_along_and_a_broken_box_does_no_harm(suppress):
    rng = np.random.default_rng(0)
    boxes, scores = jnp.array(random_boxes(rng, 30)), jnp.array(rng.random((30, 3)), jnp.float32)
    program = jax.jit(lambda rows, scores: suppress(rows, scores, max_detections=20))
    plain, carried = program(boxes, scores), program(jnp.hstack([boxes, 2 * boxes]), scores)
    assert np.array_equal(carried.boxes, np.hstack([plain.boxes, 2 * plain.boxes]))
    assert (plain.valid.sum() == 1) == (suppress is best_pair)
    assert program(boxes.at[0].set(jnp.nan).at[1].set(-jnp.inf), scores).valid.any()
