import json

import numpy as np
import pytest

from support.geometry import plain_iou
from yolojax.config.loading import load_requested_config
from yolojax.data.cutting.crops import as_crops
from yolojax.data.sources import open_dataset
from yolojax.inference.evaluation import _find_recorded_split
from yolojax.store.run_directory import RunDirectory
from yolojax.training.plan import plan_run


def test_a_crop_shows_its_one_object_or_none(shapes):
    split = open_dataset(str(shapes)).readers["train"]()
    crops = as_crops(split).samples
    empty = [crop for crop in crops if not len(crop.annotation.boxes)]
    assert len(crops) - len(empty) == sum(len(sample.annotation.boxes) for sample in split.samples)
    assert len(empty) > 15 and all((np.ptp(crop.read(), axis=-1) > 100).mean() < 0.5 for crop in empty)
    for crop in set(crops) - set(empty):
        ((x1, y1, x2, y2),), pixels = crop.annotation.boxes.astype(int), crop.read()
        assert pixels.shape[1::-1] == crop.size and 0 <= x1 < x2 <= crop.size[0] and 0 <= y1 < y2 <= crop.size[1]
        assert (pixels[y1:y2, x1:x2, 0] == (40, 220)[crop.annotation.labels[0]]).all()


@pytest.mark.slow
def test_in_a_crowd_the_object_is_still_the_subject_of_its_crop(shared):
    split = open_dataset(str(shared / "bccd")).readers["test"]()
    crops = {crop.name: crop for crop in as_crops(split).samples}
    rivalled = 0
    for sample in split.samples:
        for index, box in enumerate(boxes := sample.annotation.boxes.tolist()):
            crop = crops[f"{sample.name}#{index}"]
            corner = np.subtract(box[:2], crop.annotation.boxes[0, :2])
            overlaps = [plain_iou([*corner, *(corner + crop.size)], other) for other in boxes]
            rivalled += overlaps[index] < max(overlaps) - 1e-6
    assert rivalled == 0


def test_no_image_has_crops_in_both_training_and_the_held_out_split(shapes):
    plan = plan_run(load_requested_config("localization", {"data.eval_split": "held_out"}), open_dataset(str(shapes)))
    train, scored = ({crop.path for crop in split.samples} for split in (plan.data.train, plan.data.eval))
    assert len(scored) == 7 and not train & scored


def test_held_out_crops_are_restored_from_their_images_if_crop_count_changed(shapes, tmp_path):
    """A repeated label row used to give its image one more crop."""
    run, options = RunDirectory(tmp_path), load_requested_config("localization", {"data.train_split": "train"}).data
    run.digests_file.write_text(json.dumps({"held_out": {"01.png#0": "", "01.png#9": "", "02.png#0": ""}}))
    dataset = open_dataset(shapes)
    expected = [crop.name for crop in as_crops(dataset.readers["train"]()).samples if crop.name[:2] in ("01", "02")]
    assert [crop.name for crop in _find_recorded_split(dataset, options, "held_out", run).samples] == expected
