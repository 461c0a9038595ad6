"""One small scene, written in each format, and read back in one form."""

import io
import json
import os
from pathlib import Path

import numpy as np
import PIL.Image

from support.shapes import voc_xml
from yolojax.data.sources import open_dataset

WIDTH, HEIGHT = 40, 20
OBJECTS = [("cat", [4, 2, 12, 10]), ("dog", [20, 5, 40, 20])]
TEXT = "0 0.2 0.3 0.2 0.4\n1 0.75 0.625 0.5 0.75\n"
XML = voc_xml([("cat", 5, 3, 12, 10), ("dog", 21, 6, 40, 20)])
YAML = "train: train/images\nnames: [cat, dog]\n"


def picture(seed=0, kind="JPEG", size=(WIDTH, HEIGHT), **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def coco(file_name="a.jpg", ids=(1, 2), image=None, **annotation):
    boxes = [[4, 2, 8, 8], [20, 5, 20, 15]]
    return {
        "images": [{"id": 7, "file_name": file_name, "width": WIDTH, "height": HEIGHT} | (image or {})],
        "categories": [{"id": number, "name": name} for number, name in zip(ids, ("cat", "dog"), strict=True)],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": number, "bbox": box} | annotation
            for number, box in zip(ids, boxes, strict=True)
        ],
    }


def write(root, files):
    """A value is bytes, text, JSON, or None for an image of its own."""
    for seed, (name, content) in enumerate(files.items()):
        content = picture(seed) if content is None else json.dumps(content) if isinstance(content, dict) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def one_image(kind, stem="a", suffix=".jpg", image=None):
    """The files of a set with one training image."""
    name = stem + suffix
    return {
        "voc": {f"train/{name}": image, f"train/{stem}.xml": XML},
        "yolo": {f"train/images/{name}": image, f"train/labels/{stem}.txt": TEXT, "data.yaml": YAML},
        "coco": {f"train/{name}": image, "train/_annotations.coco.json": coco(name)},
    }[kind]


def objects_in(sample, classes):
    labelled = sample.annotation
    return [(classes[label], box) for label, box in zip(labelled.labels, labelled.boxes.round(3).tolist(), strict=True)]


def read(source):
    """Each split's images, by file name, with their objects. There must be no problems."""
    dataset = open_dataset(str(source))
    assert problems_of(source) == []
    return {
        name: {Path(sample.name).name: objects_in(sample, dataset.classes) for sample in reader().samples}
        for name, reader in dataset.readers.items()
    }


def problems_of(source):
    dataset = open_dataset(str(source))
    problems = [*dataset.problems, *(one for reader in dataset.readers.values() for one in reader().problems)]
    return sorted(str(problem).replace(os.path.join(source, ""), "") for problem in problems)
