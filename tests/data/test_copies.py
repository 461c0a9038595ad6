"""Copies of a photo: known by name and by look, and never parted by a split that yolojax makes."""

import io

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL.ImageEnhance import Brightness

from support.formats import TEXT, write
from yolojax.data.copies import group_copies
from yolojax.data.sources import open_dataset
from yolojax.data.splits import choose_splits, hold_out, named_split, shared_images
from yolojax.errors import InputError

CHANGES = [
    lambda image: image,
    lambda image: image.resize((100, 100)),
    lambda image: Brightness(image).enhance(1.3),
    lambda image: Brightness(image.resize((500, 375))).enhance(0.6),
]


def photo(seed):
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 8, 3), np.uint8)
    return PIL.Image.fromarray(cv2.resize(coarse, (322, 243), interpolation=cv2.INTER_CUBIC))


def opened(root, images, labels=lambda _: TEXT):
    for name, image in images.items():
        image.save(content := io.BytesIO(), "PNG" if name.endswith("png") else "JPEG", quality=60)
        write(root, {name: content.getvalue(), name[:-3] + "txt": labels(name)})
    return open_dataset(str(root))


def photos_in(split):
    return {sample.name.split("_")[-2 if ".rf." in sample.name else -1][:2] for sample in split.samples}


SETS = {
    "by name": lambda: {f"{n:02}_jpg.rf.{k:032x}.jpg": photo(n).rotate(90 * k) for n in range(20) for k in range(3)},
    "by look": lambda: {
        f"{k}_{n:02}.{'jpg' if k else 'png'}": change(photo(n)) for n in range(20) for k, change in enumerate(CHANGES)
    },
}


@pytest.mark.parametrize("kind", SETS)
def test_holding_out_and_slicing_keep_copies_together(tmp_path, kind):
    dataset = opened(tmp_path, images := SETS[kind]())
    slices = named_split(dataset, "train[:13]"), named_split(dataset, "train[13:]")
    for first, second in (choose_splits(dataset, None, None), slices):
        assert photos_in(first).isdisjoint(photos_in(second)) and not shared_images(first, second)
        assert len(first.samples) + len(second.samples) == len(images) and first.samples and second.samples
    assert len(photos_in(choose_splits(dataset, None, None)[1])) == 4


def test_without_copies_the_held_out_images_are_those_of_earlier_releases(tmp_path):
    train = named_split(opened(tmp_path, {f"{n}.jpg": photo(n) for n in range(23)}), "train")
    assert hold_out(train)[1].samples == hold_out(train, False)[1].samples and len(hold_out(train)[1].samples) == 4


def test_the_users_own_splits_are_kept_and_their_copies_found(tmp_path):
    images = {f"train/{n}.jpg": photo(n) for n in range(10)} | {"val/new.jpg": photo(10)}
    images |= {f"val/{n}.jpg": change(photo(n)) for n, change in enumerate(CHANGES)}
    relabelled = opened(tmp_path, images, lambda name: TEXT + "0 0.1 0.9 0.1 0.1" * name.startswith("val"))
    train, scored = choose_splits(relabelled, None, None)
    pairs = [(one.name, other.name) for one, other in shared_images(train, scored)]
    assert pairs == [(f"train/{n}.jpg", f"val/{n}.jpg") for n in range(4)]
    assert not shared_images(scored, hold_out(train, scored)[1])


def test_a_fixed_cameras_frames_are_not_copies_where_a_speck_has_moved(tmp_path):
    frames = {f"{x}.png": photo(0) for x in range(20, 300, 20)}
    for name, frame in frames.items():
        frame.paste((0, 0, 0), (int(name[:-4]), 99, int(name[:-4]) + 2, 101))
    dataset = opened(tmp_path, frames, lambda name: f"0 {(int(name[:-4]) + 1) / 322} 0.41 0.006 0.008")
    assert len(group_copies(named_split(dataset, "train").marks)) == len(frames)


def test_one_photo_cannot_be_held_out_from_itself(tmp_path):
    with pytest.raises(InputError, match="too few different photos"):
        choose_splits(opened(tmp_path, {f"{k}.jpg": change(photo(0)) for k, change in enumerate(CHANGES)}), None, None)


@pytest.mark.slow
def test_different_real_photos_are_not_taken_for_copies(shared):
    for name in ("vehicles", "aquarium", "coco-tiny"):
        marks = named_split(open_dataset(str(shared / name)), "all").marks
        assert len(group_copies(marks)) == len(marks)
