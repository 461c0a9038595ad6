import numpy as np
import pytest

from yolojax.detection.anchors import deal, fit_anchors, mean_best_iou, picked_anchors


def test_finds_planted_shapes_despite_outliers_and_empty_boxes():
    rng, planted = np.random.default_rng(0), np.array([(10, 20), (60, 25), (120, 150)])
    sizes = np.concatenate([np.repeat(planted, 200, axis=0) * rng.lognormal(0, 0.08, (600, 2)), [(900, 900), (0, 5)]])
    np.testing.assert_allclose(fit_anchors(sizes, 3, seed=0), planted, rtol=0.03)


def test_is_seeded_and_more_anchors_fit_better():
    sizes = np.random.default_rng(0).lognormal(3, 0.7, (500, 2))
    assert fit_anchors(sizes, 5, seed=1) == fit_anchors(sizes, 5, seed=1)
    fits = [mean_best_iou(sizes, np.array(fit_anchors(sizes, count, seed=0))) for count in (1, 3, 5, 9)]
    assert fits == sorted(fits)


def test_refuses_more_anchors_than_shapes():
    with pytest.raises(ValueError, match="only 1 different"):
        fit_anchors(np.full((50, 2), 8.0), 2, seed=0)


def test_the_smallest_go_to_the_finest_level():
    assert deal(((9.0, 9.0), (1.0, 1.0), (4.0, 2.0)), 2) == (((1, 1), (4, 2)), ((9, 9),))


def test_picked_anchors_are_faster_r_cnns_at_its_image_size():
    width, height = np.transpose(picked_anchors((1000, 600), 9))
    shapes = sorted(zip(np.sqrt(width * height).round(), (height / width).round(2), strict=True))
    assert shapes == [(side, ratio) for side in (128, 256, 512) for ratio in (0.5, 1, 2)]
    assert picked_anchors((300, 400), 3) == ((128, 128), (64, 64), (256, 256))
