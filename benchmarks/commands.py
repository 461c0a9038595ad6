"""Whole commands, as a user types them. A cold one starts with no compiled programs."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import Bench
from huggingface_hub.constants import HF_HOME
from loading import write_yolo_set

YOLOJAX = [sys.executable, "-m", "yolojax"]
TO_TEST = "--config.data.train_split=trainval", "--config.data.eval_split=test"
ARMS, SEEDS = ("cell", "log_anchor", "ltrb", "dfl"), 5


def run(bench: Bench, *words: str, cache: str | None = None) -> tuple[float, Any]:
    """A command's seconds and result. It works in a new folder, and is cold unless given a `cache`."""
    folder, start = tempfile.mkdtemp(dir=bench.scratch), time.perf_counter()
    caches = {"XDG_CACHE_HOME": cache or folder, "HF_HOME": HF_HOME}  # A download would time the network.
    options: Any = {"cwd": folder, "env": os.environ | caches, "capture_output": True}
    done = subprocess.run([*YOLOJAX, *words, "--json"], check=True, **options)
    return time.perf_counter() - start, json.loads(done.stdout) if "--help" not in words else None


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def input_wait(bench: Bench) -> None:
    cases = {"quick": ["--config.train.steps=200"]}
    if bench.on_gpu:
        cases["yolov3"] = [
            "--config.train.steps=200",
            "--config.train.batch_size=32",
            "--config.augment.size_range=none",
        ]
    for config, flags in cases.items():
        costs = run(bench, "train", f"--config={config}", f"--data={bench.data / 'bccd'}", *flags)[1]["diagnostics"]
        print(
            f"  {config}: {costs['images_per_second']:.0f} images/s, waiting for input {costs['input_wait_share']:.1%}"
        )


def start_up(bench: Bench) -> None:
    cache, data = str(bench.scratch / "cache"), f"--data={bench.data / 'bccd'}"
    print(f"  --help: {spread([run(bench, '--help')[0] for _ in range(5)])}")

    def first_step(folder: Path) -> float:
        """With a checkpoint at every step, the rows are written as soon as the first has ended."""
        command = [*YOLOJAX, "train", data, f"--workdir={folder}", "--config.train.checkpoint_every=1"]
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=os.environ | {"XDG_CACHE_HOME": cache}, stderr=subprocess.DEVNULL
        ) as process:
            while not (folder / "metrics.jsonl").exists() and process.poll() is None:
                time.sleep(0.01)
            seconds = time.perf_counter() - start
            process.terminate()
        return seconds

    cold, *warm = (first_step(bench.scratch / f"start-{index}") for index in range(4))
    print(f"  train, to the end of its first step: {spread(warm)}; cold {cold:.1f} s")
    words = "predict", str(bench.scratch / "start-0"), str(bench.data / "darknet/photos/dog.jpg")
    cold, *warm = (run(bench, *words, cache=cache)[0] for _ in range(4))
    print(f"  predict, whole: {spread(warm)}; cold {cold:.1f} s")


def cold_start(bench: Bench) -> None:
    times = [run(bench, "train", f"--data={bench.data / 'aquarium'}", "--config.train.steps=30")[0] for _ in range(3)]
    print(f"  30 steps of quick, cold: {spread(times)}")


def sweep(bench: Bench) -> None:
    shared = "--config=tiny", f"--data={bench.data / 'bccd'}", "--config.train.steps=250", "--config.train.eval_every=0"
    together, study = run(bench, "sweep", *shared, f"--vary=parameterization={','.join(ARMS)}", f"--seeds={SEEDS}")
    apart = [
        run(bench, "train", *shared, f"--config.parameterization={arm}", f"--config.seed={seed}")
        for arm, seed in itertools.product(ARMS, range(SEEDS))
    ]
    assert [result["AP"] for _, result in apart] == [value for arm in study["arms"] for value in arm["values"]]
    total = sum(seconds for seconds, _ in apart)
    print(
        f"  one sweep {together:.0f} s; {len(apart)} commands {total:.0f} s; the same APs; ratio {total / together:.2f}"
    )


