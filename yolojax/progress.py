"""Logs what a long phase is doing, from a thread of its own, so that no wait is silent."""

import logging
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

FIRST_REPORT_SECONDS, REPORT_SECONDS, POLL_SECONDS = 2.0, 8.0, 0.25
TRAINING_PHASE = "Training"


@dataclass(eq=False)
class Phase:
    description: str
    total: int | None
    is_announced: bool
    all_ended: threading.Event  # Shared by all phases that overlap.
    completed: int = 0
    start_time: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        count = f": {self.completed:,} of {self.total:,}" if self.total else ""
        return f"{self.description}{count} ({time.monotonic() - self.start_time:.0f} s)"


_phases: list[Phase] = []  # The innermost is last.
_phases_lock = threading.RLock()


@contextmanager
def report_progress(description: str, total: int | None = None, *, is_announced: bool = False) -> Generator[Phase]:
    """Logs the innermost phase once it has taken `FIRST_REPORT_SECONDS`, and then every `REPORT_SECONDS`.

    A phase that `is_announced` has no first report. The caller counts `completed` up to `total`.
    """
    with _phases_lock:
        phase = Phase(description, total, is_announced, _phases[0].all_ended if _phases else threading.Event())
        if not _phases:
            threading.Thread(target=_log_phases, args=[phase.all_ended], daemon=True).start()
        _phases.append(phase)
    try:
        yield phase
    finally:
        with _phases_lock:
            _phases.remove(phase)
            if not _phases:  # A phase of another thread may outlast the first one.
                phase.all_ended.set()


def track_progress[Item](items: Iterable[Item], description: str, total: int) -> Generator[Item]:
    with report_progress(description, total) as phase:
        for item in items:
            yield item
            phase.completed += 1


def _log_phases(has_ended: threading.Event) -> None:
    report_time = time.monotonic()
    while not has_ended.wait(POLL_SECONDS):
        for phase in _phases[-1:]:
            now = time.monotonic()
            is_new = not phase.is_announced and now - phase.start_time >= FIRST_REPORT_SECONDS
            if is_new or now - report_time >= REPORT_SECONDS:
                log.info("%s", phase, extra={"description": phase.description})
                phase.is_announced, report_time = True, now
