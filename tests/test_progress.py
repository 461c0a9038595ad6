"""The messages of long phases."""

import logging
import queue
import threading
from logging.handlers import QueueHandler

import pytest

from yolojax import progress


@pytest.fixture
def read_message(monkeypatch):
    """Returns a function that waits for the next message."""
    records = queue.Queue()
    monkeypatch.setattr(progress, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(progress, "log", logging.Logger("progress"))
    progress.log.addHandler(QueueHandler(records))
    return lambda: records.get(timeout=60).getMessage()


def test_each_long_phase_is_reported_once_with_its_count(read_message, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_REPORT_SECONDS", 0)
    with progress.report_progress("Outer"):
        assert read_message().startswith("Outer (")
        with progress.report_progress("Inner", 1200):
            assert read_message().startswith("Inner: 0 of 1,200 (")
        with progress.report_progress("Last"):
            assert read_message().startswith("Last (")


def test_announced_phase_is_reported_periodically_with_its_progress(read_message, monkeypatch):
    monkeypatch.setattr(progress, "REPORT_SECONDS", 0)
    with progress.report_progress("Outer", is_announced=True):
        for index in progress.track_progress(range(3), "Items", 3):
            while not read_message().startswith(f"Items: {index} of 3"):
                pass
        assert [phase.description for phase in progress._phases] == ["Outer"]


def test_failed_phase_ends_its_thread():
    threads = set(threading.enumerate())
    with pytest.raises(KeyError), progress.report_progress("Failing"):
        (thread,) = set(threading.enumerate()) - threads
        raise KeyError
    thread.join(60)
    assert not thread.is_alive()
    assert not progress._phases
