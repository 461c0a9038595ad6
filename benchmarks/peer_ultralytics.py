"""The Ultralytics side: training from scratch, and its loader."""

import itertools
import time
from pathlib import Path
from typing import Any

from harness import CORES

ON_A_CPU = {"device": "cpu", "pretrained": False, "val": False, "plots": False, "amp": False, "cache": "ram"}
TUNED = {"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.003, "warmup_epochs": 1, "mosaic": 0, "scale": 0.2}


def train(model: str, data: str, images: list[str], imgsz: int = 320, **settings: Any) -> dict[str, Any]:
    """Gives the seconds from its import to the end of its own last scoring, and its detections in `images`.

    Unless `settings` say otherwise, they are those that suit BCCD.
    """
    start = time.perf_counter()
    import torch
    import ultralytics

    ultralytics.settings.update(sync=False)
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # Or it would download the font.
    network = ultralytics.YOLO(f"{model}.yaml")
    network.add_callback("on_train_start", lambda _: torch.set_num_threads(CORES))  # By default it leaves a core idle.
    network.train(data=data, project=str(Path.cwd() / "ultralytics"), imgsz=imgsz, **ON_A_CPU | TUNED | settings)
    seconds, trained = time.perf_counter() - start, ultralytics.YOLO(network.trainer.last)
    options = {"imgsz": imgsz, "conf": 0.001, "iou": 0.7, "rect": False, "verbose": False}
    found = [trained(image, **options)[0].boxes for image in images]
    return {
        "seconds": seconds,
        "epochs": network.trainer.epoch + 1,
        "checkpoint": str(network.trainer.last),
        "own_AP": float(network.metrics.box.map),
        "found": [
            (one.xyxy.numpy(), one.conf.numpy(), one.cls.int().numpy()) for one in (boxes.cpu() for boxes in found)
        ],
    }


def loading_rate(images: str, classes: list[str], cache: bool, workers: int, seconds: float) -> float:
    """Images a second from its training data set, at 640 px with its default augmentation, in batches of 16."""
    import cv2
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_yolo_dataset

    cv2.setNumThreads(0)  # As in its own workers.
    torch.set_num_threads(1)
    data = {"names": dict(enumerate(classes)), "nc": len(classes), "channels": 3}
    dataset = build_yolo_dataset(get_cfg(overrides={"imgsz": 640, "cache": cache}), images, 16, data)
    loader = torch.utils.data.DataLoader(dataset, 16, shuffle=True, num_workers=workers, collate_fn=dataset.collate_fn)
    batches = (batch for _ in itertools.count() for batch in loader)
    list(itertools.islice(batches, 30))
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        count += len(next(batches)["img"])
    return count / spent
