"""What converting a window classifier's dense layers saves, and how both ways grow as the stride shrinks."""

import jax
import numpy as np
from harness import Bench

import yolojax
from yolojax.data.images import read_image
from yolojax.thresholds import IOU, MAX_DETECTIONS, SCORE
from yolojax.timing import timed


def sliding(bench: Bench) -> None:
    """One BCCD image of the network's size, to detections. The weights matter little, so training is short."""
    image = read_image(bench.data / "bccd/JPEGImages/BloodImage_00007.jpg")
    settings = {"data.source": bench.data / "bccd", "data.eval_split": "val[:1]", "train.steps": 40}

    def measure(config: str, run: str, **overrides: object) -> tuple[float, np.ndarray]:
        yolojax.train(config, bench.scratch / run, overrides=settings | overrides)
        detector = yolojax.load(bench.scratch / run)
        batch = detector.devices.shard(detector.canvas.place(image)[None])
        result = timed(lambda: jax.device_get(detector.detect_batch(batch, SCORE, IOU, MAX_DETECTIONS)))
        slots, flops = len(detector.slots.cell), detector.model.flops
        print(f"  {config} {overrides}: {slots:,} slots, {flops / 1e9:.2f} GFLOPs, {result.shown()}", flush=True)
        return float(np.median(result.seconds)), result.answer[0].scores[0]

    for stride in (8, 4, 2):
        (slow, expected), (fast, scores) = (
            measure("sliding_window", f"windows-{stride}", **{"strides": stride, "windows.convolutional": way})
            for way in (False, True)
        )
        np.testing.assert_allclose(scores[:10], expected[:10], atol=1e-3)
        print(f"  stride {stride}: one pass is {slow / fast:.1f} times as fast", flush=True)
    measure("brief", "grid")
