"""The loader beside Ultralytics': 640-pixel mosaics of BCCD's photos, in images a second."""

import json
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
from harness import CORES, Bench

from yolojax.boxes import centre, size
from yolojax.checking.speed import loading_rate
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.sources import open_dataset

ROUNDS, SECONDS = 5, 4
# Copies of the photos, and workers. Ten copies are more than our loader keeps in memory.
CASES = {"one core, from files": (10, 0), "one core, from memory": (1, 0), "all cores, from files": (10, CORES)}


def write_yolo_set(dataset: Dataset, train: str, scored: str, root: Path) -> str:
    """Gives the path of its data.yaml."""
    for split in (train, scored):
        write_yolo(dataset.readers[split]().samples, root / split)
    described = {"path": str(root), "train": train, "val": scored, "names": dataset.classes}
    (root / "data.yaml").write_text(json.dumps(described))
    return str(root / "data.yaml")


def write_yolo(samples: Sequence[Sample], folder: Path, prefix: str = "") -> None:
    """Each image with its labels beside it, as Ultralytics reads them."""
    folder.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        boxes, labels, path = (
            sample.annotation.boxes,
            sample.annotation.labels,
            folder / f"{prefix}{Path(sample.name).name}",
        )
        rows = zip(labels, centre(boxes) / sample.size, size(boxes) / sample.size, strict=True)
        shutil.copyfile(sample.path, path)
        text = "\n".join(f"{label} {x} {y} {width} {height}" for label, (x, y), (width, height) in rows)
        path.with_suffix(".txt").write_text(text)


def mosaics(bench: Bench) -> None:
    dataset = open_dataset(str(bench.data / "bccd"))
    samples = dataset.readers["trainval"]().samples
    for name, (copies, workers) in CASES.items():
        folder, repeated = bench.scratch / f"loading-{copies}", [replace(one) for one in copies * list(samples)]
        for copy in range(copies):
            write_yolo(samples, folder, prefix=f"{copy}-")
        cv2.setNumThreads(-1 if workers else 0)
        given = {"images": str(folder), "classes": dataset.classes, "cache": copies == 1}
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(loading_rate(repeated, workers, SECONDS))
            theirs.append(bench.peer("peer_ultralytics.loading_rate", **given, workers=workers, seconds=SECONDS))
        shown = [f"{statistics.median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})" for rates in (ours, theirs)]
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"  {name}: ours {shown[0]}; Ultralytics {shown[1]}; ratio {ratio:.2f}", flush=True)
