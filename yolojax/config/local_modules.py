"""Finding the local modules that a file imports: all but the standard library, installed libraries and yolojax."""

import importlib.util
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from yolojax.config.source_importer import execute_source
from yolojax.config.syntax import list_imports, list_with_parents, parse_statements
from yolojax.errors import InputError
from yolojax.store.sources import LocalModule, Source

# A component must share these with yolojax, even where they are editable installs or checkouts.
SHARED_MODULES = frozenset(
    {"__main__", "yolojax", "jax", "jaxlib", "flax", "optax", "orbax", "numpy", "jaxtyping", "ml_collections"}
    | set(sys.builtin_module_names)
)


def collect_source(text: str, filename: str, directory: Path | None) -> Source:
    """Returns `text`, which is the file `filename`, with the current text of each local module that it imports.

    Modules are searched for in `directory`, and then on `sys.path`. The file is run, since it may extend `sys.path`
    or compute the name of a module.
    """
    PathFinder.invalidate_caches()
    imports, search_path, tried = set[str](), list(sys.path), set[Source]()
    failure: InputError | None = None
    while (source := Source(text, _collect_modules(text, imports, directory, search_path))) not in tried:
        tried.add(source)
        try:
            execution = execute_source(source, filename)
        except InputError as error:
            if not isinstance(cause := error.__cause__, ModuleNotFoundError) or not cause.name:
                raise
            failure = error  # `directory` may hold a module whose name was computed.
            imports.add(cause.name)
        else:
            failure, search_path = None, [*execution.search_path, *sys.path]
            imports.update(execution.imports)
    if failure:
        raise failure
    return source


def _collect_modules(
    text: str, dynamic_imports: Iterable[str], directory: Path | None, search_path: Sequence[str]
) -> tuple[LocalModule, ...]:
    pending = deque(_list_module_imports(text, ""))
    pending += [name for imported in dynamic_imports for name in list_with_parents(imported)]
    specs: dict[str, ModuleSpec | None] = {}
    modules = []
    while pending:
        if (name := pending.popleft()) in specs:
            continue
        parent, _, child = name.rpartition(".")
        if parent:
            locations = getattr(specs[parent], "submodule_search_locations", None)
            spec = PathFinder.find_spec(child, list(locations)) if locations else None
        else:
            spec = _find_local_spec(name, directory, search_path)
        module = _read_module(name, spec) if spec else None
        specs[name] = spec if module else None
        if module:
            modules.append(module)
            pending += _list_module_imports(module.text, module.package)
    return tuple(sorted(modules))


def _list_module_imports(text: str, package: str) -> list[str]:
    return [name for statement in parse_statements(text) for name in list_imports(statement, package)]


def _find_local_spec(name: str, directory: Path | None, search_path: Sequence[str]) -> ModuleSpec | None:
    """Returns None unless the top-level module `name` is local. A file in `directory` never shadows a library."""
    if name in SHARED_MODULES or not name.isidentifier():
        return None
    spec = PathFinder.find_spec(name, search_path)
    if not spec and getattr(sys.modules.get(name), "__spec__", True):
        spec = importlib.util.find_spec(name)  # An editable install may have a finder of its own.
    if spec and any(_is_installed(Path(location)) for location in _list_locations(spec)):
        return None
    sibling = PathFinder.find_spec(name, [str(directory)]) if directory else None
    is_shadowed = spec and spec.origin and not (sibling and sibling.origin)  # A bare directory comes last.
    return spec if is_shadowed else sibling or spec


def _list_locations(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _is_installed(location: Path) -> bool:
    """Whether the top-level module or package at `location` belongs to Python or to an installed distribution."""
    root = location.parent.resolve()
    return root in _list_library_directories() or location.name in _list_installed_names(root)


@cache
def _list_library_directories() -> set[Path]:
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return {Path(directory).resolve() for directory in directories}


@cache
def _list_installed_names(root: Path) -> set[str]:
    """Returns the files and directories that an installer put into `root`, as `pip install --target` does."""
    installed = [package for package in metadata.distributions(path=[str(root)]) if package.read_text("RECORD")]
    return {file.parts[0] for distribution in installed for file in distribution.files or ()}


def _read_module(name: str, spec: ModuleSpec) -> LocalModule | None:
    """Returns None for a module without Python source, such as a compiled extension."""
    if not spec.origin:  # A namespace package.
        locations = _list_locations(spec)
        return LocalModule(name, str(Path(locations[0], "__init__.py").absolute()), "") if locations else None
    if (path := Path(spec.origin).absolute()).suffix != ".py":
        return None
    try:
        return LocalModule(name, str(path), importlib.util.decode_source(path.read_bytes()))
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read ({error}).") from None
