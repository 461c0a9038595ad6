"""Data at COCO's size: python benchmarks/scale.py [FOLDER]. It generates about 600 MB there, or in a temporary one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolojax.config.loading import load_requested_config
from yolojax.training.trainer import Dispatch

IMAGES, BOXES, VALIDATION_IMAGES, CLASSES = 118_000, 860_000, 5_000, 80
DIFFERENT_PICTURES = 100  # The other files are hard links to these, so the disk's speed is not measured.
MASK_NUMBERS = 56  # Gives a JSON file of the real one's size.


def generate(root: Path, share: float) -> Path:
    if (root / "annotations/instances_val2017.json").exists():
        return root
    rng = np.random.default_rng(0)
    for name, count in {"train2017": round(IMAGES * share), "val2017": round(VALIDATION_IMAGES * share)}.items():
        (root / name).mkdir(parents=True)
        for index in range(count):
            if index < DIFFERENT_PICTURES:
                cv2.imwrite(
                    root / name / f"{index:012}.jpg", cv2.resize(rng.integers(0, 256, (60, 80, 3), "u1"), (640, 480))
                )
            else:
                os.link(root / name / f"{index % DIFFERENT_PICTURES:012}.jpg", root / name / f"{index:012}.jpg")
        boxes, mask = round(count * BOXES / IMAGES), json.dumps(rng.uniform(100, 480, MASK_NUMBERS).round(2).tolist())
        owners, labels = rng.integers(count, size=boxes).tolist(), rng.integers(CLASSES, size=boxes).tolist()
        bboxes = rng.uniform((0, 0, 8, 8), (440, 280, 200, 200), (boxes, 4)).round(2).tolist()
        rows = (
            f'{{"segmentation":[{mask}],"area":{box[2] * box[3] / 2:.2f},"iscrowd":0,"image_id":{owner},"bbox":{box},'
            f'"category_id":{label},"id":{number}}}'
            for number, (owner, label, box) in enumerate(zip(owners, labels, bboxes, strict=True))
        )
        images = [{"id": index, "file_name": f"{index:012}.jpg", "width": 640, "height": 480} for index in range(count)]
        categories = [{"id": label, "name": f"class {label}"} for label in range(CLASSES)]
        (root / "annotations").mkdir(exist_ok=True)
        (root / f"annotations/instances_{name}.json").write_text(
            f'{{"images":{json.dumps(images)},"annotations":[{",".join(rows)}],"categories":{json.dumps(categories)}}}'
        )
    return root


def memory(field: str) -> str:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return f"{int(line.split()[1]) / 1e6:.2f} GB"


def train_briefly(data: str, steps: str, started: str) -> None:
    """In a process of its own, so that the imports and the compilation count."""
    import yolojax
    from yolojax.training.callbacks import Callback

    class Watch(Callback):
        def on_row(self, row: dict[str, Any], state: Any) -> None:
            if row["step"] == 1:
                print(f"  first step after {time.time() - float(started):.1f} s, at a peak of {memory('VmHWM')}")
            elif row["step"] % 100 == 0:
                print(f"  step {row['step']}: {memory('VmRSS')}")
            if row["step"] == int(steps):
                sys.exit()

    settings = {"data.source": data, "train.log_every": 1, "train.steps": 10_000, "train.eval_every": 0}
    with tempfile.TemporaryDirectory() as run:
        yolojax.train("quick", run, overrides=settings, callbacks=[Watch()])


def measure_loading(data: Path) -> None:
    from yolojax.data.loading import prefetched
    from yolojax.data.sources import open_dataset
    from yolojax.training.plan import plan_run

    batches = plan_run(load_requested_config("quick"), open_dataset(str(data))).make_batches()
    for workers in sorted({1, 2, len(os.sched_getaffinity(0))}):
        start = time.perf_counter()
        images = sum(len(batch.images) for batch in prefetched(batches.at, range(100), workers))
        print(f"  {workers} worker(s): {images / (time.perf_counter() - start):.0f} images/s")


def measure_crowd(data: Path) -> None:
    from dataclasses import replace

    import jax

    from yolojax.data.dataset import annotate
    from yolojax.data.sources import open_dataset
    from yolojax.records import TrainBatch
    from yolojax.training.plan import plan_run

    plan = plan_run(load_requested_config("quick", {"augment.scale": 0, "augment.shift": 0}), open_dataset(str(data)))
    corners = np.random.default_rng(0).uniform(0, 460, (2000, 2))
    crowded = replace(plan.data.train.samples[0], annotation=annotate(np.hstack([corners, corners + 16]), [0] * 2000))
    train = replace(plan.data.train, samples=[crowded, *plan.data.train.samples[1:16]])
    plan = replace(plan, data=replace(plan.data, train=train))
    state, frozen = plan.initialize_state()
    trainer = plan.build_trainer([plan.make_run_inputs(state)], frozen)
    for batch in map(plan.make_batches().at, range(2)):
        times = []
        for _ in range(6):
            start = time.perf_counter()
            jax.block_until_ready(trainer.advance({0: Dispatch(range(1), [TrainBatch(*batch, {})])}))
            times.append(time.perf_counter() - start)
        print(
            f"  a batch whose fullest image has {batch.objects.valid.sum(1).max()} boxes: {np.median(times[1:]):.2f} s"
        )


def main(folder: Path) -> None:
    tenth, whole = generate(folder / "tenth", 0.1), generate(folder / "whole", 1)
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    for data, steps in [(generate(folder / "few", 0.002), 1), (tenth, 1), (whole, 300)]:
        print(f"Training `quick` on {len(os.listdir(data / 'train2017')):,} images", flush=True)
        subprocess.run([sys.executable, __file__, "--train", data, str(steps), str(time.time())], env=cold, check=True)
    for title, measure, data in [
        ("Loading", measure_loading, tenth),
        ("A crowded image", measure_crowd, folder / "few"),
    ]:
        print(title)
        measure(data)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train_briefly(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(sys.argv[1] if sys.argv[1:] else scratch))
