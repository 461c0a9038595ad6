import io
import struct

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from support.formats import coco, one_image, picture, problems_of, write
from support.shapes import voc_xml
from yolojax.data.images import read_image
from yolojax.data.pixel_range import FULL_RANGE, common_range, to_bytes
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError

PIXELS = np.zeros((20, 40, 3), np.uint8)
PIXELS[2:10, 4:12] = 240


def encoded(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def only_sample(folder):
    (sample,) = next(iter(open_dataset(str(folder)).readers.values()))().samples
    return sample


def bright_box(pixels):
    rows, columns = np.nonzero(pixels[..., 1] > 120)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
        ("RGB", "AVIF"),
    ],
)
def test_every_kind_of_pixel_becomes_rgb_whatever_the_extension(tmp_path, mode, kind):
    image = PIL.Image.new("RGB", (40, 20), (204, 51, 102)).convert(mode)
    sample = only_sample(write(tmp_path, one_image("yolo", image=encoded(image, kind))))
    assert sample.read().shape == (20, 40, 3)
    np.testing.assert_allclose(sample.read(), np.array(image.convert("RGB")), atol=3)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, kind):
    image = PIL.Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257 // 2)
    pixels = only_sample(write(tmp_path, one_image("voc", image=encoded(image, kind)))).read()
    np.testing.assert_allclose(to_bytes(pixels, FULL_RANGE), PIXELS / 2, atol=1)


@pytest.mark.parametrize("flaw", ["none", "dead pixels", "a border of no data"])
def test_a_narrow_range_is_stretched_whatever_lies_outside_it(tmp_path, flaw):
    values = np.tile(7000 + 5 * np.arange(40, dtype=np.uint16), (20, 1))
    if flaw == "dead pixels":
        values[3, 3], values[9, 30] = 60_000, 12
    values[15:] *= flaw != "a border of no data"
    sample = only_sample(write(tmp_path, one_image("voc", image=encoded(PIL.Image.fromarray(values), "TIFF"))))
    row = to_bytes(sample.read(), common_range([sample.pixel_range]))[0, :, 0].astype(int)
    assert (np.diff(row) >= 5).all() and row[-1] > 225


@pytest.mark.parametrize("side", [1, 2])
def test_a_tiny_hot_target_stays_brighter_than_the_noise(side):
    pixels = np.random.default_rng(0).integers(6990, 7010, (40, 40, 1), np.uint16).repeat(3, 2)
    pixels[9 : 9 + side, 9 : 9 + side] = 9000
    levels = np.sort(to_bytes(pixels, None)[..., 0].ravel())
    assert levels[-1] > levels[-1 - side**2] + 20


def test_a_tiffs_infrared_band_is_no_alpha_and_its_zero_may_be_white(tmp_path):
    bands = np.random.default_rng(0).integers(1, 250, (20, 40, 4), np.uint8)
    cv2.imwrite(tmp_path / "a.tiff", bands)
    assert np.array_equal(read_image(tmp_path / "a.tiff"), bands[..., 2::-1])
    content = encoded(PIL.Image.new("I;16", (4, 4), 100), "TIFF")
    black_is_zero = struct.pack("<HHII", 262, 3, 1, 1)
    (tmp_path / "b.tiff").write_bytes(content.replace(black_is_zero, struct.pack("<HHII", 262, 3, 1, 0)))
    assert (read_image(tmp_path / "b.tiff") == 65535 - 100).all()


def test_one_glaring_frame_does_not_set_the_range():
    assert common_range([(7000, 8000)] * 99 + [(20, 60_000), None]) == (7000, 8000)
    assert common_range([(7000, 8000), (7500, 9000)]) == (7000, 9000) and common_range([None]) is None


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "TIFF"), ("RGBA", "WEBP")])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (100, 255), (255, 0)])
def test_ink_on_a_transparent_ground_looks_as_in_a_viewer(tmp_path, mode, kind, ink, ground):
    image = PIL.Image.new("RGBA", (40, 20), (ink, ink, ink))
    image.putalpha(PIL.Image.fromarray(PIXELS[..., 0] // 4 * 3))
    expected = PIL.Image.alpha_composite(PIL.Image.new("RGBA", (40, 20), (ground, ground, ground)), image)
    content = encoded(image.convert(mode), kind, lossless=True)
    sample = only_sample(write(tmp_path, one_image("yolo", image=content)))
    np.testing.assert_allclose(sample.read(), np.array(expected.convert("RGB")), atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_alpha_turns_with_its_image(tmp_path, kind, orientation):
    exif, image = PIL.Image.Exif(), PIL.Image.new("RGBA", (40, 20))
    exif[0x0112] = orientation
    image.putalpha(PIL.Image.fromarray(PIXELS[..., 0]))
    (tmp_path / "a").write_bytes(content := encoded(image, kind, exif=exif))
    upright = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content))))
    assert bright_box(255 - read_image(tmp_path / "a")) == bright_box(upright[..., 2:])


