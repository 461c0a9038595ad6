"""Timing a piece of work. The benchmarks' peers import this too, so it needs only NumPy."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

WARM_UP, FEWEST_REPEATS = 3, 10
MIN_ROUNDS, MAX_ROUNDS, SECONDS_PER_WORKLOAD = 6, 30, 1.0


class Timed(NamedTuple):
    answer: Any
    seconds: list[float]

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    def shown(self, divided_by: int = 1) -> str:
        low, median, high = 1000 * np.percentile(self.seconds, (25, 50, 75)) / divided_by
        return f"{median:.2f} ms ({low:.2f} to {high:.2f})"


def timed(work: Callable[[], Any], for_seconds: float = 3.0) -> Timed:
    """The first call's answer, and the times of those after the warm-up. `work` must wait for its device."""
    answer = work()
    seconds: list[float] = []
    while len(seconds) < WARM_UP + FEWEST_REPEATS or sum(seconds[WARM_UP:]) < for_seconds:
        seconds.append(seconds_of(work))
    return Timed(answer, seconds[WARM_UP:])


def seconds_of(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_in_alternation[Key](
    workloads: Mapping[Key, Callable[[], Any]], measure: Callable[[Callable[[], Any]], float] = seconds_of
) -> dict[Key, list[float]]:
    """Each workload's seconds in each round, after one warm-up call.

    A round runs all `workloads` in a new random order, so a change in the machine's load affects all of them alike.
    """
    keys, rng = list(workloads), np.random.default_rng(0)
    for work in workloads.values():
        work()
    seconds: dict[Key, list[float]] = {key: [] for key in keys}
    for round_index in range(MAX_ROUNDS):
        if round_index >= MIN_ROUNDS and sum(map(sum, seconds.values())) > SECONDS_PER_WORKLOAD * len(keys):
            break
        for index in rng.permutation(len(keys)):
            seconds[keys[index]].append(measure(workloads[keys[index]]))
    return seconds