def frozen_sweep(bench: Bench) -> None:
    """Four arms with three seeds that share a frozen backbone, against one such run."""
    shared = "--config=finetune", f"--data={bench.data / 'vehicles'}"
    alone, _ = run(bench, "train", *shared)
    arms = f"--vary=parameterization={','.join(ARMS[::-1])}"
    together, study = run(bench, "sweep", *shared, arms, "--seeds=3", "--jobs=2")
    print(f"  one run {alone:.0f} s; the sweep {together:.0f} s, or {together / alone:.1f} runs")
    for arm in study["arms"]:
        print(f"  {arm['name']}: AP {arm['values']}, AP50 {arm['metrics']['AP50']:.3f}, {arm['difference']}")


def race(bench: Bench) -> None:
    seconds, goal = train_ultralytics(bench, epochs=12)
    words = "train", f"--data={bench.data / 'bccd'}", *TO_TEST, "--config.augment.flip=0.5"  # As the peer does.
    times, results = zip(*(run(bench, *words, f"--config.seed={seed}") for seed in range(3)), strict=True)
    scores = ", ".join(f"{one['AP']:.3f} ({one['AP50']:.3f})" for one in results)
    reached = sum(one["AP"] >= goal for one in results)
    print(f"  quick: AP (AP50) {scores} in {spread(list(times))}")
    print(f"    {reached} of 3 reach the peer's AP; ratio {seconds / statistics.median(times):.2f}", flush=True)


def ten_minutes(bench: Bench) -> None:
    seconds, result = run(
        bench, "train", "--config=patient", f"--data={bench.data / 'bccd'}", *TO_TEST, "--config.image_size=352,288"
    )
    print(f"  patient: AP {result['AP']:.3f}, AP50 {result['AP50']:.3f} in {seconds:.0f} s", flush=True)
    train_ultralytics(bench, time=580 / 3600)  # Its clock leaves out its start and its last scoring.


def same_network(bench: Bench) -> None:
    """YOLOv8n on both sides, with the same size, batch, epochs, optimizer and mosaics."""
    theirs = {"epochs": 14, "batch": 16, "nbs": 16, "mosaic": 1, "close_mosaic": 0, "scale": 0.5}
    seconds, _ = train_ultralytics(bench, "yolov8n", "aquarium", ("train", "val"), **theirs)
    ours = "image_size=320", "train.epochs=14", "train.batch_size=16", "train.optimizer=adamw"
    ours += "train.learning_rate=0.003", f"train.warmup={1 / 14}", "augment.mosaic_until=1"
    words = "train", "--config=yolov8", f"--data={bench.data / 'aquarium'}", *(f"--config.{one}" for one in ours)
    own_seconds, result = run(bench, *words)
    print(f"  yolov8: AP {result['AP']:.3f} in {own_seconds:.0f} s; ratio {seconds / own_seconds:.2f}", flush=True)


def train_ultralytics(
    bench: Bench,
    model: str = "yolo11n",
    data: str = "bccd",
    splits: tuple[str, str] = ("trainval", "test"),
    **settings: Any,
) -> tuple[float, float]:
    """Its seconds, and its AP by the scorer that ours gets."""
    from yolojax.data.sources import open_dataset
    from yolojax.metrics.scores import Scores
    from yolojax.records import Detections

    dataset = open_dataset(str(bench.data / data))
    described = write_yolo_set(dataset, *splits, Path(tempfile.mkdtemp(dir=bench.scratch)))
    test = dataset.readers[splits[1]]().samples
    result = bench.peer(
        "peer_ultralytics.train", model=model, data=described, images=[one.path for one in test], **settings
    )
    found = [Detections(*fields) for fields in result["found"]]
    score = Scores([sample.annotation for sample in test], found, dataset.classes).metrics["AP"]
    print(
        "  {}, {epochs} epochs: AP {:.3f} (by its own scorer {own_AP:.3f}) in {seconds:.0f} s".format(
            model, score, **result
        ),
        flush=True,
    )
    return result["seconds"], score
