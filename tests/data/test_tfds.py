"""Sets that the real TensorFlow Datasets prepares, with its downloads replaced by local archives."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow_datasets as tfds

from support import bucket
from support.commands import CONFIG, call_json, refusal, require_programs
from support.formats import objects_in, problems_of
from yolojax.data.sources import open_dataset
from yolojax.data.splits import choose_splits, named_split

CELLS = ["Platelets", "RBC", "WBC"]


def prepare_cells(root, file_format, **place):
    class Cells(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "cells", tfds.core.Version("1.0.0")

        def _info(self):
            objects = tfds.features.Sequence(
                {"kind": tfds.features.ClassLabel(names=CELLS), "box": tfds.features.BBoxFeature()}
            )
            features = {"photo": tfds.features.Image(), "image/filename": tfds.features.Text(), "cells": objects}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples("val"), "test": self._generate_examples("test")}

        def _generate_examples(self, split):
            for stem in (root / f"ImageSets/Main/{split}.txt").read_text().split():
                cells = []
                for one in ElementTree.parse(root / f"Annotations/{stem}.xml").findall("object"):
                    y1, x1, y2, x2 = (int(one.findtext(f"bndbox/{tag}")) for tag in ("ymin", "xmin", "ymax", "xmax"))
                    box = tfds.features.BBox((y1 - 1) / 480, (x1 - 1) / 640, y2 / 480, x2 / 640)
                    cells.append({"kind": one.findtext("name"), "box": box})
                yield stem, {"photo": root / f"JPEGImages/{stem}.jpg", "image/filename": f"{stem}.jpg", "cells": cells}

    builder = Cells(file_format=file_format, **place)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


@pytest.fixture(scope="module")
def cells(shared):
    return prepare_cells(shared / "bccd", "array_record")


@pytest.fixture
def archives(monkeypatch):
    """Maps the last part of each address to a local archive. No other download is possible."""
    local = {}

    def extract(manager, addresses):
        return {key: manager.extract(local[address.rpartition("/")[2]]) for key, address in addresses.items()}

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", extract)
    return local


def assert_same(dataset, split, reference, reference_split):
    ours, theirs = (
        {one.name.rpartition("/")[2]: one for one in named_split(data, name).samples}
        for data, name in [(dataset, split), (reference, reference_split)]
    )
    assert ours.keys() == theirs.keys()
    for name, sample in ours.items():
        found, expected = (
            sorted(objects_in(sample, dataset.classes)),
            sorted(objects_in(theirs[name], reference.classes)),
        )
        assert [one[0] for one in found] == [one[0] for one in expected]
        np.testing.assert_allclose([one[1] for one in found], [one[1] for one in expected], atol=2e-3)
        assert sample.annotation.ignored.sum() == theirs[name].annotation.ignored.sum()
    assert np.array_equal(sample.read(), theirs[name].read())


@pytest.mark.slow
def test_a_set_built_from_bccd_has_the_boxes_of_its_xml(shared, cells, tmp_path):
    prepare_cells(shared / "bccd", "tfrecord", data_dir=tmp_path)
    for source in ("tfds:cells", cells.data_dir, tmp_path):
        assert_same(open_dataset(str(source)), "test", open_dataset(str(shared / "bccd")), "test")
    code = "import sys, yolojax; print(len(yolojax.inspect(sys.argv[1])['splits']), 'tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "2 False\n"


def test_tfds_reader_keeps_lvis_class_lists(tmp_path):
    class Federated(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "federated", tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=CELLS)
            features = {
                "image": tfds.features.Image(),
                "neg_category_ids": tfds.features.Sequence(label),
                "not_exhaustive_category_ids": tfds.features.Sequence(label),
                "objects": tfds.features.Sequence({"label": label, "bbox": tfds.features.BBoxFeature()}),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"val": self._generate_examples()}

        def _generate_examples(self):
            objects = [{"label": label, "bbox": tfds.features.BBox(0.0, 0.0, 0.5, 0.5)} for label in (0, 1)]
            for key, (negative, non_exhaustive) in enumerate([([], []), ([2], [0])]):
                lists = {"neg_category_ids": negative, "not_exhaustive_category_ids": non_exhaustive}
                yield key, {"image": np.zeros((8, 8, 3), np.uint8), "objects": objects} | lists

    builder = Federated(file_format="array_record", data_dir=tmp_path)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    samples = named_split(open_dataset(tmp_path), "val").samples
    assert sorted(sample.annotation.exhaustive_labels.tolist() for sample in samples) == [[0, 1], [1, 2]]


@pytest.mark.parametrize("expression", ["train[:10%]", "train[25%:75%]", "test[5:-3]", "train[-30%:]+test[:4]"])
def test_split_expressions_choose_what_tfds_chooses(cells, expression):
    records = cells.as_data_source(expression)
    names = [sample.name for sample in named_split(open_dataset("tfds:cells"), expression).samples]
    assert names == [record["image/filename"].decode() for record in records]


@pytest.mark.slow
def test_it_trains_and_evaluates_with_no_other_flag(cells, tmp_path):
    result = call_json("train", f"--config={CONFIG}", "--data=tfds:cells", f"--workdir={tmp_path}")
    assert result["split"] == "test" and result["AP50"] > 0.1
    assert call_json("evaluate", tmp_path)["AP"] == result["AP"]


def test_the_stock_voc_builder_and_both_years_together(shared, archives, tmp_path):
    for year in ("2007", "2012"):
        root = shutil.copytree(
            shared / "voc2007/VOCdevkit/VOC2007", tmp_path / f"kit/VOCdevkit/VOC{year}", copy_function=shutil.copyfile
        )
        stems = (root / "ImageSets/Main/test.txt").read_text().split()
        (root / "ImageSets/Main/train.txt").write_text("\n".join(stems[:6]))
        (root / "ImageSets/Main/val.txt").write_text("\n".join(stems[6:]))
    archive = shutil.make_archive(tmp_path / "voc", "tar", tmp_path / "kit")
    names = "VOCtrainval_06-Nov-2007.tar", "VOCtest_06-Nov-2007.tar", "VOCtrainval_11-May-2012.tar", "VOC2012test.tar"
    archives.update(dict.fromkeys(names, archive))

    assert_same(open_dataset("tfds:voc/2007"), "test", open_dataset(str(shared / "voc2007")), "test")
    train, scored = choose_splits(open_dataset("tfds:voc/2007+voc/2012"), "train+validation", "test")
    assert len(train.samples) == 20 and [one.name[:9] for one in scored.samples] == ["voc/2007/"] * 10


def test_the_stock_coco_builder(shared, archives, tmp_path):
    labelled = (shared / "coco-tiny/annotations/instances_val2017.json").read_text()
    (tmp_path / "kit/annotations").mkdir(parents=True)
    for name in ("instances_train2017", "instances_val2017", "image_info_test2017"):
        (tmp_path / f"kit/annotations/{name}.json").write_text(labelled)
        shutil.copytree(
            shared / "coco-tiny/val2017", tmp_path / "kit" / name.rpartition("_")[2], copy_function=shutil.copyfile
        )
    names = "train2017", "val2017", "test2017", "annotations_trainval2017", "image_info_test2017"
    archives.update(
        dict.fromkeys(
            [f"{name}.zip" for name in names], shutil.make_archive(tmp_path / "coco", "zip", tmp_path / "kit")
        )
    )

    dataset, reference = open_dataset("tfds:coco/2017"), open_dataset(str(shared / "coco-tiny"))
    assert_same(dataset, "val", reference, "val")
    ours, theirs = named_split(dataset, "val"), named_split(reference, "val")
    assert ours.class_ids == theirs.class_ids and {one.id for one in ours.samples} == {one.id for one in theirs.samples}


def test_what_cannot_be_read_is_named(cells, tmp_path, monkeypatch):
    assert "is no stock set" in refusal("inspect", "--data=tfds:nothing")
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        assert "pip install 'yolojax[tensorflow]'" in refusal("inspect", "--data=tfds:coco/2014")

    folder = shutil.copytree(cells.data_dir, tmp_path / "cells")
    next(folder.glob("*test.array_record*")).write_bytes(b"damaged")
    assert ["is damaged" in problem for problem in problems_of(folder)] == [True]
    (folder / "features.json").write_text(json.dumps({"pythonClassName": "antigravity.Feature"}))
    assert "no code that data names is run" in refusal("inspect", f"--data={folder}")


def prepare_one_box(folder, box, module="custom", **more):
    class One(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "one", tfds.core.Version("1.0.0")

        def _info(self):
            objects = {"bbox": tfds.features.BBoxFeature(bbox_format=None)} | dict.fromkeys(more, np.int8)
            features = {"image": tfds.features.Image(), "objects": tfds.features.Sequence(objects)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"image": np.zeros((20, 40, 3), np.uint8), "objects": [{"bbox": box} | more]}

    builder = One(file_format="array_record", data_dir=folder)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    info = builder.data_path / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"moduleName": module}))
    return str(builder.data_dir)


def test_kittis_boxes_are_the_right_way_up(tmp_path):
    from tensorflow_datasets.datasets.kitti import kitti_dataset_builder as kitti

    box = kitti._build_bounding_box(kitti.RawBoundingBox(top=2, bottom=10, left=4, right=12), 20, 40)
    (sample,) = named_split(open_dataset(prepare_one_box(tmp_path, box, kitti.__name__)), "train").samples
    assert sample.annotation.boxes.tolist() == [[4, 2, 12, 10]]


@pytest.mark.parametrize("group", [-1, 0, 1])
def test_boxes_of_no_stated_format_are_fractions_and_a_group_is_a_crowd(tmp_path, group):
    folder = prepare_one_box(tmp_path, tfds.features.BBox(0.1, 0.1, 0.5, 0.3), is_group_of=group)
    (sample,) = named_split(open_dataset(folder), "train").samples
    assert (sample.annotation.boxes.tolist(), sample.annotation.crowd.tolist()) == ([[4, 2, 12, 10]], [group == 1])


def test_pixels_of_no_stated_format_are_not_guessed_at(tmp_path):
    (problem,) = problems_of(prepare_one_box(tmp_path, tfds.features.BBox(2.0, 4.0, 10.0, 12.0)))
    assert "does not say how its boxes are written" in problem


@pytest.mark.slow
def test_a_set_in_a_bucket_reads_as_it_does_on_a_disk(cells, tmp_path):
    require_programs("unshare", "ip")
    (objects := tmp_path / "objects").mkdir()
    for path in cells.data_path.iterdir():
        bucket.stored(objects, f"sets/cells/1.0.0/{path.name}").write_bytes(path.read_bytes())
    script = """
from yolojax.data.sources import open_dataset
for source in ("tfds:cells", "tfds:gs://lab/sets/cells/1.0.0"):
    split = open_dataset(open_dataset(source).source).readers["test"]()
    print(split.fingerprint, split.samples[-1].read().sum())
"""
    env = os.environ | {"TFDS_DATA_DIR": "gs://lab/sets", "XDG_CACHE_HOME": str(tmp_path)}
    command = "unshare", "--net", sys.executable, bucket.__file__, objects, sys.executable, "-c", script
    local = open_dataset("tfds:cells").readers["test"]()
    expected = f"{local.fingerprint} {local.samples[-1].read().sum()}\n"
    assert subprocess.check_output(command, env=env, text=True) == 2 * expected
