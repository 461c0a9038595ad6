"""The data warnings of `evaluate` are those of the split that it scores."""

import json
import shutil

import pytest

import yolojax
from support.shapes import voc_xml

GROUPS = {"data.group": r"^\d"}  # 30 to 34 are in `train`, and 35 to 47 in `val`.


@pytest.fixture
def data(shapes, tmp_path):
    """A copy with a `test` split. Its one image has an object of a class that the run lacks."""
    root = shutil.copytree(shapes, tmp_path / "data")
    shutil.copy(root / "JPEGImages/47.png", root / "JPEGImages/99.png")
    (root / "Annotations/99.xml").write_text(voc_xml([("amber", 1, 1, 30, 30)]))
    (root / "ImageSets/Main/test.txt").write_text("99")
    return root


def copy_run(run, destination, source):
    record_file = shutil.copytree(run, destination) / "config.json"
    record = json.loads(record_file.read_text())
    record["config"]["data"]["source"] = str(source)
    record_file.write_text(json.dumps(record))
    return destination


@pytest.mark.slow
def test_evaluate_on_other_data_warns_of_its_untrained_class(trained, data):
    warnings = yolojax.evaluate(trained[0], data, "test")["warnings"]
    assert [warning for warning in warnings if "1 class(es) are scored on 'test'" in warning and "'amber'" in warning]


@pytest.mark.slow
def test_evaluate_on_stored_split_with_new_grouping_recomputes_warnings(trained):
    (warning,) = yolojax.evaluate(trained[0], overrides=GROUPS)["warnings"]
    assert warning.startswith("5 of the 13 images of 'val' are in groups")


def test_evaluate_after_data_moved_finds_training_images_in_scored_data(trained, data, tmp_path):
    run = copy_run(trained[0], tmp_path / "run", tmp_path / "gone")
    assert "not available" not in " ".join(yolojax.evaluate(run, data, "test")["warnings"])


def test_evaluate_without_training_images_checks_recorded_names(trained, data, tmp_path):
    run = copy_run(trained[0], tmp_path / "run", tmp_path / "gone")
    (data / "ImageSets/Main/train.txt").unlink()
    shared_groups, unavailable = yolojax.evaluate(run, data, "val", overrides=GROUPS)["warnings"]
    assert shared_groups.startswith("5 of the 13 images of 'val' are in groups")
    assert "training images are not available" in unavailable
