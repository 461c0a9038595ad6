"""Folds, several data sets, seeds until settled, and tuning that goes beyond its grid."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from support.shapes import write_shapes
from yolojax.study import tuning
from yolojax.study.trial_groups import TrialGroup

SHORT = f"--config={CONFIG}", "--config.train.steps=60", "--config.train.eval_every=0"
# One arm is plainly worse, and one nearly the baseline. Neither trains anything of its own.
ARMS = "--vary=eval.score=0.001,0.999,0.002"


@pytest.fixture(scope="module")
def folded_study(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("crossed")
    second_data = write_shapes(root / "other", ("<b>", "50%"), seed=1)
    command = (
        "sweep",
        *SHORT,
        ARMS,
        f"--data={shapes}",
        f"--data={second_data}",
        "--folds=2",
        "--until=0.05",
        "--seeds=3",
    )
    status, out, err = call(*command, f"--workdir={root / 'study'}", "--json")
    assert status == 0, err
    return root / "study", command, json.loads(out), err


@pytest.mark.slow
def test_folds_score_each_training_image_once_without_training_on_it(folded_study):
    study, _, result, _ = folded_study
    runs = sorted(study.glob("data=shapes/fold=*/eval.score=0.001/seed-*0"))
    splits = [[set(names) for names in json.loads((run / "data.json").read_text()).values()] for run in runs]
    (first_train, first), (second_train, second) = splits
    assert (first_train, second_train) == (second, first) and not first & second and len(first | second) == 35
    assert (result["folds"], result["images"], [data_set["images"] for data_set in result["sets"]]) == (2, 70, [35, 35])
    scores = [call_json("evaluate", run)["AP"] for run in runs]
    assert result["sets"][0]["arms"][0]["values"][0] == pytest.approx(np.mean(scores))


@pytest.mark.slow
def test_sweep_with_several_data_sets_gives_separate_and_pooled_verdicts(folded_study):
    result = folded_study[2]
    assert [data_set["data"] for data_set in result["sets"]] == ["shapes", "other"]
    assert [arm["verdict"] for arm in result["arms"]] == ["baseline", "worse", "equivalent"]
    differences = [data_set["arms"][1]["difference"]["mean"] for data_set in result["sets"]]
    assert (
        result["arms"][1]["difference"]["mean"] == pytest.approx(np.mean(differences))
        and differences[0] != differences[1]
    )


@pytest.mark.slow
def test_until_gives_settled_arms_no_more_seeds_and_keeps_their_intervals(shapes, tmp_path):
    command = "sweep", *SHORT, f"--data={shapes}", f"--workdir={tmp_path}", "--vary=eval.score=0.001,0.999,0.25"
    first = call_json(*command, "--until=0.0001", "--seeds=3")["arms"]
    status, out, err = call("sweep", f"--workdir={tmp_path}", "--seeds=5", "--json")
    later = json.loads(out)["arms"]
    assert [arm["verdict"] for arm in first] == ["baseline", "worse", "undecided"]
    assert [len(arm["values"]) for arm in later] == [5, 3, 5] and later[1]["difference"]["low"] == first[1][
        "difference"
    ]["low"]
    assert status == 0 and "eval.score=0.25: 1 of 2; eval.score=0.999: worse. About" in err
    assert call_json("sweep", f"--workdir={tmp_path}", "--dry-run")["cost"]["seconds"] == 0

    # The same seeds, asked for at once, are one look, and so have a narrower interval.
    by_hand = call_json(*command, "--seeds=5")
    (tmp_path / "study.json").unlink()
    at_once = call_json(*command, "--seeds=5")
    assert (by_hand["looks"], at_once["looks"]) == ([3, 5], [5])
    assert by_hand["arms"][1]["difference"]["seed_margin"] > 1.2 * at_once["arms"][1]["difference"]["seed_margin"]


@pytest.mark.slow
def test_resumed_sweep_matches_uninterrupted_sweep(folded_study, tmp_path, monkeypatch):
    study, command, expected, _ = folded_study
    shutil.copytree(study / "data=other", tmp_path / "data=other")  # To save time.
    run, call_counts = TrialGroup.train, Counter()

    def run_or_interrupt(group, *arguments):
        call_counts["trials"] += 1
        if call_counts["trials"] in (2, 9):
            raise KeyboardInterrupt
        return run(group, *arguments)

    monkeypatch.setattr(TrialGroup, "train", run_or_interrupt)
    assert [call(*command, f"--workdir={tmp_path}")[0], call("sweep", f"--workdir={tmp_path}")[0]] == [130, 130]
    resumed = call_json("sweep", f"--workdir={tmp_path}")
    for actual_result, expected_result in zip([resumed, *resumed["sets"]], [expected, *expected["sets"]], strict=True):
        assert [(arm["values"], arm["difference"]) for arm in actual_result["arms"]] == [
            (arm["values"], arm["difference"]) for arm in expected_result["arms"]
        ]


@pytest.mark.slow
def test_report_includes_every_data_set_and_fold(folded_study):
    study, _, result, _ = folded_study
    call_json("report", study)
    with (study / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 4 * sum(len(arm["values"]) for arm in result["arms"])
    assert {(row["data"], row["fold"]) for row in rows} == {
        (data, fold) for data in ("shapes", "other") for fold in "12"
    }
    assert "for each of them" in refusal("sweep", f"--workdir={study}", "--data=moved")
    written = (study / "report.md").read_text()
    assert written.startswith("# eval.score on shapes, other\n\n**Keep eval.score=0.001, the baseline.")
    assert "AP by class on other" in written and "figures/cost-2.svg" in written and "-0.000 " not in written


@pytest.mark.parametrize(("flags", "message"), [
    (["--folds=1"], "from 2 to 50"),
    (["--folds=40"], "too few for 40 folds"),
    (["--folds=3", "--config.data.eval_split=val"], "Set data.eval_split=none"),
    (["--until=1"], "One point is 0.01"),
    (["--data=DATA", "--data=DATA/."], "would count twice"),
])  # fmt: skip
def test_sweep_rejects_invalid_budget(shapes, tmp_path, flags, message):
    flags = [flag.replace("DATA", str(shapes)) for flag in flags]
    assert message in refusal("sweep", *SHORT, ARMS, f"--data={shapes}", f"--workdir={tmp_path / 'study'}", *flags)
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_tuning_without_arms_extends_grid_beyond_best_edge(shapes, tmp_path):
    command = "sweep", *SHORT, f"--data={shapes}", f"--workdir={tmp_path}", "--seeds=1"
    (arm,) = call_json(*command, "--tune=train.learning_rate=0.0005,0.002")["arms"]
    scores = {float(trial["settings"]["train.learning_rate"]): trial["AP"] for trial in arm["tuning"]}
    assert list(scores)[:4] == [0.0005, 0.002, 0.008, 0.032]
    assert float(arm["tuned"]["train.learning_rate"]) == max(scores, key=scores.get) > 0.002
    status, out, err = call("sweep", f"--workdir={tmp_path}")
    assert status == 0 and "to run" not in err and f"Use train.learning_rate={max(scores, key=scores.get)}." in out


@pytest.mark.parametrize(("key", "axis", "expected"), [
    ("train.learning_rate", "0.001..0.1", [0.001, 0.0032, 0.01, 0.032, 0.1]),
    ("train.learning_rate", ["0.02..0.005", 0.5], [0.005, 0.01, 0.02, 0.5]),
    ("augment.mosaic", ["0..1"], [0, 0.5, 1]),
    ("image_size", "256..512", [256, 352, 512]),
    ("grid", ["5..19"], [5, 10, 19]),
    ("box_loss", ["../mine.py:Loss"], ["../mine.py:Loss"]),
])  # fmt: skip
def test_expand_range_returns_grid_values(key, axis, expected):
    assert tuning.expand_range(key, axis) == expected


def test_tuning_grid_extends_only_for_extensible_keys():
    assert tuning.extrapolate_value("train.learning_rate", 0.005, 0.01) == 0.0025
    assert tuning.extrapolate_value("train.momentum", 0.998, 0.999) is None
    assert (
        tuning.extrapolate_value("augment.mosaic", 1, 0.5) is None
        and tuning.extrapolate_value("augment.mosaic", 0, 0.5) is None
    )
    assert not any(tuning.is_extensible(key, 64) for key in ("train.steps", "train.epochs", "image_size", "neck_width"))
    assert not list(tuning.find_best_edges([({"k": "1"}, 0.0), ({"k": "2"}, 0.0)]))


def test_sweep_of_single_arm_ignores_experiment_margin(shapes, tmp_path):
    experiment = yolojax.Experiment(config=CONFIG, vary={"nms": ["greedy"]}, data=[shapes], until=0.01)
    outline = yolojax.sweep(experiment, tmp_path, dry_run=True)
    assert [arm["trials"] for arm in outline["arms"]] == [3] and outline["cost_at_most"] is None
    with pytest.raises(yolojax.InputError, match="needs arms to compare"):
        yolojax.sweep(experiment, tmp_path, until=0.01, dry_run=True)


@pytest.mark.slow
def test_dry_run_estimates_disk_usage_and_maximum_cost(folded_study, tmp_path):
    study, command, result, _ = folded_study
    outline = call_json(*command, f"--workdir={tmp_path}", "--dry-run")
    runs = 4 * sum(len(arm["values"]) for arm in result["arms"])
    state = sum(array.nbytes for array in yolojax.load(next(study.glob("*/*/*/seed-0"))).weights.by_name.values())
    assert runs >= 24 == sum(arm["to_run"] for arm in outline["arms"])
    assert 24 * 2 * 3 * state < outline["cost"]["bytes"] < 24 * 2 * 4 * state  # Weights, their EMA, and 1 or 2 moments.
    assert outline["cost_at_most"]["bytes"] == 1.5 * outline["cost"]["bytes"] and not list(tmp_path.iterdir())
