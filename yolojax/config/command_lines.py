"""Shell commands that are printed as next steps, and must run as printed."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Any

from yolojax.config.components import names_user_file
from yolojax.filesystem import PathLike
from yolojax.store.run_directory import RunDirectory


def format_command(*argv: PathLike, program: str = "yolojax") -> str:
    """Returns the quoted shell command that runs the installed Python `program` with `argv`."""
    # launch.sh and `python -m yolojax` run without putting the environment's scripts on the PATH.
    launcher = [program] if shutil.which(program) else [sys.executable, "-m", program]
    return shlex.join([*launcher, *map(str, argv)])


def format_path_argument(path: PathLike) -> str:
    """Returns `path` as a positional argument. A leading hyphen would be a flag, and a quoted `~` is not expanded."""
    return os.path.join(os.curdir, path) if str(path).startswith("-") else os.path.expanduser(path)


def format_flags(values: Mapping[str, Any]) -> list[str]:
    """Returns `--name=value` for each item of `values`: `--name` for True, and nothing for None or False."""
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    ]


def get_trust_flags(run_directory: RunDirectory) -> list[str]:
    """Returns `--trust-code` if the run holds or names user code, or starts from a run that had to be trusted."""
    record = run_directory.read_record()
    has_reader = names_user_file(record["config"]["data"]["source"])
    return format_flags({"trust-code": bool(record["code"] or record["config"]["trust_code"] or has_reader)})
