"""Scoring and comparing runs and results files that belong to no study."""

import json
import shutil
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from yolojax.store.run_directory import RunDirectory
from yolojax.study.analysis.standalone_runs import _compute_arm_identity

NAMES = "blue", "red"


@pytest.fixture(scope="module")
def rows(trained, tmp_path_factory):
    file = tmp_path_factory.mktemp("standalone") / "results.json"
    yolojax.evaluate(trained[0], save_detections=file)
    return json.loads(file.read_text())


def write_results(path, rows, encoding="utf-8"):
    path.write_text(json.dumps(rows), encoding=encoding)
    return path


@pytest.mark.slow
def test_results_file_metrics_match_pycocotools(fastest, shared, tmp_path):
    file, data = tmp_path / "results.json", shared / "coco-tiny"
    yolojax.evaluate(fastest, data, save_detections=file)
    ground_truth = COCO(next(data.rglob("instances*.json")))
    expected = COCOeval(ground_truth, ground_truth.loadRes(str(file)), "bbox")
    expected.evaluate(), expected.accumulate(), expected.summarize()
    actual = call_json("evaluate", file, f"--data={data}")
    assert [actual[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")] == pytest.approx(expected.stats[:6])


@pytest.mark.parametrize(("change", "warning"), [
    (lambda row: row, ""),
    (lambda row: row | {"image_id": int(row["image_id"]), "category_id": row["category_id"] + 1.0}, "positions from 1"),
    (lambda row: row | {"image_id": f"{row['image_id']}.png", "category_id": NAMES[row["category_id"]]}, "names"),
])  # fmt: skip
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_file_with_other_ids_or_encoding_gives_the_same_ap(
    rows, trained, shapes, tmp_path, change, warning, encoding
):
    result = yolojax.evaluate(write_results(tmp_path / "external.json", [*map(change, rows[::-1])], encoding), shapes)
    assert result["AP"] == pytest.approx(trained[1]["AP"])
    assert warning in " ".join(result["warnings"])


def test_ambiguous_category_ids_are_resolved_by_the_labels(rows, trained, shapes, tmp_path):
    only_blue = [row | {"category_id": 1} for row in rows if row["category_id"] == 0]
    result = yolojax.evaluate(write_results(tmp_path / "external.json", only_blue), shapes)
    assert result["per_class"] == pytest.approx({"blue": trained[1]["per_class"]["blue"], "red": 0})


@pytest.mark.parametrize(("change", "message"), [
    ({"image_id": "nowhere"}, "such as image_id nowhere"),
    ({"category_id": 7}, "no class with category_id 7"),
    ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "fractions of the image"),
    ({"bbox": [1, 1, 5]}, "`$[0].bbox`"),
    ({"score": float("nan")}, "not finite"),
])  # fmt: skip
def test_invalid_results_file_raises_an_error_that_names_the_cause(rows, shapes, tmp_path, change, message):
    file = write_results(tmp_path / "wrong.json", [rows[0] | change])
    stderr = refusal("evaluate", file, f"--data={shapes}", "--split=val")
    assert f"{file}: " in stderr
    assert message in stderr


def test_results_file_with_few_images_requires_a_split(rows, shapes, tmp_path):
    assert "Give --split" in refusal("evaluate", write_results(tmp_path / "few.json", rows[:1]), f"--data={shapes}")


def test_seedless_comparison_gives_verdicts_and_states_its_coverage(rows, trained, shapes, tmp_path):
    half = write_results(tmp_path / "half.json", [row for row in rows if row["category_id"]])
    same, empty = write_results(tmp_path / "same.json", rows), write_results(tmp_path / "empty.json", [])
    result = call_json("compare", trained[0], half, same, empty, "--margin=0.01")
    assert [arm["verdict"] for arm in result["arms"]] == ["baseline", "worse", "equivalent", "worse"]
    assert result["arms"][0]["mean"] == trained[1]["AP"]
    assert result["seedless"]
    assert "covers only the choice of evaluation images" in call("compare", same, half, f"--data={shapes}")[1]
    assert "Give --data" in refusal("compare", same, half)
    assert "no further evidence" in refusal("compare", trained[0], shutil.copytree(trained[0], tmp_path / "copy"))


def test_tied_results_files_need_no_more_seeds_or_images(rows, shapes, tmp_path):
    files = write_results(tmp_path / "one.json", rows), write_results(tmp_path / "same.json", rows)
    output = " ".join(call("compare", *files, f"--data={shapes}")[1].split())
    assert "undecided: tied to four decimals" in output
    assert "or tied with it" in output
    assert "More" not in output


@pytest.mark.slow
def test_runs_that_differ_only_in_seed_form_one_arm_as_in_a_study(shapes, tmp_path):
    flags = f"--config={CONFIG}", f"--data={shapes}", "--vary=eval.max_detections=300,1", "--seeds=2"
    study = call_json("sweep", *flags, f"--workdir={tmp_path}")
    runs = [tmp_path / f"eval.max_detections={limit}/seed-{seed}" for seed in (1, 0) for limit in (300, 1)]
    for result in (call_json("compare", *runs), call_json("compare", *runs, f"--data={shapes}")):
        assert [arm["values"] for arm in result["arms"]] == [arm["values"] for arm in study["arms"]]
        assert result["arms"][1]["difference"]["low"] == study["arms"][1]["difference"]["low"]
    (runs[0] / "summary.json").unlink()
    assert f"{runs[0]}: has not finished" in refusal("compare", *runs)


def test_breakdown_attributes_a_difference_to_its_error_type_and_class(shapes, tmp_path):
    """One file has every label, and the other has the red objects' boxes at 0.3 of their height."""
    labelled = [
        {"image_id": Path(path).name, "category_id": label["class_name"], "score": 0.9, "box": label["box"]}
        for path, labels in yolojax.inspect(shapes, boxes=True)["labels"].items()
        for label in labels
    ]

    def write_boxes(name, distorted_class):
        rows = [
            row
            | {
                "bbox": [
                    left,
                    top,
                    right - left,
                    (bottom - top) * (0.3 if row["category_id"] == distorted_class else 1),
                ]
            }
            for row in labelled
            for left, top, right, bottom in [row["box"]]
        ]
        return write_results(tmp_path / name, rows)

    files = write_boxes("exact.json", None), write_boxes("distorted.json", "red")
    result = yolojax.compare(files, data=shapes, split="all")
    by_category = {row["part"]: row for row in result["breakdown"]}
    assert (by_category["localization"]["mean"], by_category["red"]["mean"]) == pytest.approx((-0.5, -1))
    worse_categories = {row["part"] for row in result["breakdown"] if row["verdict"] == "worse"}
    assert worse_categories == {"localization", "red", "small", "medium"}
    assert by_category["blue"]["mean"] == by_category["missed"]["mean"] == 0
    output = " ".join(call("compare", *files, f"--data={shapes}", "--split=all")[1].split())
    assert "loses more AP50 to localization (0.500) errors" in output
    assert "loses most among the classes on red (1.000)" in output


@pytest.mark.parametrize(("module_text", "is_same"), [("SCALE = 1  # A comment.", True), ("SCALE = 2", False)])
def test_arm_identity_depends_on_syntax_of_imported_module(module_text, is_same, trained, tmp_path):
    def compute_identity(text):
        record = RunDirectory(trained[0]).read_record()
        record["config"]["box_loss"] = "idea.py:Loss"
        record["code"] = {"box_loss": "from helper import SCALE\nclass Loss:\n    scale = SCALE"}
        record["modules"] = {"box_loss": [{"name": "helper", "path": "helper.py", "text": text}]}
        (tmp_path / "config.json").write_text(json.dumps(record))
        return _compute_arm_identity(RunDirectory(tmp_path))

    assert (compute_identity("SCALE = 1") == compute_identity(module_text)) == is_same
