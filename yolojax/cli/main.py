"""The entry point: exit status 0 for success, 2 for a mistake in the input, 1 for a failure."""

import gc
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from yolojax.cli.arguments import parse
from yolojax.errors import InputError, TrainingError
from yolojax.inference.partial_results import PartialResultsError
from yolojax.progress import report_progress


def main(words: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        gc.set_threshold(100_000)  # Importing and tracing make millions of objects, and little garbage.
        from yolojax.cli import commands, display  # After parsing, so that --help is quick.

        _route_messages(display.Messages())
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwinds, as Ctrl-C does.

        try:
            with _stdout_kept_for_the_result(), report_progress(f"Running `{arguments.command}`", is_announced=True):
                result, show = commands.COMMANDS[arguments.command](arguments)
        except PartialResultsError as error:
            _print_result(error.results, display.detections, as_json=arguments.json)
            raise
        except KeyboardInterrupt, SystemExit:
            if arguments.command in ("train", "sweep"):
                print("yolojax: stopped. Run the same command again to resume.", file=sys.stderr)
            raise
        _print_result(result, show, as_json=arguments.json)
    except (InputError, TrainingError, OSError) as error:
        print(f"yolojax: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return int(arguments.command == "check" and not result["passed"])


def _print_result(result: Any, show: Callable[[Any], None], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        show(result)


@contextmanager
def _stdout_kept_for_the_result() -> Generator[None]:
    """Users' code may print, and so does Gloo, from C++. Neither may spoil the JSON."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _route_messages(handler: logging.Handler) -> None:
    logger = logging.getLogger("yolojax")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)

    # Orbax raises a failed read or write, which we report in one line. It also logs a traceback for
    # each of its threads and tasks, and prints one for each transfer that it abandons.
    def unless_abandoned(unraisable: Any) -> None:
        if isinstance(stop := unraisable.exc_value, SystemExit | KeyboardInterrupt):
            _signal_again(stop)
        elif str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_has_no_traceback)
    sys.unraisablehook = unless_abandoned


def _signal_again(stop: SystemExit | KeyboardInterrupt) -> None:
    """A signal that arrives during a garbage collection is handled in JAX's callback, where Python drops the exit."""
    number = signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGTERM
    threading.Timer(0.01, signal.pthread_kill, (threading.main_thread().ident, number)).start()


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
