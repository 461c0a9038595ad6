"""Which files `predict` reads, and what it does with those that it cannot read."""

import json
import logging
import os
import pickle

import numpy as np
import PIL.Image
import pytest

import yolojax
from support.commands import call
from support.videos import get_frame_number, list_packet_ranges, make_frames, read_timestamps, write_video, zero_bytes
from yolojax.drawing import draw
from yolojax.inference.input_files import list_input_files
from yolojax.inference.partial_results import PartialResultsError


@pytest.fixture
def messages(caplog, monkeypatch):
    """The CLI stops the propagation of yolojax's log records, so they are captured at their source."""
    logger = logging.getLogger("yolojax.inference.input_files")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, logger.name)
    return caplog


def write_image(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(make_frames(1)[0] if pixels is None else pixels).save(path, "PNG")
    return path


def list_names(directory, output_directory=None):
    return [os.path.relpath(path, directory) for path in list_input_files(str(directory), output_directory).paths]


def test_symlinked_directory_is_followed(tmp_path):
    write_image(tmp_path / "inputs/first.png")
    write_image(tmp_path / "archive/day2/deep/linked.png")
    (tmp_path / "inputs/day2").symlink_to("../archive/day2")
    assert list_names(tmp_path / "inputs") == ["day2/deep/linked.png", "first.png"]


@pytest.mark.parametrize("target", [".", "..", "../..", "../z"])
def test_link_cycle_or_alias_lists_each_image_once_and_is_reported(target, tmp_path, messages):
    for name in ("inputs/a/image.png", "inputs/z/image.png", "outside.png"):
        write_image(tmp_path / name)
    (tmp_path / "inputs/a/link").symlink_to(target)
    assert list_names(tmp_path / "inputs") == ["a/image.png", "z/image.png"]
    assert "a/link: is skipped" in messages.text


@pytest.mark.parametrize("target", ["unmounted", "link"])
def test_broken_link_is_an_error(target, tmp_path):
    (tmp_path / "link").symlink_to(target)
    assert list_input_files(str(tmp_path), None).errors[0].startswith(f"{tmp_path}/link: is a broken symbolic link")


def test_output_directory_is_not_an_input(tmp_path):
    write_image(tmp_path / "image.png")
    write_image(tmp_path / "out/image.png.jpg")
    assert list_names(tmp_path, tmp_path / "out") == ["image.png"]


def test_files_are_recognized_by_content_and_all_others_are_reported(tmp_path, messages):
    write_image(tmp_path / "snapshot")
    write_video(tmp_path / "camera.dat", make_frames(2), format="mpegts")
    PIL.Image.new("RGB", (4, 4)).save(tmp_path / "icon.pcx")
    os.mkfifo(tmp_path / "pipe.png")
    for name in ("._photo.jpg", "a.txt", "b.txt", "c.txt", "d.txt"):
        (tmp_path / name).write_text("0 0.5 0.5 0.1 0.1\n" * 100)
    files = list_input_files(str(tmp_path), None)
    assert files.paths == [f"{tmp_path}/camera.dat", f"{tmp_path}/snapshot"]
    assert files.video_paths == {f"{tmp_path}/camera.dat"}
    assert "._photo.jpg; a.txt, b.txt, c.txt and 1 more; icon.pcx." in messages.text
    assert "pipe.png: is skipped" in messages.text


@pytest.fixture
def damaged_inputs(shapes, tmp_path):
    """Two intact images, an intact video, a video with a damaged frame, and two unreadable files."""
    (directory := tmp_path / "inputs").mkdir()
    for name, source in {"a.png": "36.png", "c.png": "41.png"}.items():
        (directory / name).write_bytes((shapes / "JPEGImages" / source).read_bytes())
    (directory / "b.png").write_bytes((directory / "a.png").read_bytes()[:200])
    (directory / "d.mp4").write_text("not a video")
    path = write_video(directory / "e.avi", make_frames(4), "mjpeg")
    zero_bytes(path, *list_packet_ranges(path)[2])
    write_video(directory / "f.ts", make_frames(2))
    return directory


def test_unreadable_files_raise_after_all_other_results_are_saved(trained, damaged_inputs, tmp_path):
    with pytest.raises(PartialResultsError) as raised:
        yolojax.predict(trained[0], damaged_inputs, tmp_path / "out")
    error = pickle.loads(pickle.dumps(raised.value))
    expected_names = ["a.png", "c.png", "e.avi#0", "e.avi#1", "e.avi#3", "f.ts#0", "f.ts#1"]
    assert list(map(os.path.basename, error.results)) == expected_names
    assert [os.path.basename(message.partition(":")[0]) for message in error.errors] == ["b.png", "d.mp4", "e.avi"]
    assert json.loads((tmp_path / "out/predictions.json").read_text()) == error.results
    expected_files = ["a.png.jpg", "c.png.jpg", "e.avi.mp4", "f.ts.mp4", "predictions.json"]
    assert sorted(os.listdir(tmp_path / "out")) == expected_files
    assert read_timestamps(tmp_path / "out/e.avi.mp4") == pytest.approx([0, 0.1, 0.3])
    expected_boxes = yolojax.predict(trained[0], damaged_inputs / "c.png")[0].boxes
    np.testing.assert_allclose(error.results[1].boxes, expected_boxes, atol=1e-2)
    assert get_frame_number(np.asarray(error.results[4].plot())) == 3


def test_cli_with_unreadable_files_prints_other_results_and_exits_with_2(trained, damaged_inputs):
    status, stdout, stderr = call("predict", trained[0], damaged_inputs, "--json")
    assert status == 2
    assert "e.avi: is damaged" in stderr
    assert len(json.loads(stdout)) == 7


def test_image_longer_than_jpeg_allows_is_drawn_smaller(trained, tmp_path):
    path = write_image(tmp_path / "strip.png", np.zeros((32, 70000, 3), np.uint8))
    yolojax.predict(trained[0], path, tmp_path / "out")
    assert list(json.loads((tmp_path / "out/predictions.json").read_text())) == [str(path)]
    with PIL.Image.open(tmp_path / "out/strip.png.jpg") as drawing:
        assert drawing.size == (65500, 30)


def test_box_on_a_long_image_does_not_cover_its_object():
    box = {"box": [1000, 20, 1060, 80], "score": 1, "class_id": 0, "class_name": "car"}
    assert not draw(np.zeros((100, 20000, 3), np.uint8), [box])[30:70, 1010:1050].any()
