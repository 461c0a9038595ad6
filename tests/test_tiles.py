import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from support.shapes import COLOURS, voc_xml, write_voc
from yolojax.boxes import area, iou
from yolojax.data.cutting import tiles
from yolojax.data.cutting.sizing import choose_sizing, enlarge_input
from yolojax.data.cutting.tiles import OVERLAP, tile_windows, tiles_of, training_tiles
from yolojax.data.dataset import Sample, annotate
from yolojax.inference.seams import join_tiles
from yolojax.records import Detections


def sample(size, boxes):
    return Sample("one", size, annotate(boxes, [0] * len(boxes)), lambda: np.zeros((*size[::-1], 3), "u1"), 0, "")


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_and_overlap(seed):
    image, tile = np.random.default_rng(seed).integers((1, 16), (900, 300), (2, 2)).T.tolist()
    grid, covered = tile_windows(image, tile), np.zeros(image[::-1], bool)
    for left, top, right, bottom in grid.reshape(-1, 4):
        covered[top:bottom, left:right] = True
    assert covered.all() and grid.min() == 0 and list(grid[-1, -1, 2:]) == image
    assert (grid[0, :-1, 2] - grid[0, 1:, 0] >= OVERLAP * tile[0] - 1).all()
    assert (grid[:-1, 0, 3] - grid[1:, 0, 1] >= OVERLAP * tile[1] - 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_perfect_detector_on_tiles_gives_each_object_once_and_whole(seed):
    """From specks to objects that span many tiles. Those of one class keep apart, as NMS would leave them."""
    rng, size = np.random.default_rng(seed), (1000, 700)
    corners, labels = rng.uniform(0, size, (200, 2)), rng.integers(8, size=200)
    boxes = np.hstack(
        [corners, np.minimum(corners + 4 * 150 ** rng.random((200, 1)) * rng.uniform(0.5, 1, (200, 2)), size)]
    )
    clashes = np.triu((iou(boxes[:, None], boxes) > 0) & (labels[:, None] == labels), 1).any(0)
    boxes, labels, grid, in_tiles = boxes[~clashes], labels[~clashes], tile_windows(size, (200, 160)), []
    for window in grid.reshape(-1, 4):
        seen = boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        in_tiles.append(Detections(seen, rng.uniform(0.3, 1, len(seen)), labels).only(area(seen) > 0))

    found = join_tiles(in_tiles, grid)
    nearest = np.abs(found.boxes[:, None] - boxes).max(-1).argmin(1)
    assert sorted(nearest) == list(range(len(boxes))) and (np.diff(found.scores) <= 0).all()
    np.testing.assert_allclose(found.boxes, boxes[nearest], atol=1e-6)
    np.testing.assert_array_equal(found.labels, labels[nearest])


def test_a_tile_learns_what_it_shows_and_ignores_slivers():
    whole = sample((180, 100), [(10, 10, 20, 20), (98, 30, 120, 40), (85, 50, 105, 60)])
    ((left, right),) = tiles_of((whole,), (100, 100))
    assert left.annotation.boxes.tolist() == [[10, 10, 20, 20], [98, 30, 100, 40], [85, 50, 100, 60]]
    assert left.annotation.ignored.tolist() == [False, True, False]
    assert right.annotation.boxes.tolist() == [[18, 30, 40, 40], [5, 50, 25, 60]] and right.read().shape == (
        100,
        100,
        3,
    )

    sparse = sample((5000, 5000), [(x, 30, x + 10, 40) for x in range(30, 4000, 400)])
    assert [len(one.annotation.boxes) for one in training_tiles((sparse,), (100, 100))].count(0) == 3


@pytest.mark.parametrize(
    ("size", "sides", "expected"),
    [
        ((640, 480), [100], ((320, 256), None)),
        ((480, 1920), [100], ((128, 512), None)),
        ((640, 512), [16], ((320, 256), (356, 285))),
        ((640, 512), [16, 16, 300], ((320, 256), None)),  # Tiles would cut up the large ones.
        ((256, 256), [4], ((288, 288), None)),  # They would show no more.
        ((10_000, 10_000), [20], ((288, 288), (355, 355))),
    ],
)
def test_the_input_and_the_tiles_follow_the_data(size, sides, expected):
    assert choose_sizing((sample(size, [(0, 0, side, side) for side in sides]),), 288, "auto") == expected


@pytest.mark.parametrize(
    ("side", "tile", "expected"),
    [(20, None, (896, 704)), (32, None, (800, 640)), (60, None, (640, 512)), (16, (320, 256), (800, 640))],
)
def test_small_objects_enlarge_the_input_up_to_the_zoom(side, tile, expected):
    """An object of 32 px in the input needs a factor of 1.25 to reach 40 px."""
    assert enlarge_input((sample((640, 512), [(0, 0, side, side)]),), (640, 512), tile, 1.4) == expected


def specks(rng, width, height, count):
    pixels, objects = rng.integers(90, 140, (height, width, 3), np.uint8), []
    for cell in rng.choice((width // 32) * (height // 32), count, replace=False):
        (y, x), name = 32 * np.array(divmod(cell, width // 32)) + rng.integers(20, size=2), rng.choice(list(COLOURS))
        pixels[y : y + 11, x : x + 11] = COLOURS[name]
        objects.append((name, x + 1, y + 1, x + 11, y + 11))
    return pixels, objects


@pytest.mark.slow
def test_tiny_objects_get_tiles_unasked_and_are_scored_on_whole_images(tmp_path):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    images = {str(index): specks(rng, 256, 192, 12) for index in range(16)}
    data = write_voc(tmp_path / "data", images, {"train": list(images)[:12], "val": list(images)[12:]})
    words = "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={run}", "--config.image_size=auto"
    status, out, err = call(*words, "--config.auto_side=64", "--config.train.steps=300", "--json")
    result, recorded = json.loads(out), json.loads((run / "config.json").read_text())["config"]
    assert status == 0 and (recorded["image_size"], recorded["tile"]) == ([64, 64], [76, 57])
    assert "tiles of 76×57 px" in err and result["images"] == 4 and result["AP50"] > 0.95
    assert call_json("evaluate", run)["AP"] == result["AP"]

    # A label on nothing, in the last tile alone, is traced through that tile.
    name = images["13"][1][0][0]
    (data / "Annotations/13.xml").write_text(voc_xml([*images["13"][1], (name, 237, 173, 255, 191)]))
    with open(yolojax.report(run)["missed"]) as file:
        largest = next(csv.DictReader(file))
    assert (largest["image"][-6:], largest["x1"], largest["assigned"]) == ("13.png", "236", "True")
    assert float(largest["side in the input"]) == pytest.approx(19 * 64 / 76, rel=0.01)

    pixels, objects = specks(rng, 1024, 1024, 500)  # More than the usual limit of an image.
    found = yolojax.load(run)(pixels[..., ::-1])
    overlap = iou(np.float64([box for _, *box in objects])[:, None] - (1, 1, 0, 0), found.boxes)
    assert (overlap.max(1) > 0.5).mean() > 0.97 and len(found.boxes) < 1.05 * len(objects)


def test_images_too_large_for_memory_are_decoded_once_for_all_their_tiles(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tiles, "CACHE_BYTES", 1)
    images, reads = np.random.default_rng(0).integers(0, 256, (2, 100, 180, 3), np.uint8), []
    samples = tuple(
        replace(
            sample((180, 100), [(0, 0, 180, 100)]),
            checksum=str(index),
            read=lambda index=index: reads.append(index) or images[index],
        )
        for index in range(2)
    )
    cut = training_tiles(samples, (100, 100), cache_gigabytes=1)
    for index in (0, 2, 1, 3, 0):
        np.testing.assert_array_equal(cut[index].read(), images[index // 2, :, 80 * (index % 2) :][:, :100])
    assert reads == [0, 1]


def test_one_odd_image_does_not_decide_the_tiles():
    photos = [sample((3000 + index, 2000), [(0, 0, 50, 50)]) for index in range(9)]
    odd = sample((200, 150), [(0, 0, 50, 50)])
    assert choose_sizing((odd, *photos), 288, "auto")[1] == pytest.approx(
        choose_sizing((*photos,), 288, "auto")[1], abs=1
    )


def test_arms_may_not_get_other_sizes_by_the_way(shapes):
    words = "sweep", f"--config={CONFIG}", f"--data={shapes}", "--config.image_size=auto", "--dry-run"
    assert "would also differ in their input" in refusal(*words, "--vary=strides=8,(8,64)")
    later = {"fixed": {"image_size": 64}, "fine": {"strides": 8}, "coarse": {"strides": (8, 64)}}
    experiment = yolojax.Experiment({"arm": later}, yolojax.load_config(CONFIG, {"image_size": "auto"}))
    with pytest.raises(yolojax.InputError, match="arm=fine and arm=coarse would also differ"):
        yolojax.sweep(experiment, "study", overrides={"data.source": str(shapes)}, dry_run=True)
