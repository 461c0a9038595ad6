"""What a run compiles, when, and where it keeps it."""

import os
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG
from yolojax.data.augment import Augmentation
from yolojax.data.dataset import annotate
from yolojax.data.padding import choose_padding
from yolojax.data.sources import open_dataset


@pytest.mark.parametrize(("counts", "options", "expected"), [
    ([3] * 100, {}, 32),
    ([3] * 99 + [56], {}, 64),  # One batch in twelve has the crowded image.
    ([30] * 9999 + [45], {}, 48),  # The maximum costs little more than the usual count.
    ([3] * 9999 + [2000], {}, 32),  # Only its own batch pays for it.
    ([20] * 100, {"mosaic": 1}, 96),
    ([20] * 100, {"mosaic": 1, "mixup": 0.5}, 192),
])  # fmt: skip
def test_padding_holds_all_but_rare_crowded_batches(counts, options, expected, shapes):
    sample = open_dataset(str(shapes)).readers["train"]().samples[0]
    by_count = {
        count: replace(sample, annotation=annotate([(0, 0, 1, 1)] * count, [0] * count)) for count in set(counts)
    }
    assert choose_padding([by_count[count] for count in counts], Augmentation(**options), batch_size=8) == expected


@pytest.mark.slow
@pytest.mark.parametrize("steps_per_dispatch", [1, 5])
def test_step_and_detector_compile_once_and_off_the_main_thread(steps_per_dispatch, tmp_path):
    """One image in eight has 40 objects, so batches with and without it would need two paddings."""
    rng, compilations = np.random.default_rng(0), Counter()
    examples = [
        (
            rng.integers(256, size=(32, 32, 3), dtype="uint8"),
            [(0, 0, 9 + row / 2, 9) for row in range(count)],
            [0] * count,
        )
        for count in [1] * 7 + [40] + [2] * 2
    ]
    data = yolojax.make_dataset(["object"], train=examples[:8], val=examples[8:])

    def count_compilation(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration") and any(
            name in fun_name for name in ("gradients", "steps", "detect")
        ):
            compilations[fun_name, threading.current_thread() is threading.main_thread()] += 1

    overrides = {"image_size": 32, "neck_width": 3 + steps_per_dispatch, "train.steps": 10, "train.optimizer": "sgd"}
    overrides |= {
        "train.steps_per_dispatch": steps_per_dispatch,
        "warp_on": "device" if steps_per_dispatch > 1 else "host",
    }
    jax.monitoring.register_event_duration_secs_listener(count_compilation)
    try:
        yolojax.train(CONFIG, tmp_path, data=data, overrides=overrides)
    finally:
        jax.monitoring.unregister_event_duration_listener(count_compilation)
    step_name = "scan_train_steps" if steps_per_dispatch > 1 else "accumulate_and_apply_gradients"
    compilations.pop(("jit(_take_steps)", True), None)  # The optimizer's fingerprint.
    assert compilations == {(f"jit({step_name})", False): 1, ("jit(detect)", False): 1}


@pytest.mark.slow
def test_python_api_keeps_compiled_programs_even_after_an_earlier_compilation(trained, tmp_path):
    script = "import sys, jax, numpy, yolojax; jax.jit(abs)(1); yolojax.load(sys.argv[1])(numpy.zeros((8, 8, 3), 'u1'))"
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    subprocess.run(
        [sys.executable, "-c", script, trained[0]], env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True
    )
    assert list(tmp_path.glob("yolojax/jit_detect-*"))
