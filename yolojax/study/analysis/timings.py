"""Each arm's inference and training times with their intervals, from a study's latency.json and its summaries."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
from etils import epath
from jaxtyping import Float

from yolojax.store import schemas
from yolojax.study.analysis.schemas import Interval, Timings
from yolojax.study.analysis.statistics import compute_student_interval
from yolojax.study.results import ArmResult, RunResult

LATENCY_FILE = "latency.json"

Latencies = dict[str, dict[str, list[float]]]
"""By data set and then by arm, the milliseconds for one image in each round of alternating measurements."""


class LatencyRecord(TypedDict):  # The schema of LATENCY_FILE.
    digest: str  # Of the runs that were timed.
    device: str
    milliseconds: Latencies


def select_timed_runs(arms: Sequence[ArmResult]) -> dict[str, dict[str, RunResult]]:
    """Returns the first finished run by data set and then by arm. An arm without a finished run is omitted."""
    return {
        data: {
            arm.name: runs[0]
            for arm in arms
            if (runs := [run for run in arm.select_data_set(data).runs if run.summary])
        }
        for data in arms[0].data_sets
    }


def compute_runs_digest(runs: Mapping[str, Mapping[str, RunResult]]) -> str:
    """Returns a digest of the weights and the scoring settings of `runs`."""
    identities = [
        [data, arm, run.summary["weights_sha256"], run.summary["scoring"]]
        for data, by_arm in runs.items()
        for arm, run in by_arm.items()
        if run.summary
    ]
    return hashlib.sha256(json.dumps(sorted(identities), sort_keys=True).encode()).hexdigest()[:16]


def read_latencies(study_directory: epath.Path, arms: Sequence[ArmResult]) -> Latencies | None:
    """Returns the measurements stored in `study_directory`, or None unless they are of the current runs of `arms`."""
    if not (path := study_directory / LATENCY_FILE).exists():
        return None
    record = schemas.read_validated(path, LatencyRecord)
    return record["milliseconds"] if record["digest"] == compute_runs_digest(select_timed_runs(arms)) else None


def compute_timings(arm: ArmResult, baseline: str | None, latencies: Latencies | None) -> Timings:
    """Returns the intervals of the times of `arm`, and of its inference time relative to `baseline`.

    Without `latencies` there is no ratio, since separately timed runs also differ in the machine's load.
    """
    by_round = _read_round_times(latencies or {}, arm.data_sets, arm.name)
    baseline_by_round = _read_round_times(latencies or {}, arm.data_sets, baseline)
    has_ratio = arm.name != baseline and len(by_round) and len(baseline_by_round)
    step_ms = _compute_interval(_read_seed_times(arm, "step_ms"))
    if step_ms and any(summary["diagnostics"].get("group_size", 1) > 1 for summary in arm.summaries):
        step_ms.update(low=None, high=None)  # Runs that trained together are not independent measurements.
    return Timings(
        inference_ms=_compute_interval(by_round if len(by_round) else _read_seed_times(arm, "inference_ms")),
        step_ms=step_ms,
        inference_ratio=_compute_interval(by_round / baseline_by_round) if has_ratio else None,
        alternated=len(by_round) > 0,
    )


def _read_round_times(latencies: Latencies, data_sets: Sequence[str], arm: str | None) -> Float[np.ndarray, "rounds"]:
    """Returns the mean time of `arm` over `data_sets`, for each round that all of them have."""
    by_set = [latencies.get(data, {}).get(arm or "", []) for data in data_sets]
    return np.array([np.mean(times) for times in zip(*by_set, strict=False)])


def _read_seed_times(arm: ArmResult, key: str) -> Float[np.ndarray, "seeds"]:
    by_seed = [[summary["diagnostics"].get(key) for summary in summaries] for summaries in arm.finished.values()]
    return np.array([times for times in by_seed if all(times)]).reshape(-1, len(arm.blocks)).mean(1)


def _compute_interval(times: Float[np.ndarray, "n"]) -> Interval | None:
    """Returns Student's interval on the logarithms of `times`, since timing noise is multiplicative."""
    if not len(times):
        return None
    interval = compute_student_interval(np.log(times))
    low, high = (None if bound is None else float(np.exp(bound)) for bound in (interval["low"], interval["high"]))
    return Interval(mean=float(np.exp(interval["mean"])), low=low, high=high)
