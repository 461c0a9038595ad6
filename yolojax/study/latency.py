"""Times a study's arms in alternation in one process, and stores the result in its latency.json."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from yolojax import filesystem
from yolojax.config.data_readers import open_data
from yolojax.config.schema import Settings
from yolojax.data.dataset import Dataset
from yolojax.runtime.devices import Devices, describe_devices
from yolojax.store import checkpoints
from yolojax.store.run_directory import RunDirectory
from yolojax.study.analysis.timings import (
    LATENCY_FILE,
    LatencyRecord,
    compute_runs_digest,
    read_latencies,
    select_timed_runs,
)
from yolojax.study.results import Study
from yolojax.study.trials import Trial
from yolojax.timing import time_in_alternation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LatencyJob:
    """A `Job` that times the arms. The trials' runner runs it, and so on the hardware that trained them."""

    study_directory: str
    digest: str
    trials: Mapping[str, Mapping[str, Trial]]  # Finished trials, by data set and then by arm.

    @property
    def settings(self) -> Settings:
        return next(trial.settings for by_arm in self.trials.values() for trial in by_arm.values())

    def run(self, open_dataset: Callable[[str], Dataset] = open_data) -> None:
        """A failure is logged and not raised, since the study is complete without these times."""
        try:
            milliseconds = {data: _time_arms(by_arm, open_dataset) for data, by_arm in self.trials.items()}
        except Exception as error:  # The device may not hold all arms at once.
            self.record_crash(f"{type(error).__name__}: {error}")
        else:
            record = LatencyRecord(digest=self.digest, device=describe_devices(), milliseconds=milliseconds)
            filesystem.write_json(filesystem.resolve_path(self.study_directory) / LATENCY_FILE, record, indent=None)

    def record_crash(self, message: str) -> None:
        log.warning("The arms could not be timed together, so each run's own time is shown. %s", message)

    def log_outcome(self) -> None:
        """The comparison shows the times."""


def plan_latency_job(study: Study, trials: Sequence[Trial]) -> LatencyJob | None:
    """Returns None if `study` has current measurements, or no two arms with a finished run among `trials`."""
    runs, by_directory = select_timed_runs(study.arms), {trial.directory: trial for trial in trials}
    if all(len(by_arm) < 2 for by_arm in runs.values()) or read_latencies(study.path, study.arms):
        return None
    timed_trials = {
        data: {arm: by_directory[str(run.directory.path)] for arm, run in by_arm.items()}
        for data, by_arm in runs.items()
    }
    return LatencyJob(str(study.path), compute_runs_digest(runs), timed_trials)


def _time_arms(trials: Mapping[str, Trial], open_dataset: Callable[[str], Dataset]) -> dict[str, list[float]]:
    """Returns each arm's milliseconds for one evaluation image in each round."""
    workloads, image_counts = {}, {}
    for arm, trial in trials.items():
        plan = trial.build_plan(open_dataset)
        _, weights = checkpoints.restore_ema(RunDirectory(trial.directory), plan.step_spec.model.network.shapes)
        devices = Devices(plan.pipeline.micro_batch_size)
        detector = plan.build_detector(devices.replicate(weights), devices)
        workloads[arm], image_counts[arm] = detector.prepare_timed_batch(plan.data.eval.samples)
    seconds = time_in_alternation(workloads)
    return {arm: [1000 * time / image_counts[arm] for time in times] for arm, times in seconds.items()}
