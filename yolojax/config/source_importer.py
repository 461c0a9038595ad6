"""Running a component's `Source`, so that it imports the recorded text of its local modules and not their files.

Each source has a private package in `sys.modules`. Two versions of a module can then be in one process, and neither
`sys.modules` nor a bytecode cache can supply an outdated one.
"""

import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from yolojax.config import python_files
from yolojax.store.sources import LocalModule, Source

_package_indices = itertools.count()


class Execution(NamedTuple):
    module: ModuleType
    imports: tuple[str, ...]  # The absolute names of the modules that it imported while it ran.
    search_path: tuple[str, ...]  # The entries that `sys.path` had while it ran.


@cache
def execute_source(source: Source, filename: str) -> Execution:
    """Runs `source` as the file `filename`, once in each process."""
    importer = _SourceImporter(source.modules or ())
    module = python_files.create_module(
        source.text, filename, __builtins__=importer.builtins, __package__=importer.package
    )
    return Execution(module, tuple(importer.imports), tuple(dict.fromkeys([*sys.path, *importer.search_path])))


class _SourceImporter:
    """The finder of one private package, and the `__import__` that redirects the names of `modules` into it."""

    def __init__(self, modules: Sequence[LocalModule]) -> None:
        self.package = f"_yolojax_source_{next(_package_indices)}"
        self.builtins = vars(builtins) | {"__import__": self._import}
        self.imports: set[str] = set()
        self.search_path: dict[str, None] = {}
        self._modules = {module.name: module for module in modules}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(import_module=self._import_module, __getattr__=importlib.__getattribute__)
        sys.modules[self.package] = importlib.util.module_from_spec(ModuleSpec(self.package, None, is_package=True))
        if modules:
            sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self.package:
            return None
        self.imports.add(name)
        if not (module := self._modules.get(name)):
            return None
        loader = _TextLoader(fullname, module, self.builtins)
        return importlib.util.spec_from_file_location(fullname, module.path, loader=loader)

    def _redirect(self, name: str) -> str:
        self.imports.add(name)
        self.search_path |= dict.fromkeys(sys.path)
        return f"{self.package}.{name}" if name.partition(".")[0] in self._modules else name

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        redirected = name if level else self._redirect(name)
        module = builtins.__import__(redirected, globals, locals, fromlist, level)
        if redirected != name and not fromlist:  # `import a.b` binds `a`.
            return sys.modules[f"{self.package}.{name.partition('.')[0]}"]
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._redirect(importlib.util.resolve_name(name, package)))


class _TextLoader(SourceFileLoader):
    def __init__(self, fullname: str, module: LocalModule, module_builtins: dict[str, Any]) -> None:
        super().__init__(fullname, module.path)
        self._text, self._builtins = module.text, module_builtins

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
