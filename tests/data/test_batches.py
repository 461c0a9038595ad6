import threading
from dataclasses import replace

import jax
import numpy as np
import pytest

import yolojax
from yolojax.boxes import area, iou, size
from yolojax.data import loading
from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.data.dataset import Sample, annotate
from yolojax.data.loading import prefetched, prefetched_batches
from yolojax.data.sources import open_dataset
from yolojax.data.warping import paint

STRONG = Augmentation(flip=0.5, scale=0.5, shift=0.2, brightness=0.2, contrast=0.2, saturation=0.3, hue=0.02)
EVERYTHING = replace(STRONG, mosaic=0.5, vertical_flip=0.5, rotate=40, mixup=0.5)


def sample_of(pixels, boxes, label=0):
    return Sample("", pixels.shape[1::-1], annotate(boxes, [label] * len(boxes)), lambda: pixels, 0, "")


def same(first, second):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, first, second)))


@pytest.mark.parametrize("augmentation", [STRONG, replace(EVERYTHING, sizes=((32, 32), (64, 48)))])
def test_a_batch_depends_on_seed_and_step_alone(shapes, augmentation):
    samples = open_dataset(str(shapes)).readers["train"]().samples
    batches, again, other = (Batches(samples, Canvas((64, 48)), 4, augmentation, seed) for seed in (0, 0, 1))
    in_order = list(prefetched(batches.at, range(20), workers=3))
    assert all(same(in_order[step], again.at(step)) for step in (19, 3, 8))
    assert same(in_order[5:], list(prefetched(again.at, range(5, 20), workers=0)))
    assert same(in_order, list(prefetched_batches(lambda step, each: again.at(step, each=each), range(20), workers=5)))
    assert not same(in_order[0], other.at(0))
    assert same(again.at(3, slice(2, 4)), jax.tree.map(lambda array: array[2:], in_order[3]))


def test_an_epoch_holds_each_image_once():
    samples = [sample_of(np.zeros((8, 8, 3), np.uint8), [(0, 0, 4, 4)], label) for label in range(10)]
    batches = Batches(samples, Canvas((8, 8)), 4, Augmentation(), seed=0)
    first, second = np.concatenate([batches.at(step).objects.labels[:, 0] for step in range(5)]).reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10)) and list(first) != list(second)


def test_a_host_decodes_only_its_share_and_each_image_once_for_its_four_mosaics(monkeypatch):
    monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    pixels, reads = np.zeros((8, 8, 3), np.uint8), []
    blank = sample_of(pixels, [(0, 0, 4, 4)])
    samples = [replace(blank, read=lambda index=index: reads.append(index) or pixels) for index in range(400)]
    by_host = []
    for share in (slice(0, 4), slice(4, 8)):
        reads.clear()
        batches = Batches(samples, Canvas((8, 8)), 8, Augmentation(mosaic=1), seed=0, hosts=2)
        for step in range(44):  # With the six steps that mosaics look ahead, one epoch.
            batches.at(step, share)
        by_host.append(list(reads))
        assert batches._read.cache_info().currsize <= 10 * 4  # Ten steps of its share.
    assert len(by_host[0]) == 200 and sorted(by_host[0] + by_host[1]) == list(range(400))


def test_workers_follow_the_cores_and_hold_no_more_batches_for_it(monkeypatch):
    monkeypatch.setattr(loading, "list_usable_cores", lambda: list(range(24)))
    together, begun = threading.Barrier(24, timeout=60), []

    def load(step, each):
        begun.append(step)
        return sorted(each(lambda _: together.wait(), range(24))) if step == 0 else None

    batches = prefetched_batches(load, range(1000), yolojax.default_config().data.workers)
    assert next(batches) == list(range(24))
    batches.close()
    assert len(begun) <= 6


def test_every_box_is_held_and_only_a_crowded_batch_pays():
    pixels = np.zeros((64, 64, 3), np.uint8)
    samples = [sample_of(pixels, [(1, 1, 9, 9)] * count) for count in (0, 3, 33, 2000)]
    objects = [Batches(samples, Canvas((64, 64)), 1, Augmentation(), seed=0).at(step).objects for step in range(4)]
    assert sorted((one.valid.sum(), one.valid.size) for one in objects) == [(0, 32), (3, 32), (33, 128), (2000, 2048)]


