from dataclasses import replace

import numpy as np
import pytest

import yolojax
from support.commands import call
from support.shapes import write_voc
from yolojax.config.loading import load_requested_config
from yolojax.data.canvas import Canvas
from yolojax.data.cautions import find_cautions
from yolojax.data.clips import find_clip_name
from yolojax.data.dataset import Dataset, Sample, Split, annotate
from yolojax.data.groups import describe_groups
from yolojax.errors import InputError
from yolojax.training.run_data import choose_data

ROBOFLOW_SUFFIX = "_jpg.rf.2f319e949748145fb22dcb52bb325a0c.jpg"


def make_dataset(**names_by_split):
    template = Sample("", (64, 64), annotate([(8, 8, 40, 40)], [0]), lambda: np.zeros((64, 64, 3), "u1"), 0, "")
    splits = [
        Split(
            split_name,
            [replace(template, name=name, checksum="blank" if "frame999" in name else name) for name in names],
        )
        for split_name, names in names_by_split.items()
    ]
    return Dataset("memory", "test", ("cell",), {split.name: lambda split=split: split for split in splits})


def list_frames(clip_count, frames):
    return [f"clip{clip:02d}_frame{frame}.jpg" for clip in range(clip_count) for frame in frames]


def choose_default_data(dataset, tuning=False, **options):
    config = load_requested_config("quick", {f"data.{key}": value for key, value in options.items()})
    return choose_data(config.data, dataset, tuning=tuning)


def get_clips(split):
    return {sample.name.partition("_")[0] for sample in split.samples}


def get_frame_numbers(split):
    return sorted(int(sample.name.partition("frame")[2].removesuffix(".jpg")) for sample in split.samples)


@pytest.mark.parametrize(("first", "second", "other_clip"), [
    ("clip00_frame000.png", "clip00_frame001.png", "clip01_frame000.png"),
    ("IMG_12_MOV-3.jpg", "IMG_12_MOV-14.jpg", "IMG_13_MOV-3.jpg"),
    (f"train/IMG_12_MOV-3{ROBOFLOW_SUFFIX}", "valid/IMG_12_MOV-4_jpg.rf.2QZCXGReqcBOR.jpg", "train/IMG_1_MOV-3.jpg"),
    ("video1/frame_0001.jpg", "video1/frame_0002.jpg", "video2/frame_0001.jpg"),
    ("reef/frame1.PNG", "reef/frame10.PNG", "wreck/frame1.PNG"),
    ("seq_02/img/000001.jpg", "seq_02/img/000002.jpg", "seq_03/img/000001.jpg"),
    (f"video1_0001{ROBOFLOW_SUFFIX}", "video1_0002.jpg", "video11_0001.jpg"),
    ("reef.mp4#t=1.5.jpg", "reef.mp4#t=12.jpg", "wreck.mp4#t=1.5.jpg"),
    ("reefFrame07.jpg", "reefFrame08.jpg", "wreckFrame07.jpg"),
    ("from_mp4/a_frame1.jpg", "from_mp4/a_frame2.jpg", "from_mp4/b_frame1.jpg"),
])  # fmt: skip
def test_find_clip_name_joins_only_frames_of_one_clip(first, second, other_clip):
    assert find_clip_name(first) == find_clip_name(second)
    assert find_clip_name(other_clip) not in ("", find_clip_name(first))


@pytest.mark.parametrize("name", [
    "IMG_0001.jpg", f"IMG_0999_jpeg{ROBOFLOW_SUFFIX}", "DSC01234.JPG", "IMG_20240131_120000.jpg", "BloodImage_001.jpg",
    "000000006818.jpg", "cat_001.png", "wireframe_01.png", "eclipse2_001.jpg", "covid19_0001.png", "movie_poster_3.jpg",
    "clip_0001.jpg", "frames/IMG_0001.jpg", "photo_jpg.rf.9Frame12abcdef.jpg",
])  # fmt: skip
def test_find_clip_name_ignores_numbered_photos(name):
    assert find_clip_name(name) == ""


