"""`--trials`: the sampled values, the rungs, and the choice of each arm's values."""

import json

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal
from yolojax import Experiment
from yolojax.study.search import plan_rungs, sample_combinations

RATE_KEY = "train.learning_rate"


@pytest.mark.parametrize(("trial_count", "expected"), [
    (2, [(2, 2)]), (4, [(4, 6), (2, 2)]), (9, [(9, 6), (3, 2)]), (27, [(27, 18), (9, 6), (3, 2)]),
    (100, [(100, 18), (33, 6), (11, 2)]),
])  # fmt: skip
def test_rungs_keep_a_third_of_the_trials_for_three_times_the_length(trial_count, expected):
    assert plan_rungs(trial_count) == expected


def test_samples_are_the_halton_sequence_in_the_logarithm_or_from_zero():
    samples = sample_combinations({RATE_KEY: "0.0001..1", "augment.shift": ["0..0.9"]}, 4)
    np.testing.assert_allclose([sample[RATE_KEY] for sample in samples], [0.01, 0.001, 0.1, 0.00032])
    np.testing.assert_allclose([sample["augment.shift"] for sample in samples], [0.3, 0.6, 0.1, 0.4])


def test_samples_are_distinct_valid_and_cover_lists():
    samples = sample_combinations({"head_depth": "1..3", "box_loss": ["giou", "ciou"]}, 50)
    expected = {(depth, loss) for depth in (1, 2, 3) for loss in ("giou", "ciou")}
    assert sorted(tuple(sample.values()) for sample in samples) == sorted(expected)


@pytest.mark.parametrize(("flags", "message"), [
    (["--vary=head_depth=1,2", "--trials=4"], "--trials needs keys to search"),
    (["--tune=augment.shift=0.1..7", "--trials=4"], "augment.shift"),
    ([f"--tune={RATE_KEY}=0.01..0.1", "--trials=1"], "trials is 1"),
])  # fmt: skip
def test_invalid_search_is_refused(flags, message, shapes, tmp_path):
    assert message in refusal("sweep", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={tmp_path}", *flags)


@pytest.mark.slow
def test_search_promotes_the_best_short_trials_and_never_scores_evaluation_images(shapes, tmp_path):
    experiment = Experiment(
        config=CONFIG, vary={"loss.box_gain": [2, 3]}, tune={RATE_KEY: "0.00001..0.1"}, trials=4, seeds=1
    )
    outline = yolojax.sweep(experiment, tmp_path, data=shapes, dry_run=True)
    assert [arm["to_run"] for arm in outline["arms"]] == [4 + 2 + 1] * 2
    comparison = yolojax.sweep(experiment, tmp_path, data=shapes)
    for arm in comparison["arms"]:
        short, long = (
            {trial["settings"][RATE_KEY]: trial["AP"] for trial in arm["tuning"] if trial["length_divisor"] == divisor}
            for divisor in (6, 2)
        )
        assert set(short) == {"0.001", "0.0001", "0.01", "3.2e-05"}
        assert set(long) == set(sorted(short, key=short.get, reverse=True)[:2])
        assert arm["tuned"] == {RATE_KEY: max(long, key=long.get)} == {RATE_KEY: "0.01"}

    def read_images(pattern, name):
        return {
            image for path in tmp_path.glob(f"**/{pattern}/data.json") for image in json.loads(path.read_text())[name]
        }

    tuning_images = read_images("tuning-*", "held_out")
    assert tuning_images
    assert tuning_images <= read_images("seed-0", "train")
    steps = sorted(json.loads(path.read_text())["step"] for path in tmp_path.glob("**/summary.json"))
    assert steps == [20] * 8 + [60] * 4 + [120] * 2
    assert call_json("sweep", f"--workdir={tmp_path}")["arms"] == comparison["arms"]
    assert "give --tune too" in refusal("sweep", f"--workdir={tmp_path}", "--trials=9")
