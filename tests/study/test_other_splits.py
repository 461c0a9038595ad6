"""`--split` for a study, and the table of `--columns`."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

import yolojax
from support.commands import CONFIG, call_json, refusal
from yolojax import Experiment

pytestmark = pytest.mark.slow
OTHER_SPLIT = "train"


@pytest.fixture(scope="module")
def study(shapes, tmp_path_factory):
    """A study with its own copy of the data, and its comparisons on both splits."""
    directory = tmp_path_factory.mktemp("splits")
    data = shutil.copytree(shapes, directory / "data")
    vary = {"rate": {"50% & more": {"train.learning_rate": 0.02}, "low": {"train.learning_rate": 0.002}}}
    own = yolojax.sweep(Experiment(config=CONFIG, vary=vary, seeds=2), directory / "study", data=data)
    return directory / "study", own, call_json("compare", directory / "study", f"--split={OTHER_SPLIT}")


def test_other_split_has_the_scores_of_evaluate_and_leaves_the_first(study):
    directory, own, other = study
    expected = [yolojax.evaluate(run, split=OTHER_SPLIT) for run in sorted(directory.glob("rate=low/seed-*"))]
    assert other["arms"][1]["values"] == [result["AP"] for result in expected]
    assert (other["split"], other["images"]) == (OTHER_SPLIT, expected[0]["images"])
    assert other["arms"][1]["difference"]["high"] is not None
    assert other["arms"][1]["timings"] == own["arms"][1]["timings"]
    assert set(expected[0]["warnings"]) <= set(other["warnings"])  # That it was trained on these images.
    assert yolojax.compare(directory)["arms"] == own["arms"]


def test_stored_scores_are_used_without_the_data_and_replaced_for_changed_labels(study, tmp_path):
    directory, _, other = study
    copy, data = shutil.copytree(directory, tmp_path / "study"), directory.with_name("data")
    moved = data.rename(tmp_path / "moved")
    try:
        assert yolojax.compare(copy, split=OTHER_SPLIT)["arms"] == other["arms"]
    finally:
        shutil.copytree(moved, data)
    for path in moved.glob("**/*.xml"):
        path.write_text(re.sub(r"<xmin>[^<]*", "<xmin>1", path.read_text()))
    assert yolojax.compare(copy, split=OTHER_SPLIT, data=moved)["arms"][0]["mean"] < other["arms"][0]["mean"] / 2


def test_report_keeps_both_splits_and_writes_one_table_for_a_paper(study):
    directory, own, other = study
    first = call_json("report", directory)
    second = call_json("report", directory, f"--split={OTHER_SPLIT}", "--columns=AP,AP50,parameters,flops,latency")
    assert f"split {own['split']}" in (directory / first["markdown"]).read_text()
    assert f"split {OTHER_SPLIT}" in (directory / second["markdown"]).read_text()
    assert first["page"] != second["page"]

    table = (directory / "paper-table.tex").read_text()
    assert re.findall(r"\\(top|mid|bottom)rule", table) == ["top", "mid", "bottom"]
    assert rf"\multicolumn{{2}}{{c}}{{{own['split']}}} & \multicolumn{{2}}{{c}}{{{OTHER_SPLIT}}}" in table
    [row] = [line for line in table.splitlines() if line.startswith(r"{50\% \& more}")]
    cells = [[float(number) for number in re.findall(r"\d+\.?\d*", cell)] for cell in row.split("} & {")[1:]]
    for cell, comparison in zip((cells[0], cells[2]), (own, other), strict=True):
        values = comparison["arms"][0]["values"]
        np.testing.assert_allclose(cell, [np.mean(values), stats.t.ppf(0.975, 1) * stats.sem(values)], atol=0.0006)
    diagnostics = own["arms"][0]["diagnostics"]
    expected_costs = [diagnostics["parameters"] / 1e6, diagnostics["flops"] / 1e9, diagnostics["inference_ms"]]
    np.testing.assert_allclose(np.ravel(cells[4:]), expected_costs, rtol=0.01, atol=0.005)
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "paper-table.tex"], cwd=directory, check=True)


def test_unknown_names_folds_and_the_tuning_split_are_refused(study, tmp_path):
    directory = shutil.copytree(study[0], tmp_path / "study")
    assert "Did you mean 'latency'" in refusal("report", directory, "--columns=AP,latancy")
    assert "nowhere" in refusal("compare", directory, "--split=nowhere")
    manifest = json.loads((directory / "study.json").read_text())
    (directory / "study.json").write_text(json.dumps(manifest | {"folds": 2}))
    assert "has folds" in refusal("compare", directory, "--split=test")
    manifest["setups"][0]["tuned"], manifest["setups"][0]["settings"]["data.tune_split"] = {"head_depth": "1"}, "test"
    (directory / "study.json").write_text(json.dumps(manifest))
    assert "was tuned on split 'test'" in refusal("compare", directory, "--split=test")
