"""Whole commands and training steps at a GPU's sizes, with Ultralytics beside the YOLOv8n command."""

from commands import run, train_ultralytics
from harness import Bench

from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.timing import timed
from yolojax.training.cost_estimate import make_step_function
from yolojax.training.plan import plan_run

EPOCHS, BATCH_SIZE, SIDE = 20, 32, 640
STUDY_ARMS = "dfl", "ltrb", "distances", "log_anchor", "cell"
ULTRALYTICS_DEFAULTS = {"optimizer": "auto", "nbs": 64, "warmup_epochs": 3, "mosaic": 1, "scale": 0.5}


def time_commands(bench: Bench) -> None:
    data, cache = f"--data={bench.data / 'aquarium'}", str(bench.scratch / "gpu-cache")
    settings = f"train.epochs={EPOCHS}", f"train.batch_size={BATCH_SIZE}", f"image_size={SIDE}"
    for config, flags in {"yolov8": [f"--config.{setting}" for setting in settings], "finetune": []}.items():
        for state in ("cold", "repeated"):
            seconds, result = run(bench, "train", f"--config={config}", data, *flags, cache=cache)
            step_ms = result["diagnostics"]["step_ms"]
            print(f"  {config}, {state}: {seconds:.1f} s, {step_ms} ms a step, AP {result['AP']:.3f}", flush=True)
    hardware = {"device": 0, "amp": True} if bench.on_gpu else {}
    options = ULTRALYTICS_DEFAULTS | hardware | {"epochs": EPOCHS, "batch": BATCH_SIZE, "imgsz": SIDE}
    train_ultralytics(bench, "yolov8n", "aquarium", ("train", "val"), **options)


def time_study(bench: Bench) -> None:
    """Five arms with ten seeds, cold. The first arm then trains one seed alone, for its AP and its time."""
    shared = "--config=finetune", f"--data={bench.data / 'aquarium'}"
    seconds, study = run(bench, "sweep", *shared, f"--vary=parameterization={','.join(STUDY_ARMS)}", "--seeds=10")
    print(f"  {len(STUDY_ARMS)} arms × 10 seeds: {seconds:.0f} s", flush=True)
    for arm in study["arms"]:
        print(f"  {arm['name']}: AP {arm['mean']:.3f}, {arm['diagnostics']['step_ms']:.2f} ms a step for each run")
    seconds, result = run(bench, "train", *shared)
    print(f"  one run: {seconds:.0f} s, AP {result['AP']:.3f}, against {study['arms'][0]['values'][0]:.3f} in a group")


def time_steps(bench: Bench) -> None:
    """On a batch that is on the device, with assignment, the loss, the optimizer and the EMA."""
    dataset = open_dataset(str(bench.data / "aquarium"))
    for name, config, overrides in (
        ("YOLOv8n", "yolov8", {"train.batch_size": BATCH_SIZE, "image_size": SIDE}),
        ("DINOv2 trained", "finetune", {"train.frozen": None, "train.batch_size": BATCH_SIZE // 2}),
    ):
        take_step = make_step_function(plan_run(load_requested_config(config, overrides), dataset))
        print(f"  {name}: {timed(take_step).shown()}", flush=True)