def test_a_fourth_channel_of_zeros_hides_nothing_and_a_tiffs_preview_is_no_page(tmp_path):
    image = PIL.Image.fromarray(PIXELS)
    with_preview = encoded(image, "TIFF", save_all=True, append_images=[image.reduce(2)])
    image.putalpha(0)
    for content in (with_preview, encoded(image, "TIFF")):
        assert np.array_equal(only_sample(write(tmp_path, one_image("yolo", image=content))).read(), PIXELS)


def damaged(replacement):
    content = picture(size=(320, 240))
    return content[: len(content) // 2] + replacement + content[len(content) // 2 + 2048 :]


@pytest.mark.parametrize(("content", "message"), [
    (encoded(PIL.Image.new("F", (40, 20)), "TIFF"), "floating-point"),
    (cv2.imencode(".tiff", PIXELS.astype(np.float32))[1].tobytes(), "floating-point"),
    (cv2.imencode(".tiff", PIXELS[..., 0].astype(np.int16))[1].tobytes(), "signed"),
    (encoded(blank := PIL.Image.new("L", (40, 20)), "TIFF", save_all=True, append_images=[blank] * 2), "3 pages"),
    (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC photo. Convert"),
    (damaged(b""), "corrupt"),
    (damaged(bytes(2048)), "corrupt"),
    (damaged(np.random.default_rng(0).bytes(2048)), "corrupt"),
], ids=range(8))  # fmt: skip
def test_an_image_that_cannot_be_read_right_is_refused_by_name(tmp_path, content, message):
    (problem,) = problems_of(write(tmp_path, one_image("yolo", image=content)))
    assert problem.startswith("train/images/a.jpg") and message in problem
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "train/images/a.jpg")


def test_a_jpegs_harmless_quirks_are_not_damage(tmp_path):
    content = picture()
    for quirky in (content[:-2] + bytes(300) + content[-2:], content[:20] + bytes(2) + content[20:]):
        assert only_sample(write(tmp_path, one_image("yolo", image=quirky))).read().shape == (20, 40, 3)


@pytest.mark.parametrize(
    ("kind", "orientation"), [*(("JPEG", n) for n in range(1, 9)), ("PNG", 6), ("WEBP", 8), ("TIFF", 6), ("AVIF", 6)]
)
def test_training_and_prediction_see_one_upright_frame(tmp_path, kind, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    content = encoded(PIL.Image.fromarray(PIXELS), kind, exif=exif)
    upright = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content))))
    (x1, y1, x2, y2), (height, width) = bright_box(upright), upright.shape[:2]

    fractions = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
    sets = [
        one_image("yolo", image=content) | {"train/labels/a.txt": "0 {} {} {} {}".format(*fractions)},
        {"a.jpg": content, "a.xml": voc_xml([("cat", x1 + 1, y1 + 1, x2, y2)])},
    ]
    if orientation > 4:  # From a tool that ignores EXIF, and so states the stored size.
        sets.append({"a.jpg": content, "a.json": coco(bbox=[4, 2, 8, 8])})
    for index, files in enumerate(sets):
        sample = only_sample(write(tmp_path / str(index), files))
        assert sample.size == (width, height) and np.array_equal(sample.read(), read_image(sample.path))
        assert sample.annotation.boxes[0].tolist() == pytest.approx(bright_box(sample.read())) == [x1, y1, x2, y2]


def test_rotation_in_xmp_alone_and_bytes_after_a_jpeg_change_nothing(tmp_path):
    content = encoded(PIL.Image.fromarray(PIXELS), "JPEG", xmp=b'<x tiff:Orientation="6"/>')
    for index, image in enumerate([content, content + b"a phone's video clip"]):
        sample = only_sample(write(tmp_path / str(index), one_image("yolo", image=image)))
        assert sample.size == sample.read().shape[1::-1] == (40, 20)
