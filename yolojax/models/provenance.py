"""Describes the software and hardware of a run, to reproduce it and to detect that two runs differ in them."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata

from yolojax.config.python_files import PACKAGE
from yolojax.runtime.devices import describe_devices
from yolojax.store.schemas import Environment

LIBRARIES = ("yolojax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "opencv-python-headless")


def describe_environment() -> Environment:
    return {
        "commit": _read_commit(),
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
        "device": describe_devices(),
    }


@cache
def _read_commit() -> str | None:
    """Returns the commit of this checkout, or of the git URL that yolojax was installed from."""
    if (PACKAGE.parent / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        try:
            return subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True).stdout.strip() or None
        except OSError:  # A container may hold the checkout and no git.
            return None
    origin = json.loads(metadata.distribution("yolojax").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "")[:12] or None
