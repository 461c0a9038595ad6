"""Progress messages of a running sweep."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

log = logging.getLogger(__name__)


class Progress:
    """The progress of one round. `arms` has the arm name of each trial, and `pending` that of each trial yet to run."""

    def __init__(self, goal: str, arms: Sequence[str], pending: Sequence[str], verdicts: Mapping[str, str]) -> None:
        self._goal, self._verdicts, self._start_time = goal, verdicts, time.monotonic()
        self._trial_counts, self._pending_counts, self._ended_count = Counter(arms), Counter(pending), 0
        log.info("%d of %d trials to run %s.", len(pending), len(arms), goal)

    def log_group_end(self, arms: Sequence[str]) -> None:
        """Counts a trial of each of `arms` as ended, and logs each arm's state and the estimated remaining time."""
        self._pending_counts.subtract(arms)
        self._ended_count += len(arms)
        if pending_count := self._pending_counts.total():
            states = {name: f"{n - self._pending_counts[name]} of {n}" for name, n in self._trial_counts.items()}
            line = "; ".join(f"{name}: {state}" for name, state in {**states, **self._verdicts}.items())
            seconds = (time.monotonic() - self._start_time) * pending_count / self._ended_count
            log.info("%s. About %s left %s.", line, format_duration(seconds), self._goal)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