@pytest.mark.parametrize("more", [{}, {"vertical_flip": 0.5}])
def test_boxes_follow_their_pixels(more):
    pixels = np.zeros((150, 100, 3), np.uint8)
    pixels[40:100, 10:50] = 255
    batch = Batches(
        [sample_of(pixels, [(10, 40, 50, 100)])], Canvas((128, 96)), 40, Augmentation(0.5, 0.5, 0.2, **more), seed=0
    ).at(0)
    errors = []
    for image, box in zip(batch.images, batch.objects.boxes[:, 0], strict=True):
        rows, columns = np.nonzero(image[..., 0] > 135)
        errors.append(box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
    assert np.abs(errors).max() < 1 and np.abs(np.mean(errors, axis=0)).max() < 0.25


@pytest.mark.parametrize("stretch", [False, True])
def test_a_mosaics_boxes_follow_their_pixels_at_every_size(stretch):
    samples = []
    for label, (width, height) in enumerate([(100, 150), (160, 80), (90, 90)]):
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[20:70, 10:80, label] = 255
        samples.append(sample_of(pixels, [(10, 20, 80, 70)], label))
    augmentation = Augmentation(flip=0.5, scale=0.5, mosaic=1, mosaic_until=0.5, sizes=((64, 64), (128, 96)))
    batches, sizes, counts = Batches(samples, Canvas((96, 96), stretch), 2, augmentation, 0, steps=120), [], []
    for step in range(0, 120, 5):
        images, objects = batches.at(step)
        sizes.append(images.shape[1:3])
        counts.append((objects.valid | objects.ignored).sum(1).max())
        for image, boxes, labels in zip(images, objects.boxes.round().astype(int), objects.labels, strict=True):
            expected = np.zeros(image.shape, bool)
            for (left, top, right, bottom), label in zip(boxes, labels, strict=True):
                expected[top:bottom, left:right, label] = True
            assert ((image > 135) != expected).mean() < 0.01
    assert set(sizes) == {(64, 64), (96, 128)} and sizes[::2] == sizes[1::2]
    assert max(counts[:12]) == 4 and set(counts[12:]) == {1}


@pytest.mark.parametrize("augmentation", [replace(EVERYTHING, rotate=0), EVERYTHING])
def test_the_device_paints_what_the_host_paints(shapes, augmentation):
    samples = open_dataset(str(shapes)).readers["train"]().samples
    batches = Batches(samples, Canvas((64, 48)), 6, replace(augmentation, sizes=((32, 32), (64, 48))), 0)
    store = np.stack([batches.pixels(index) for index in range(len(samples))])
    for step in range(0, 60, 10):
        expected, (warps, objects) = batches.at(step), batches.warps_at(step)
        painted = jax.jit(paint, static_argnums=(2, 3))(store, warps, batches.size_at(step), bool(augmentation.rotate))
        errors = np.abs(painted.astype(int) - expected.images)
        assert errors.max() <= 3 and errors.mean() < 0.1 and same(objects, expected.objects)


def test_a_turned_image_keeps_its_boxes_tight_and_its_landmarks_on_their_own_side():
    """The left eye is red and the right one green, unless the image is mirrored, which two flips undo."""
    pixels = np.zeros((120, 120, 3), np.uint8)
    pixels[40:70, 35:85, 2], pixels[48:54, 42:48, 0], pixels[48:54, 72:78, 1] = 255, 255, 255
    sample, points = sample_of(pixels, [(35, 40, 85, 70)]), np.float32([[(45, 51, 1), (75, 51, 1), (60, 64, 1)]])
    sample = replace(sample, annotation=replace(sample.annotation, landmarks=points))
    augmentation = Augmentation(flip=0.5, vertical_flip=0.5, rotate=180, mirror=(1, 0, 2), sizes=((128, 96),))
    images, objects = Batches([sample], Canvas((128, 96)), 40, augmentation, seed=0).at(0)
    mirrored = []
    for image, box, (left, right, chin) in zip(images, objects.boxes[:, 0], objects.landmarks[:, 0], strict=True):
        rows, columns = np.nonzero(image[..., 2] > 135)
        assert np.abs(box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)).max() < 1.5
        colours = [image[int(y), int(x), :2].argmax() for x, y, _ in (left, right)]
        assert sorted(colours) == [0, 1] and np.linalg.det([(right - left)[:2], (chin - left)[:2]]) > 0
        mirrored.append(colours[0])
    assert 10 < sum(mirrored) < 30 and np.ptp(size(objects.boxes[:, 0])[:, 0]) > 15


def test_a_mixup_blends_two_images_and_holds_the_objects_of_both():
    samples = [
        sample_of(np.eye(3, dtype="u1")[label] * np.full((8, 8, 3), 200, "u1"), [(0, 0, 4, 4)], label)
        for label in range(3)
    ]
    images, objects = Batches(samples, Canvas((8, 8)), 40, Augmentation(mixup=0.5), seed=0).at(0)
    for image, labels, valid in zip(images, objects.labels, objects.valid, strict=True):
        assert set(np.flatnonzero(image[0, 0])) == set(labels[valid]) and abs(int(image[0, 0].sum()) - 200) <= 1
        assert image[0, 0][labels[valid]].min() > 50
    assert 10 < (objects.valid.sum(1) == 2).sum() < 30


