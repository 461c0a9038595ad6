"""The source code of users' components, in memory and as runs and studies store it."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple, TypedDict


class LocalModule(NamedTuple):
    """A user's own module, which a component's file imports directly or through other modules."""

    name: str
    path: str  # Its `__file__`, by which it finds its data files.
    text: str

    @property
    def package(self) -> str:
        """The package at which its relative imports start."""
        return self.name if PurePath(self.path).name == "__init__.py" else self.name.rpartition(".")[0]


class Source(NamedTuple):
    """The text of a component's file, with its local modules in the order of their names."""

    text: str
    modules: tuple[LocalModule, ...] | None  # None where they were not recorded, as up to format 4.


class ModuleRecord(TypedDict):
    """The fields of a `LocalModule`."""

    name: str
    path: str
    text: str


ModuleRecords = dict[str, list[ModuleRecord]]
"""Local modules, by the config key of the component that imports them."""


def deserialize_code(texts: Mapping[str, str], modules: ModuleRecords) -> dict[str, Source]:
    """Combines the stored fields `code` and `modules`."""
    return {
        key: Source(text, tuple(LocalModule(**fields) for fields in modules[key]) if key in modules else None)
        for key, text in texts.items()
    }


def serialize_texts(code: Mapping[str, Source]) -> dict[str, str]:
    return {key: source.text for key, source in code.items()}


def serialize_modules(code: Mapping[str, Source]) -> ModuleRecords:
    return {
        key: [ModuleRecord(name=name, path=path, text=text) for name, path, text in source.modules]
        for key, source in code.items()
        if source.modules is not None
    }
