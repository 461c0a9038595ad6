"""Imported checkpoints beside Ultralytics' own predictions. It says how far they agree, and times nothing."""

import tempfile
from pathlib import Path

import numpy as np
from harness import Bench
from loading import write_yolo_set

import yolojax
from yolojax.data.sources import open_dataset

MODELS, SIDE, EPOCHS, SCORE, COMPARED = ("yolov8n", "yolo11n", "yolo26n"), 160, 3, 0.001, 20


def agreement(bench: Bench) -> None:
    """Ultralytics trains each model on BCCD, and both sides then detect in its test photos."""
    dataset, root = open_dataset(str(bench.data / "bccd")), Path(tempfile.mkdtemp(dir=bench.scratch))
    data, photos = (
        write_yolo_set(dataset, "train", "test", root),
        [one.path for one in dataset.readers["test"]().samples],
    )
    for name in MODELS:
        theirs = bench.peer("peer_ultralytics.train", model=name, data=data, images=photos, imgsz=SIDE, epochs=EPOCHS)
        yolojax.import_ultralytics(theirs["checkpoint"], root / name)
        detector, gaps = yolojax.load(root / name), []
        for photo, (boxes, scores, labels) in zip(photos, theirs["found"], strict=True):
            ours = detector(
                photo, score=SCORE / 2, iou=1
            )  # All candidates, since NMS may fall otherwise on a near tie.
            for box, score, label in list(zip(boxes, scores, labels, strict=True))[:COMPARED]:
                if (box[2:] > box[:2]).all():
                    distance = np.where(ours.labels == label, np.abs(ours.boxes - box).max(1), np.inf)
                    gaps.append((distance.min(), abs(ours.scores[distance.argmin()] - score), score))
        pixels, score, best = np.max(gaps, axis=0)
        print(
            f"  {name}: {len(gaps)} boxes within {pixels:.2g} px and {score:.2g} of score; best {best:.2f}", flush=True
        )