def test_an_object_pushed_out_of_view_is_ignored():
    sample = sample_of(np.zeros((64, 64, 3), np.uint8), [(0, 0, 16, 16)])
    objects = Batches([sample], Canvas((64, 64)), 50, Augmentation(shift=0.3), seed=0).at(0).objects
    in_view = area(objects.boxes[:, 0]) > 64
    assert 0 < in_view.sum() < 50
    assert np.array_equal(objects.valid[:, 0], in_view) and np.array_equal(
        objects.ignored[:, 0], ~in_view & (area(objects.boxes[:, 0]) > 0)
    )


def test_no_augmentation_changes_no_pixel_and_hue_keeps_greys():
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    assert np.array_equal(Augmentation().draw(np.random.default_rng(0), (16, 16)).of_image(pixels), pixels)
    tinted = Augmentation(hue=0.5, saturation=1).draw(np.random.default_rng(0), (16, 16))
    assert (tinted.of_image(np.full_like(pixels, 77)) == 77).all() and (tinted.of_image(pixels) != pixels).mean() > 0.9


@pytest.mark.parametrize(
    ("original", "expected"), [((640, 480), (0, 8, 64, 56)), ((10, 20), (16, 0, 48, 64)), ((999, 1), (0, 31, 64, 32))]
)
def test_letterboxing_centres_the_image_and_boxes_come_back(original, expected):
    frame, whole = Canvas((64, 64)).frame(original), np.array([[0.0, 0, *original]])
    rows, columns = np.nonzero(Canvas((64, 64)).place(np.zeros((*original[::-1], 3), np.uint8))[..., 0] == 0)
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == expected
    np.testing.assert_allclose(frame.to_canvas(whole), [expected])
    np.testing.assert_allclose(frame.to_original(frame.to_canvas(whole / 3)), whole / 3)


@pytest.mark.slow
def test_streets_is_repeatable_varied_and_labelled_synthetic():
    streets = open_dataset("streets")
    first, other = streets.readers["train"]().samples[0], streets.readers["val"]().samples[0]
    assert streets.synthetic and streets.classes == ("pedestrian", "car", "motorcycle")
    assert np.array_equal(first.read(), first.read()) and not np.array_equal(first.read(), other.read())
    boxes = [sample.annotation.boxes for sample in streets.readers["train"]().samples]
    sides = size(np.concatenate(boxes))
    assert sides.min() > 1 and np.ptp(np.log2(sides[:, 0])) > 5 and np.ptp(np.log2(sides[:, 0] / sides[:, 1])) > 3
    assert np.mean([(np.triu(iou(one[:, None], one), 1) > 0.1).any() for one in boxes]) > 0.15


def test_views_are_the_same_for_every_seed_which_only_shuffles_them(shapes):
    samples = open_dataset(str(shapes)).readers["train"]().samples[:6]
    augmentation = Augmentation(flip=0.5, scale=0.3, mosaic=0.5, mosaic_until=0.5, views=10)

    def seen(seed):
        batches = Batches(samples, Canvas((32, 32)), 4, augmentation, seed, steps=6)
        return [
            (image.tobytes(), boxes.tobytes())
            for step in range(6)
            for image, boxes in zip(batches.at(step).images, batches.at(step).objects.boxes, strict=True)
        ]

    first, second = seen(0), seen(1)
    assert len(set(first)) == 12 and set(first[:12]) == set(first[12:]) == set(second)
    assert first[:12] != first[12:] and first != second


def test_a_part_of_a_split_has_the_same_fixed_views_with_any_seed(shapes):
    samples = open_dataset(str(shapes)).readers["train"]().samples[:8]

    def views(chosen, seed):
        augmentation = Augmentation(flip=0.5, scale=0.3, rotate=10, views=2 * len(chosen))
        batches = Batches(chosen, Canvas((32, 32)), 4, augmentation, seed)
        return {image.tobytes() for step in range(8) for image in batches.at(step).images}

    whole, part = views(samples, 0), views(samples[4:], 1)
    assert part < whole and (len(part), len(whole)) == (8, 16)


def test_each_seed_draws_one_variant_of_each_view_from_a_shared_pool(shapes):
    samples = open_dataset(str(shapes)).readers["train"]().samples[:8]

    def list_views(seed, view_pool):
        batches = Batches(samples, Canvas((32, 32)), 4, replace(STRONG, views=16, view_pool=view_pool), seed)
        return frozenset(image.tobytes() for step in range(8) for image in batches.at(step).images)

    by_seed = [list_views(seed, view_pool=2) for seed in range(12)]
    assert {len(views) for views in by_seed} == {16}
    assert len(set(by_seed)) == 12
    assert len(frozenset.union(*by_seed)) == 2 * 16
    assert by_seed[0] == list_views(3, view_pool=1)
