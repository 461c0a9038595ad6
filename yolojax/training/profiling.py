"""A callback that records JAX's trace of a few training steps."""

import logging
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
from etils import epath

from yolojax import filesystem
from yolojax.store.run_directory import MetricsRow
from yolojax.training.callbacks import Callback, TrainStartEvent

log = logging.getLogger(__name__)


class Profiler(Callback):
    """Traces from the first logged row to the second, which excludes compilation, or all of a shorter run."""

    def on_start(self, start: TrainStartEvent) -> None:
        self._directory, self._tracing = start.folder.path / "profile", ExitStack()
        remaining_steps = start.steps - start.step
        self._is_waiting = remaining_steps > start.folder.read_record()["config"]["train"]["log_every"]
        if remaining_steps and not self._is_waiting:
            self._tracing.enter_context(_trace_into(self._directory))

    def on_row(self, row: MetricsRow, state: Any) -> None:
        self._tracing.close()
        if self._is_waiting:
            self._tracing.enter_context(_trace_into(self._directory))
        self._is_waiting = False

    def on_end(self) -> None:
        self._tracing.close()


@contextmanager
def _trace_into(directory: epath.Path) -> Generator[None]:
    """Copies the trace to `directory` from a local one, which JAX needs in order to write it for Perfetto."""
    with tempfile.TemporaryDirectory() as local_directory:
        with jax.profiler.trace(local_directory, create_perfetto_trace=True):
            yield
        for name, path in filesystem.list_files(epath.Path(local_directory)).items():
            filesystem.write_bytes(directory / name, path.read_bytes())
    log.info("The trace is in %s. Open its .json.gz file at ui.perfetto.dev.", directory)
