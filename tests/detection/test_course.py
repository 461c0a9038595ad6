"""The label tensor, against the course's worked cases."""

import jax
import numpy as np
import pytest

import yolojax
from support.geometry import objects_of, random_boxes
from yolojax.config.loading import load_requested_config
from yolojax.detection.slots import make_slots
from yolojax.models.builders import build_levels, build_model, choose_anchors
from yolojax.models.resolution import resolve_defaults
from yolojax.training.builders import build_step_spec

course = yolojax.course
CELL = 100 / 3
# Its midpoint is at (0.4, 0.3) of the cell in row 1 and column 2. It is 0.9 cells high and 0.8 wide.
CAR = np.array([2.4 - 0.4, 1.3 - 0.45, 2.4 + 0.4, 1.3 + 0.45]) * CELL


def test_the_worked_case():
    tensor, care, placed = course.build_labels([CAR], [1], (100, 100), grid=3, classes=3)
    assert tensor.shape == care.shape == (3, 3, 8) and placed.tolist() == [True]
    np.testing.assert_allclose(tensor[1, 2], [1, 0.4, 0.3, 0.9, 0.8, 0, 1, 0], atol=1e-6)
    assert care[1, 2].all() and care[..., 0].all() and care.sum() == 8 + 8
    assert np.count_nonzero(tensor.any(-1)) == 1


@pytest.mark.parametrize(("options", "shape"), [
    ({"grid": 19, "classes": 3}, (19, 19, 8)),
    ({"grid": 7, "classes": 20, "boxes_per_cell": 2}, (7, 7, 30)),
    ({"grid": 3, "classes": 3, "anchors": ((10, 30), (30, 10))}, (3, 3, 2, 8)),
])  # fmt: skip
@pytest.mark.parametrize("count", [0, 12])
def test_shapes_and_that_reading_gives_the_placed_boxes_back(options, shape, count):
    rng = np.random.default_rng(0)
    boxes, labels = random_boxes(rng, count, extent=80), rng.integers(0, 3, count)
    tensor, _, placed = course.build_labels(boxes, labels, (100, 80), **options)
    found = course.read_labels(tensor, (100, 80), boxes_per_cell=options.get("boxes_per_cell", 1))
    assert tensor.shape == shape and placed.sum() >= count / 2
    expected, result = (
        np.column_stack(rows)[np.argsort(rows[0][:, 0])]
        for rows in ((boxes[placed], labels[placed]), (found.boxes, found.labels))
    )
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_two_objects_in_one_cell_need_two_anchors():
    boxes, anchors = [(45, 30, 55, 70), (30, 45, 70, 55)], ((30, 10), (10, 30))
    assert course.build_labels(boxes, [0, 1], (100, 100), 3, 3).placed.tolist() == [True, False]
    tensor = course.build_labels(boxes, [0, 1], (100, 100), 3, 3, anchors=anchors).tensor
    assert tensor[1, 1, :, 5:].tolist() == [[0, 1, 0], [1, 0, 0]]


def test_mistakes_are_named():
    with pytest.raises(yolojax.InputError, match="a class from 0 to 2"):
        course.build_labels([CAR], [3], (100, 100), 3, 3)
    with pytest.raises(yolojax.InputError, match="label tensor"):
        course.read_labels(np.zeros((3, 3, 8)), (100, 100), boxes_per_cell=2)


@pytest.mark.parametrize(("name", "grid"), [("course", 3), ("localization", 1)])
def test_the_configs_loss_is_the_squared_error_where_the_label_cares(name, grid):
    config = resolve_defaults(load_requested_config(name, {"image_size": 96, "grid": grid}))
    levels = build_levels(config, choose_anchors(config, []))
    loss = build_step_spec(config, {}, build_model(config, {}, 3, levels), 1).loss
    raw, images = np.random.default_rng(0).normal(size=(2, grid * grid, 8)).astype(np.float32), [[CAR], []]

    sigmoid, softplus = 1 / (1 + np.exp(-raw)), np.logaddexp(0, raw)
    predicted = np.concatenate([sigmoid[..., [4, 0, 1]], softplus[..., [3, 2]], sigmoid[..., 5:]], axis=-1)
    labels = [course.build_labels(boxes, [1] * len(boxes), (96, 96), grid, 3) for boxes in images]
    errors = [
        np.square(own - one.tensor.reshape(-1, 8))[one.care.reshape(-1, 8)]
        for own, one in zip(predicted, labels, strict=True)
    ]
    assert len(errors[1]) == grid * grid  # Of an empty image, only p_c.

    objects = jax.tree.map(lambda *fields: jax.numpy.stack(fields), *(objects_of(boxes, 1) for boxes in images))
    result = jax.jit(loss)(raw, make_slots((96, 96), levels), objects)
    assert result == pytest.approx(np.concatenate(errors).sum() / 2, rel=1e-5)
