"""Finding and running the Python files that define configs, experiments and users' components."""

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from yolojax.errors import InputError, make_unknown_name_error

PACKAGE = Path(__file__).parents[1]
# A wheel holds configs/ and experiments/ inside the package; a checkout has them beside it.
SHIPPED = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parent
CONFIGS, EXPERIMENTS = "configs/*.py", "experiments/*/sweep.py"


def find_file(description: str, name_or_path: str | os.PathLike[str], pattern: str) -> Path:
    """Returns `name_or_path` if it ends in .py, and otherwise the shipped file whose name fills the * of `pattern`."""
    name = str(name_or_path)
    if name.endswith(".py"):
        return Path(name).expanduser()
    if name not in (shipped := list_shipped_files(pattern)):
        raise make_unknown_name_error(description, name, shipped)
    return shipped[name]


def list_shipped_files(pattern: str) -> dict[str, Path]:
    return {Path(path.relative_to(SHIPPED).parts[1]).stem: path for path in sorted(SHIPPED.glob(pattern))}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', error)}).") from None


def create_module(source: str, filename: str, **attributes: object) -> ModuleType:
    """Runs `source` as a new module, whose globals start with `attributes`."""
    module = ModuleType(f"<{filename}>")
    vars(module).update(attributes, __file__=filename)
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    with wrap_user_errors(filename, filename):
        exec(compile(source, filename, "exec"), module.__dict__)
    return module


_create_cached_module = cache(create_module)


def call_function[T](path: Path, function: str, returns: type[T]) -> T:
    module = _create_cached_module(read_text(path), str(path))
    if not hasattr(module, function):
        raise InputError(f"{path}: does not define {function}().")
    with wrap_user_errors(str(path), str(path)):
        result = getattr(module, function)()
    if not isinstance(result, returns):
        raise InputError(f"{path}: {function}() must return a {returns.__name__}.")
    return result


@contextmanager
def wrap_user_errors(subject: str, *filenames: str) -> Generator[None]:
    """Converts an exception to an InputError that names its last line in `filenames`, or `subject` if it has none."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in filenames]
        location = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else subject
        reason = " ".join(str(error).split("\n\n")[0].split())
        raise InputError(f"{location}: {type(error).__name__}: {reason}") from error
