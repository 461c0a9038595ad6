import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pycocotools import mask

from support.geometry import random_boxes
from yolojax import boxes


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_iou_is_that_of_pycocotools(array):
    a, b = (random_boxes(np.random.default_rng(seed), 40) for seed in (0, 1))
    xywh = [np.column_stack([one[:, :2], one[:, 2:] - one[:, :2]]) for one in (a, b)]
    result = boxes.iou(array(a)[:, None], array(b))
    assert isinstance(result, type(array(a)))
    np.testing.assert_allclose(result, mask.iou(*xywh, [0] * 40), atol=1e-6)


def test_the_iou_family_on_a_case_worked_on_paper():
    a, b = jnp.array([0.0, 0, 4, 2]), jnp.array([2.0, 1, 5, 7])  # They share 2 of 24, in a hull of 5 × 7.
    mismatch = 4 / math.pi**2 * (math.atan(4 / 2) - math.atan(3 / 6)) ** 2
    diou = 2 / 24 - (1.5**2 + 3**2) / (5**2 + 7**2)
    assert boxes.giou(a, b) == pytest.approx(2 / 24 - 11 / 35)
    assert boxes.diou(a, b) == pytest.approx(diou)
    assert boxes.ciou(a, b) == pytest.approx(diou - mismatch**2 / (1 - 2 / 24 + mismatch), rel=1e-5)
    assert boxes.shape_iou(boxes.size(a), boxes.size(b)) == pytest.approx(6 / 20)


@pytest.mark.parametrize("overlap", [boxes.iou, boxes.giou, boxes.diou, boxes.ciou])
def test_gradients_are_finite_on_points_lines_and_equal_boxes(overlap):
    cases = jnp.array([[0, 0, 0, 0], [3, 3, 3, 3], [1, 1, 1, 9], [1, 1, 5, 9], [5, 5, 1, 1]], float)
    gradients = jax.grad(lambda a, b: overlap(a[:, None], b).sum(), argnums=(0, 1))(cases, cases)
    assert np.isfinite(gradients).all()
    assert overlap(cases[3], cases[3]) == pytest.approx(1)
