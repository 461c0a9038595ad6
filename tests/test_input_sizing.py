import numpy as np
import pytest

import yolojax
from support.shapes import write_voc
from yolojax.config.loading import load_requested_config
from yolojax.data.canvas import Canvas
from yolojax.data.cautions import find_cautions
from yolojax.data.dataset import Sample, annotate
from yolojax.data.sources import open_dataset
from yolojax.models.resolution import resolve_defaults, resolve_input_size
from yolojax.store.run_directory import RunDirectory
from yolojax.study.arms import make_blocks
from yolojax.study.design import Design
from yolojax.study.request import build_request
from yolojax.training.plan import plan_run

WIDE_BOX, SQUARE_BOX = (200, 10, 1300, 110), (200, 10, 300, 110)
SMALL_NETWORK = {"backbone": "plain(widths=(8, 8, 8))", "neck_width": 8}


def make_strips(boxes):
    return [Sample("strip", (1500, 120), annotate([box], [0]), lambda: np.zeros(0), 0, "") for box in boxes]


def get_scale(image_size):
    return min(image_size[0] / 1500, image_size[1] / 120)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    rng = np.random.default_rng(0)
    images = {f"{index}": (rng.integers(0, 256, (120, 1500, 3), np.uint8), [("bar", *WIDE_BOX)]) for index in range(5)}
    return str(write_voc(tmp_path_factory.mktemp("strips"), images))


@pytest.mark.parametrize(("overrides", "reach"), [
    ({}, 2 * 15 * 16),
    ({"strides": 8}, 2 * 15 * 8),
    ({"parameterization": "dfl(bins=8)"}, 2 * 7 * 16),
    ({"parameterization": "bounded_anchor"}, 4 * 48),
    ({"parameterization": "bounded_anchor", "anchors": ((20, 20), (100, 30))}, 4 * 100),
    ({"anchors": 2}, 2 * 15 * 16),
])  # fmt: skip
def test_auto_size_shrinks_until_zoomed_boxes_are_in_reach(overrides, reach):
    config = resolve_input_size(load_requested_config("quick", overrides), {}, make_strips([WIDE_BOX]))
    zoomed_width = min(1.3 * 1100 * get_scale(config.image_size), config.image_size[0])
    assert 0.7 * reach < zoomed_width <= reach


def test_auto_size_of_tiles_reaches_the_boxes():
    config = resolve_input_size(load_requested_config("quick", {"tile": (900, 120)}), {}, make_strips([WIDE_BOX]))
    assert 400 < config.image_size[0] <= 480


@pytest.mark.parametrize(("overrides", "boxes"), [
    ({"parameterization": "ltrb"}, [WIDE_BOX]),
    ({"strides": (8, 16, 32)}, [WIDE_BOX]),
    ({"image_size": (1024, 96)}, [WIDE_BOX]),
    ({"grid": (64, 4)}, [WIDE_BOX]),
    ({}, [WIDE_BOX, *[SQUARE_BOX] * 200]),
])  # fmt: skip
def test_size_is_unchanged_where_shrinking_is_needless_or_useless(overrides, boxes):
    config, samples = load_requested_config("quick", overrides), make_strips(boxes)
    assert resolve_input_size(config, {}, samples).image_size == resolve_defaults(config, samples).image_size


def test_inspect_reports_the_size_that_reaches_the_boxes(strips):
    assert yolojax.inspect(strips)["box_sizes"]["width"]["100"] <= 480


def test_plan_warns_if_no_auto_size_reaches_the_boxes(strips):
    plan = plan_run(load_requested_config("quick", SMALL_NETWORK | {"grid": (64, 4)}), open_dataset(strips))
    assert "cannot describe all training boxes" in plan.warnings[-1]


def plan_trials(data, overrides, study_directory):
    """The plan of each arm's first trial, as the process that trains it builds it."""
    experiment = yolojax.Experiment({"parameterization": ["ltrb", "dfl"]}, overrides=SMALL_NETWORK | overrides)
    setups = build_request(experiment, {"data.source": data}, {}, None, default_seeds=1).setups
    design = Design(setups, make_blocks([], None), 1, yolojax.filesystem.resolve_path(study_directory), open_dataset)
    return [arm.select_candidate().get_trial(0).build_plan(open_dataset) for arm in design.arms]


@pytest.mark.slow
def test_sweep_gives_all_arms_the_smallest_auto_size_also_after_a_kill(strips, tmp_path):
    ltrb_plan, dfl_plan = plan_trials(strips, {}, tmp_path)
    assert ltrb_plan.config.image_size == dfl_plan.config.image_size
    assert 1100 * get_scale(dfl_plan.config.image_size) <= 480

    ltrb_plan.identity.write(RunDirectory(tmp_path / "parameterization=ltrb/seed-0"))
    assert {plan.config.image_size for plan in plan_trials(strips, {}, tmp_path)} == {dfl_plan.config.image_size}


def test_arm_with_shared_auto_size_keeps_its_tiles(tmp_path):
    objects = [("cell", 10 + 60 * index, 10, 30 + 60 * index, 30) for index in range(19)]
    objects.append(("cell", 400, 400, 800, 800))
    rng = np.random.default_rng(0)
    images = {
        str(index): (rng.integers(0, 256, (12, 12, 3), np.uint8).repeat(100, 0).repeat(100, 1), objects)
        for index in range(3)
    }
    data = str(write_voc(tmp_path / "data", images))
    ltrb_plan, dfl_plan = plan_trials(data, {"strides": 8}, tmp_path / "study")
    assert "image_size" in ltrb_plan.kept_choices
    assert dfl_plan.config.tile is not None
    assert ltrb_plan.config.tile == dfl_plan.config.tile


@pytest.mark.parametrize(("tiny_count", "is_in_results"), [(1, False), (100, True)])
def test_tiny_boxes_are_always_in_inspect_and_in_results_only_if_common(tmp_path, tiny_count, is_in_results):
    objects = [("cell", 9 + index, 9, 9 + index, 9) for index in range(tiny_count)]
    objects += [("cell", 1 + index, 1, 200 + index, 200) for index in range(300)]
    data = write_voc(tmp_path, {"a": (np.zeros((600, 600, 3), np.uint8), objects)}, {"train": ["a"]})
    split = open_dataset(str(data)).readers["train"]()
    assert bool(find_cautions(("cell",), split, split, Canvas((288, 288)))) == is_in_results
    assert any(f"{tiny_count} of the {len(objects)} objects" in text for text in yolojax.inspect(data)["warnings"])
