"""The check as a whole. It needs no data and no network, and leaves nothing behind."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from yolojax.checking import speed
from yolojax.checking.agreement import Agreement, compare_stages
from yolojax.checking.resuming import SHORT_RUN, train_whole, train_with_a_kill
from yolojax.config.keys import RequestedConfig
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError
from yolojax.inference.detector import Detector, load
from yolojax.models.provenance import describe_environment
from yolojax.runtime.compilation import has_cpu
from yolojax.runtime.devices import Devices
from yolojax.training.plan import Plan, plan_run

log = logging.getLogger(__name__)

TIMED_BATCH_SIZE = 32


def check() -> dict[str, Any]:
    """Whether this machine gives right answers, and how fast it is. `passed` is false if any answer is wrong."""
    if not has_cpu():
        raise InputError("The check compares with the CPU, which JAX_PLATFORMS leaves out. Add `,cpu` to it.")
    with tempfile.TemporaryDirectory(prefix="yolojax-check-") as name:
        folder = Path(name)
        log.info("Killing a short run, and resuming it.")
        resumed = train_with_a_kill(folder / "killed")
        log.info("Training the same run straight through.")
        resume = Agreement("exact resume", float(train_whole(folder / "whole") != resumed), 0)
        log.info("Comparing each stage with plain float32 on the CPU.")
        trained = load(folder / "whole")
        agreements = [*_compare_stages(trained), resume]
        log.info("Timing.")
        rates = _measure_rates(folder)
    checks = [one._asdict() | {"passed": one.error <= one.tolerance} for one in agreements]
    return {
        "passed": all(one["passed"] for one in checks),
        **describe_environment(),
        "precision": trained.config.train.precision,
        "checks": checks,
        "images_per_second": rates,
    }


def _compare_stages(trained: Detector) -> list[Agreement]:
    exact = _plan(SHORT_RUN | {"train.precision": "float32"})
    networks = {"float32": exact.step_spec.model.network, trained.config.train.precision: trained.model.network}
    return list(compare_stages(exact, networks, trained.weights))


def _measure_rates(folder: Path) -> dict[str, float]:
    splits = {"data.train_split": "train[:64]", "data.eval_split": "val[:64]"}
    plan = _plan(splits | dict.fromkeys(("train.batch_size", "eval.batch_size"), TIMED_BATCH_SIZE))
    devices = Devices(TIMED_BATCH_SIZE)
    detector = plan.build_detector(devices.replicate(plan.initialize_weights()), devices)
    return {
        "training": speed.training_rate(plan),
        "inference": 1 / detector.measure_seconds_per_sample(plan.data.eval.samples),
        "loading": speed.loading_rate(speed.as_photos(plan.data.train.samples, folder)),
    }


def _plan(settings: dict[str, Any]) -> Plan:
    config = RequestedConfig.from_settings(settings)
    return plan_run(config, open_dataset(config.data.source))
