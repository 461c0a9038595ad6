"""The callbacks that every run has, and the guard against divergence."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from yolojax.data.cutting.sizing import describe_sizing
from yolojax.data.splits import describe
from yolojax.detection.loss import COUNT_NAMES
from yolojax.errors import DivergedError
from yolojax.inference.detector import Detector
from yolojax.inference.limits import count_at_limit
from yolojax.metrics.custom import Metric
from yolojax.metrics.scores import Scores
from yolojax.networks.pure import Weights
from yolojax.progress import report_progress
from yolojax.runtime.devices import Devices, describe_devices
from yolojax.store.run_directory import MetricsRow
from yolojax.store.state import TrainState
from yolojax.training.callbacks import Callback, DispatchEvent, TrainStartEvent
from yolojax.training.identity import Identity
from yolojax.training.run_data import RunData
from yolojax.training.trainer import FiniteFlags

log = logging.getLogger(__name__)

MAX_PENDING_DISPATCHES = 3


class StartupLogger(Callback):
    def __init__(self, identity: Identity, devices: Devices) -> None:
        self._identity, self._devices = identity, devices

    def on_start(self, start: TrainStartEvent) -> None:
        data, settings = self._identity.data, self._identity.settings
        status = f"At step {start.step} of {start.steps}" if start.step else f"Training for {start.steps} steps"
        log.info("%s on %s; scoring on %s.", status, describe(data.train), describe(data.eval))
        if settings["tile"] or "image_size" in self._identity.auto_keys:
            log.info("%s", describe_sizing(settings["image_size"], settings["tile"]))
        log.info("Computing on %s, in %s.", describe_devices(), settings["train.precision"])
        if (width := settings["train.runs_per_program"]) > 1:
            log.info("The program has train.runs_per_program=%d, which a resume keeps.", width)
        elif (used_count := self._devices.count) < jax.device_count():
            log.warning("Using %d of %d devices: no more can share the batch evenly.", used_count, jax.device_count())


class WarningLogger(Callback):
    """Logs `warnings` as a standalone run starts. A sweep logs those of its trials once."""

    def __init__(self, warnings: Sequence[str]) -> None:
        self._warnings = warnings

    def on_start(self, start: TrainStartEvent) -> None:
        for warning in self._warnings:
            log.warning("%s", warning)


class LossLogger(Callback):
    """Adds the mean losses and the summed counts of the steps since the last row."""

    def __init__(self, term_names: Sequence[str]) -> None:
        self._term_names = term_names

    def on_row(self, row: MetricsRow, state: TrainState) -> None:
        sums = {name: float(value) for name, value in jax.device_get(state.tally).items()}
        terms = {f"loss_{name}": sums[f"loss_{name}"] / sums["steps"] for name in self._term_names}
        row |= {"loss": sum(terms.values()), **terms, "learning_rate": sums["learning_rate"] / sums["steps"]}
        row |= {name: int(sums[name]) for name in COUNT_NAMES}


class Timer(Callback):
    """Adds the speed of the steps since the loop last paused, leaving out those that compile.

    Each of `run_count` runs that train together counts an equal part of the time.
    """

    def __init__(self, batch_size: int, run_count: int) -> None:
        self._batch_size, self._run_count, self._stop = batch_size, run_count, 0.0
        self._shapes: set[tuple[int, ...]] = set()
        self._restart(0.0)

    def on_dispatch(self, dispatch: DispatchEvent) -> None:
        if dispatch.since > self._start:
            self._restart(dispatch.since)
        self._steps += len(dispatch.steps)
        self._waited += dispatch.waited
        first = dispatch.batches[0]
        if (shape := first.images.shape + first.objects.boxes.shape) not in self._shapes:
            self._shapes.add(shape)
            jax.block_until_ready(dispatch.state)
            self._restart(time.perf_counter())

    def stop(self) -> None:
        """Marks the end of the steps that the next row covers."""
        self._stop = time.perf_counter()

    def on_row(self, row: MetricsRow, state: TrainState) -> None:
        seconds, steps = (self._stop - self._start) / self._run_count, self._steps
        row["seconds_per_step"] = seconds / steps if steps else None
        row["images_per_second"] = steps * self._batch_size / seconds if steps else None
        row["input_wait_seconds_per_step"] = self._waited / steps if steps else None

    def _restart(self, start: float) -> None:
        self._start, self._steps, self._waited = start, 0, 0.0


class ScoredDetector(NamedTuple):
    detector: Detector
    scores: Scores
    images_at_limit: int


class Evaluator(Callback):
    """Adds the scores of the EMA on the evaluation split, at the steps for which `is_due` is true."""

    def __init__(
        self,
        build_detector: Callable[[Weights], Detector],
        data: RunData,
        metric: Metric | None,
        is_due: Callable[[int], bool],
    ) -> None:
        self._build_detector, self._data, self._metric, self._is_due = build_detector, data, metric, is_due
        self._last_result: dict[int, ScoredDetector] = {}

    def on_row(self, row: MetricsRow, state: TrainState) -> None:
        if self._is_due(row["step"]):
            metrics = self.evaluate(state).scores.metrics
            row["split"] = self._data.eval.name
            row |= {name: value for name, value in metrics.items() if not isinstance(value, dict)}

    @report_progress("Scoring")
    def evaluate(self, state: TrainState) -> ScoredDetector:
        """The result is cached, since the last row and the summary both need that of the last step."""
        step, samples = int(state.step), self._data.eval.samples
        if step not in self._last_result:
            detector = self._build_detector(state.ema)
            detections = detector.detect_split(samples, detector.room)
            scores = detector.score(samples, detections, self._data.dataset, self._metric)
            self._last_result = {
                step: ScoredDetector(detector, scores, count_at_limit(samples, detections, detector.room))
            }
        return self._last_result[step]


class DivergenceGuard:
    """Reads each dispatch's flags a few dispatches late, so that the device need not wait for the host."""

    def __init__(self) -> None:
        self._pending: deque[FiniteFlags] = deque()

    @property
    def device_is_idle(self) -> bool:
        return not self._pending or self._pending[-1].flags.is_ready()

    def watch(self, finite_flags: FiniteFlags) -> None:
        self._pending.append(finite_flags)
        self.check(max_pending=MAX_PENDING_DISPATCHES)

    def check(self, max_pending: int = 0) -> None:
        """Waits for all but the last `max_pending` dispatches, and raises DivergedError if a step was not finite."""
        while len(self._pending) > max_pending:
            first_step, flags = self._pending.popleft()
            if len(failed_indices := np.flatnonzero(~np.asarray(flags))):
                raise DivergedError(first_step + int(failed_indices[0]))
