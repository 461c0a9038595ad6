"""Defers the signals that end a process until training has saved a checkpoint."""

import signal
import threading
from types import FrameType
from typing import Any, Self

import jax

from yolojax.runtime.devices import max_over_hosts

# Slurm warns of a time limit with SIGUSR2, through submitit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class DeferredSignals:
    """Records each of `STOP_SIGNALS`, and delivers it later. A second Ctrl-C is not deferred."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._install()
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def is_stop_requested(self, can_synchronize: bool) -> bool:
        """A signal to one host stops all at the same step. Hosts communicate only if `can_synchronize`."""
        if jax.process_count() == 1:
            return bool(self.pending)
        signal_number = max_over_hosts(max(self.pending, default=0)) if can_synchronize else 0
        if signal_number:
            self.pending = [signal_number]
        return bool(signal_number)

    def deliver(self) -> None:
        """Lets the process's own handlers act. If they return, so does this."""
        self._release()
        self._install()

    def _install(self) -> None:
        if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
            self._handlers = {
                signal_number: signal.signal(signal_number, self._defer) for signal_number in STOP_SIGNALS
            }

    def _release(self) -> None:
        for signal_number, handler in self._handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)
        pending, self.pending = self.pending, []
        for signal_number in pending:
            signal.raise_signal(signal_number)

    def _defer(self, signal_number: int, _: FrameType | None) -> None:
        if signal_number == signal.SIGINT and signal_number in self.pending:
            self.pending.clear()
            raise KeyboardInterrupt
        self.pending.append(signal_number)
