import hashlib
import json

import cv2
import numpy as np
import pytest

from support.commands import CONFIG, call_json, refusal
from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.data.landmarks import mirror_order
from yolojax.data.sources import open_dataset

NAMES = ["nose", "left_eye", "right_eye"]
POINTS = [30, 30, 2, 20, 20, 1, 44, 22, 2]


def write_faces(root, keypoints=POINTS, names=NAMES):
    """Each point is a dot in the colour channel of its number."""
    image = np.zeros((60, 80, 3), np.uint8)
    for channel, (x, y, _) in enumerate(np.reshape(POINTS, (3, 3))):
        image[y - 2 : y + 2, x - 2 : x + 2, channel] = 255
    cv2.imwrite(str(root / "a.png"), image[..., ::-1])
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "face", "keypoints": names}, {"id": 2, "name": "hat", "keypoints": ["tip"]}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40], "keypoints": keypoints},
            {"image_id": 1, "category_id": 2, "bbox": [10, 2, 40, 8]},
        ],
    }
    (root / "train.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize("source", ["", "annotations/person_keypoints_val2017.json"])
def test_cocos_keypoints_are_read_as_pycocotools_reads_them(shared, source):
    from pycocotools.coco import COCO

    reference = COCO(shared / "coco-tiny/annotations/person_keypoints_val2017.json")
    dataset = open_dataset(str(shared / "coco-tiny" / source)).with_landmarks()
    samples = dataset.readers["val2017"]().samples
    assert (dataset.classes, list(dataset.landmarks), len(samples)) == (("person",), reference.cats[1]["keypoints"], 50)
    for sample in samples:
        expected = np.reshape([one["keypoints"] for one in reference.imgToAnns[sample.id]], (-1, 17, 3))
        assert np.array_equal(sample.annotation.landmarks, expected.clip(max=(1e9, 1e9, 1)))


@pytest.mark.parametrize(("names", "expected"), [
    (["nose", "left_eye", "right_eye"], (0, 2, 1)), (["LShoulder", "neck", "RShoulder"], (2, 1, 0)),
    (["top-left", "earR", "Top Right", "earL", "cleft"], (2, 3, 0, 1, 4)),
])  # fmt: skip
def test_names_say_which_points_a_flip_swaps(names, expected):
    assert mirror_order(names) == expected


@pytest.mark.parametrize("flip", [0, 1])
def test_points_follow_their_pixels_and_a_flip_swaps_left_and_right(tmp_path, flip):
    dataset = open_dataset(str(write_faces(tmp_path))).with_landmarks()
    assert dataset.landmarks == (*NAMES, "tip")
    augmentation = Augmentation(flip=flip, scale=0.5, shift=0.4, mosaic=0.5, mirror=mirror_order(dataset.landmarks))
    images, objects = Batches(dataset.readers["train"]().samples, Canvas((96, 96)), 40, augmentation, 0).at(0)
    seen = np.argwhere(objects.landmarks[..., 2])
    for image, index, point in seen:
        x, y, _ = objects.landmarks[image, index, point].astype(int)
        assert images[image, y, x].tolist() == [
            255 * (channel == (0, 1 + flip, 2 - flip)[point]) for channel in range(3)
        ]
    assert 60 < len(seen) < 3 * ((objects.valid | objects.ignored) & (objects.labels == 0)).sum()  # Some left the view.


@pytest.mark.parametrize(("options", "message"), [
    ({"keypoints": POINTS[:6]}, "annotations[0], of a.png, needs 9 numbers in keypoints"),
    ({"keypoints": [*POINTS[:8], 0.7]}, "0, 1 or 2 for each v"),
    ({"keypoints": ["x", *POINTS[1:]]}, "needs numbers in keypoints"),
    ({"keypoints": [0.3, 0.3, 2] * 3}, "fractions where pixels belong"),
    ({"names": ["a", "a", "b"]}, "a list of different names"),
    ({"names": ["a", "b", "c"]}, "no landmark's name says left or right. Set augment.flip=0"),
    ({"names": ["a", "b", "left_c"]}, "'left_c' has no one partner"),
])  # fmt: skip
def test_bad_keypoints_stop_only_a_run_that_learns_them(tmp_path, options, message):
    data = f"--data={write_faces(tmp_path, **options)}"
    flags = "--config.landmarks=true", "--config.data.eval_split=train", f"--workdir={tmp_path / 'run'}"
    assert message in refusal("train", f"--config={CONFIG}", data, *flags)
    assert call_json("inspect", data)["problems"] == []


def test_data_without_landmarks_says_so(shapes, tmp_path):
    assert "has no landmarks" in refusal("train", "--config=landmarks", f"--data={shapes}", f"--workdir={tmp_path}")


def test_the_points_of_streets_lie_on_their_objects_and_change_no_other_run():
    plain, posed = (one.readers["val"]() for one in (open_dataset("streets"), open_dataset("streets").with_landmarks()))
    assert plain.digests == posed.box_digests != posed.digests
    assert hashlib.sha256(json.dumps(plain.digests).encode()).hexdigest()[:16] == "5bedf5bea03d4e0a"  # As stored.
    boxes, points = (
        np.concatenate([getattr(one.annotation, name) for one in posed.samples]) for name in ("boxes", "landmarks")
    )
    inside = ((boxes[:, None, :2] <= points[..., :2]) & (points[..., :2] <= boxes[:, None, 2:])).all(-1)
    assert inside[points[..., 2] > 0].all() and (points[..., 2].sum(0) > 200).all()
    both = points[:, 1::2, 2] * points[:, 2::2, 2] > 0
    assert (points[:, 1::2, 0] < points[:, 2::2, 0])[both].all()
