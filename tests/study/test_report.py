import base64
import csv
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from support.commands import CONFIG, call, call_json, refusal
from support.pages import Page
from support.shapes import write_shapes
from yolojax.reports.latex import latex_document, latex_text
from yolojax.study.analysis.tables import Table, format_number

CLASSES = ("<script>alert(1)</script> $\\frac$", "=1+1 | [a](b) *c* [/bold]")
FILE_NAME = "-<b>_$x$_[1](b).py"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its names look like markup and formulas, and one of its arms diverges."""
    root = tmp_path_factory.mktemp("report")
    data, component_file = write_shapes(root / "data", CLASSES), root / FILE_NAME
    shutil.copy(Path(CONFIG).with_name("idea.py"), component_file)
    axis = f"--vary=box_loss=giou,{component_file}:Corners(8),{component_file}:Corners(0)"
    flags = "--seeds=2", "--config.train.steps=60"  # Short, so that the arms still make mistakes.
    call_json("sweep", f"--config={CONFIG}", f"--data={data}", f"--workdir={root / 'study'}", axis, *flags)
    shutil.rmtree(data)  # A report needs only the study.
    call_json("report", root / "study")
    return root / "study"


@pytest.mark.slow
def test_html_report_is_complete_and_self_contained(study):
    page = Page((study / "report.html").read_text())
    text, comparison = " ".join(page.texts), call_json("compare", study)
    record = json.loads((study / "box_loss=giou/seed-0/config.json").read_text())
    assert all(source.startswith("data:image/") for source in page.sources)
    assert len(page.sources) == 4 + 3 * 4
    assert f"{comparison['arms'][1]['mean']:.3f}" in text
    assert "seed 1: diverged" in text
    assert "yolojax sweep" in text
    assert record["fingerprint"] in text
    assert record["environments"][0]["device"] in text
    for source in page.sources[:4]:
        assert FILE_NAME in "".join(ElementTree.fromstring(base64.b64decode(source.split(",")[1])).itertext())


@pytest.mark.slow
def test_markup_in_names_is_escaped_in_html_markdown_and_terminal(study):
    markdown = MarkdownIt("commonmark").enable("table").render((study / "report.md").read_text())
    for page in (Page((study / "report.html").read_text()), Page(markdown)):
        assert not page.tags & {"script", "a", "b", "em"}
        assert set(CLASSES) <= set(page.texts)
        assert any(text.endswith(f"{FILE_NAME}:Corners(8)") for text in page.texts)
    assert all((study / source).exists() for source in Page(markdown).sources)
    assert FILE_NAME in call("compare", study)[1]


@pytest.mark.slow
def test_csv_has_a_row_for_each_run_and_escapes_formulas(study, tmp_path):
    study = shutil.copytree(study, tmp_path / "study")
    manifest = json.loads((study / "study.json").read_text())
    (study / "study.json").write_text(
        json.dumps(manifest | {"arms": [arm | {"data": "=cmd()"} for arm in manifest["arms"]]})
    )
    call_json("report", study)
    with (study / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["finished"] * 4 + ["diverged"] * 2
    assert [float(row["AP"]) for row in rows[:2]] == pytest.approx(
        call_json("compare", study)["arms"][0]["values"], abs=1e-6
    )
    assert not any(re.match("[=+@-]", cell) for row in rows for cell in [*row, *row.values()])


@pytest.mark.slow
def test_example_images_are_those_with_the_widest_error_spread(study):
    pictures = json.loads((study / "differing-images/boxes.json").read_text())
    arms = json.loads((study / "study.json").read_text())["arms"]
    runs = [[study / run["folder"] for run in arm["runs"]] for arm in arms[:2]]
    names = list(json.loads((runs[0][0] / "data.json").read_text())["val"])
    error_counts = np.array(
        [[json.loads((run / "summary.json").read_text())["mistakes"] for run in arm] for arm in runs]
    )
    object_counts = [0 if int(Path(name).stem) % 10 == 0 else 2 for name in names]
    spread = dict(zip(names, np.ptp(error_counts.mean(1), axis=0) / np.sqrt(np.add(object_counts, 1)), strict=True))
    assert [spread[picture["name"]] for picture in pictures] == sorted(spread.values(), reverse=True)[:4]
    assert spread[pictures[0]["name"]] > 0
    assert list(pictures[0]["found"]) == [arm["name"] for arm in arms[:2]]
    assert "ground truth" in Page((study / "report.html").read_text()).texts


@pytest.mark.slow
def test_sweep_times_finished_arms_in_alternation(study):
    arms, stored = call_json("compare", study)["arms"], json.loads((study / "latency.json").read_text())
    (by_arm,) = stored["milliseconds"].values()
    assert list(by_arm) == [arm["name"] for arm in arms[:2]]
    expected = stats.gmean(by_arm[arms[1]["name"]]) / stats.gmean(by_arm[arms[0]["name"]])
    ratio = arms[1]["timings"]["inference_ratio"]
    assert ratio["mean"] == pytest.approx(expected)
    assert ratio["low"] < expected < ratio["high"]


@pytest.mark.slow
def test_latencies_of_other_weights_are_not_shown(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "study")
    (copy / "box_loss=giou/seed-0/summary.json").unlink()
    assert not any(arm["timings"]["alternated"] for arm in call_json("compare", copy)["arms"])


@pytest.mark.slow
def test_report_rejects_an_image_path_outside_the_study(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "study")
    (copy / "differing-images/boxes.json").write_text(
        (study / "differing-images/boxes.json").read_text().replace("differing-images/0", "../private")
    )
    assert "differing-images/boxes.json: is damaged" in refusal("report", copy)


@pytest.mark.slow
def test_invalid_arguments_raise_errors_that_name_the_cause(study, tmp_path):
    assert "is not a study" in refusal("report", tmp_path)
    assert "Unknown metric 'F1'" in refusal("report", study, "--metric=F1")
    assert "Unknown arm" in refusal("compare", study, "--baseline=nothing")
    assert "hold no objects to measure it on" in refusal("compare", study, "--metric=APl")
    (tmp_path / "study.json").write_text('{"yolojax_format": 999}')
    assert "Upgrade yolojax" in refusal("compare", tmp_path)


def test_latex_text_escapes_special_characters():
    assert latex_text(r"\input{a} 5% ^~ -0.1 猫") == (
        r"\textbackslash{}input\{a\} 5\% \textasciicircum{}\textasciitilde{} $-$0.1 [U+732B]"
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="this needs pdflatex")
def test_latex_table_compiles_standalone_and_as_input(study, tmp_path):
    character_rows = [["".join(map(chr, range(start, start + 16)))] for start in range(0, 0x180, 16)]
    (tmp_path / "odd.tex").write_text(latex_document([Table("猫😀 #1", ["[a]"], [["[b]"], ["*"], *character_rows])]))
    shutil.copy(study / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}\input{odd}\typeout{The rest}\end{document}"
    )
    for name in ("table", "paper"):
        process = subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name], cwd=tmp_path, capture_output=True
        )
        assert process.returncode == 0, process.stdout[-1000:]
        assert (tmp_path / f"{name}.pdf").exists(), process.stdout[-1000:]
    assert b"The rest" in process.stdout


def test_format_number_gives_no_negative_zero():
    values = -0.0312, -0.0003, -0.00001, 0.0004
    assert [format_number(value, signed=True) for value in values] == ["-0.031", "-0.0003", "0.000", "+0.0004"]