@pytest.mark.parametrize("options", [
    {}, {"tuning": True}, {"eval_split": "fold_2_of_3"}, {"train_split": "train[:75%]", "eval_split": "train[75%:]"},
])  # fmt: skip
def test_default_splits_keep_clips_whole_and_count_each_once(options):
    data = choose_default_data(make_dataset(train=list_frames(10, range(12))), **options)
    assert not get_clips(data.train) & get_clips(data.eval)
    assert [len(unit) for unit in data.eval_groups] == [12] * len(get_clips(data.eval))


def test_group_none_splits_frames_individually():
    data = choose_default_data(make_dataset(train=list_frames(10, range(12))), group=None)
    assert len(data.eval_groups) == 24


@pytest.mark.parametrize(("options", "expected"), [
    ({}, range(40, 50)), ({"tuning": True}, range(32, 40)), ({"eval_split": "fold_2_of_5"}, range(10, 20)),
])  # fmt: skip
def test_single_clip_is_cut_into_consecutive_frames(options, expected):
    data = choose_default_data(make_dataset(train=sorted(list_frames(1, range(50)))), **options)
    assert get_frame_numbers(data.eval) == list(expected)
    assert len(data.eval_groups) == 1


def test_single_clip_is_sliced_by_index_with_a_warning():
    dataset = make_dataset(train=list_frames(1, range(50)))
    data = choose_default_data(dataset, train_split="train[:80%]", eval_split="train[80%:]")
    (warning,) = find_cautions(dataset.classes, data.train, data.eval, Canvas((64, 64)))
    assert get_frame_numbers(data.eval) == list(range(40, 50))
    assert "Nearly all training images are frames of one clip" in warning


@pytest.mark.parametrize(
    ("eval_split", "message"), [("fold_1_of_5", "3 different photos or groups, too few"), ("train[90%:]", "is empty")]
)
def test_split_finer_than_the_clips_is_refused(eval_split, message):
    with pytest.raises(InputError, match=message):
        choose_default_data(make_dataset(train=list_frames(3, range(10))), eval_split=eval_split)


def test_tuning_holds_out_whole_clips_when_val_shares_every_clip():
    data = choose_default_data(make_dataset(train=list_frames(5, range(8)), val=list_frames(5, (8, 9))), tuning=True)
    assert len(data.eval.samples) == 8
    assert not get_clips(data.train) & get_clips(data.eval)


@pytest.mark.parametrize("tuning", [False, True])
def test_clips_that_all_share_a_blank_frame_are_still_split_by_clip(tuning):
    data = choose_default_data(make_dataset(train=list_frames(10, (1, 2, 999))), tuning=tuning)
    assert len(data.eval.samples) == 6
    assert not get_clips(data.train) & get_clips(data.eval)


def test_describe_groups_names_the_clips():
    data = choose_default_data(make_dataset(train=[*list_frames(2, range(4)), "IMG_0001.jpg"]))
    (message,) = describe_groups((data.train, data.eval))
    assert "8 images form 2 group(s)" in message
    assert "clip00_frame* (4), clip01_frame* (4)." in message


def test_inspect_lists_clips_and_warns_of_shared_ones(tmp_path):
    rng, stems = np.random.default_rng(0), ["a_frame1", "a_frame2", "b_frame1", "a_frame3", "IMG_0001"]
    images = {stem: (rng.integers(0, 256, (64, 64, 3), np.uint8), [("cell", 9, 9, 40, 40)]) for stem in stems}
    data = write_voc(tmp_path, images, {"train": stems[:3], "val": stems[3:]})
    result = yolojax.inspect(data)
    assert result["groups"] == {"a_frame*": {"train": 2, "val": 1}, "b_frame*": {"train": 1}}
    assert result["warnings"][0].startswith("1 of the 2 images of 'val' are in groups that 'train' has too")
    assert "b_frame*" in call("inspect", f"--data={data}")[1]
