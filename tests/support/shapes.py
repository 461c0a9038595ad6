"""Small Pascal VOC folders."""

from xml.sax.saxutils import escape

import cv2
import numpy as np

COLOURS = {"red": (40, 40, 220), "blue": (220, 60, 40)}


def voc_xml(objects):
    """`objects` are (name, xmin, ymin, xmax, ymax), counted as VOC counts."""
    element = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    return (
        "<annotation>\n" + "\n".join(element.format(escape(name), *box) for name, *box in objects) + "\n</annotation>"
    )


def write_voc(root, images, splits=None):
    """`images` maps a stem to its pixels and objects."""
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for stem, (pixels, objects) in images.items():
        (root / "JPEGImages" / f"{stem}.png").write_bytes(cv2.imencode(".png", pixels)[1])
        (root / "Annotations" / f"{stem}.xml").write_text(voc_xml(objects), encoding="utf-8")
    for name, stems in (splits or {}).items():
        (root / "ImageSets/Main" / f"{name}.txt").write_text("\n".join(stems), encoding="utf-8")
    return root


def write_shapes(root, names=tuple(COLOURS), seed=0):
    """Rectangles of two colours on noise, in images of several sizes. Every tenth image is empty."""
    rng, images = np.random.default_rng(seed), {}
    for index in range(48):
        width, height = [(128, 96), (96, 128), (120, 120)][index % 3]
        pixels, objects = rng.integers(90, 140, (height, width, 3), np.uint8), []
        for half in range(2 if index % 10 else 0):
            kind, (w, h) = rng.integers(2), rng.integers(24, 46, 2)
            x, y = half * width // 2 + rng.integers(width // 2 - w), rng.integers(height - h)
            pixels[y : y + h, x : x + w] = list(COLOURS.values())[kind]
            objects.append((names[kind], x + 1, y + 1, x + w, y + h))
        images[f"{index:02d}"] = pixels, objects
    return write_voc(root, images, {"train": list(images)[:35], "val": list(images)[35:]})
