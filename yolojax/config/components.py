"""Parses and builds components from specs such as `ltrb`, `dfl(bins=32)` or a user's `idea.py:Tanh(radius=1.5)`."""

import ast
import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from yolojax.config import python_files
from yolojax.config.code_digest import compute_code_digest
from yolojax.config.keys import COMPONENT_KEYS, RequestedConfig
from yolojax.config.source_importer import execute_source
from yolojax.errors import InputError, make_unknown_name_error
from yolojax.store.sources import Source

SPEC_PATTERN = re.compile(r"(?:(?P<file>.+?\.py):)?(?P<name>\w+)(?P<call>\(.*\))?", re.DOTALL)
NETWORK_ARGUMENTS = ("place", "dtype", "rngs")  # The network passes these to its components.

Code = Mapping[str, Source]
"""The sources of users' components, by the config key that names each."""


class Constructor(partial[Any]):
    """A component's class with its arguments."""

    code_digest: str = ""  # Empty for a built-in component.


@dataclass(frozen=True)
class Component:
    key: str  # The config key that names it.
    file: str | None
    name: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    @staticmethod
    def parse(key: str, text: str) -> Component:
        """Parses the spec `text` of the config key `key`. It runs no code, so the arguments must be literals."""
        match = SPEC_PATTERN.fullmatch(text.strip())
        try:
            call = ast.parse(f"f{match['call'] or '()'}", mode="eval").body if match else None
            if not match or not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise ValueError
            arguments = tuple(_freeze(ast.literal_eval(argument)) for argument in call.args)
            keywords = tuple((str(keyword.arg), _freeze(ast.literal_eval(keyword.value))) for keyword in call.keywords)
            hash((arguments, keywords))
        except ValueError, SyntaxError, TypeError:
            raise InputError(
                f"{key} is {text!r}, but must be name, name(option=1) or file.py:Class(option=1),"
                " with numbers, strings, booleans and tuples as arguments."
            ) from None
        return Component(key, match["file"], match["name"], arguments, keywords)

    def __str__(self) -> str:
        arguments = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.keywords)]
        return (f"{self.file}:" if self.file else "") + self.name + (f"({', '.join(arguments)})" if arguments else "")

    def canonicalize(self, class_: type) -> Component:
        """Returns the form that a run records: all arguments of `class_` as keywords, and the file's base name."""
        parameters = _list_user_parameters(class_)
        try:
            bound = inspect.Signature(parameters).bind(*self.arguments, **dict(self.keywords))
        except TypeError as error:
            names = ", ".join(parameter.name for parameter in parameters) or "no arguments"
            raise InputError(f"{self.key} is {str(self)!r}: {error}. It takes {names}.") from None
        bound.apply_defaults()
        for parameter in parameters:  # 1 and 1.0 are one value.
            if isinstance(parameter.default, float) and isinstance(bound.arguments[parameter.name], int):
                bound.arguments[parameter.name] = float(bound.arguments[parameter.name])
        keywords = tuple((name, _freeze(value)) for name, value in bound.arguments.items() if _is_literal(value))
        return replace(self, file=self.file and Path(self.file).name, arguments=(), keywords=keywords)


@dataclass(frozen=True, eq=False)
class ComponentRegistry:
    """The classes that the config key `key` can name: those in `built_in`, and users' subclasses of `base`.

    Equal specs give the same object, so the seeds of a sweep share their compiled steps.
    """

    key: str
    base: type
    built_in: Mapping[str, type] = field(default_factory=dict)

    def build(self, config: RequestedConfig, code: Code) -> Any:
        """Returns the component that `config` names, or None for an optional key that is not set."""
        if config[self.key] is None:
            return None
        with self.wrap_errors(config):
            return _instantiate_once(self.get_constructor(config, code))

    def get_constructor(self, config: RequestedConfig, code: Code) -> Constructor:
        return _make_constructor(self, config[self.key], code.get(self.key))

    def canonicalize_spec(self, text: str, source: Source | None = None) -> str:
        """Returns `text` with all its arguments, so that a stored run keeps its meaning if a default changes."""
        component = Component.parse(self.key, text)
        return str(component.canonicalize(self.find_class(component, source)))

    def format_signature(self, name: str) -> str:
        """Returns the built-in component `name` with its parameters and their defaults."""
        parameters = [entry.replace(annotation=entry.empty) for entry in _list_user_parameters(self.built_in[name])]
        return name + (f"({', '.join(map(str, parameters))})" if parameters else "")

    def wrap_errors(self, config: RequestedConfig) -> AbstractContextManager[None]:
        """Returns a context manager that reports an exception as an input error in this component or its arguments."""
        return python_files.wrap_user_errors(f"{self.key} {config[self.key]:.100}", *find_user_files(config).values())

    def find_class(self, component: Component, source: Source | None) -> type:
        """`source` is that of the component's file, if it has one."""
        name, base = component.name, f"{self.base.__module__}.{self.base.__name__}"
        if component.file is None or source is None:
            if not self.built_in:
                raise InputError(f"{self.key} is {name!r}, but must be file.py:Name, of a class that extends {base}.")
            if name not in self.built_in:
                raise make_unknown_name_error(self.key, name, self.built_in)
            return self.built_in[name]
        class_ = getattr(execute_source(source, component.file).module, name, None)
        if not isinstance(class_, type) or not issubclass(class_, self.base):
            raise InputError(f"{component.file}: has no class {name} that extends {base}.")
        return class_


def find_user_files(settings: RequestedConfig | Mapping[str, Any]) -> dict[str, str]:
    """Returns the component files that `settings` names, by config key."""
    matches = {key: SPEC_PATTERN.fullmatch((settings[key] or "").strip()) for key in COMPONENT_KEYS}
    return {key: match["file"] for key, match in matches.items() if match and match["file"]}


def names_user_file(spec: str) -> bool:
    return bool((match := SPEC_PATTERN.fullmatch(spec.strip())) and match["file"])


@cache
def _make_constructor(registry: ComponentRegistry, text: str, source: Source | None) -> Constructor:
    """Binds the canonical arguments, so that resuming from a run's record builds an equal component."""
    component = Component.parse(registry.key, text)
    class_ = registry.find_class(component, source)
    constructor = Constructor(class_, **dict(component.canonicalize(class_).keywords))
    if source:
        constructor.code_digest = compute_code_digest(source, component.name)
    return constructor


@cache
def _instantiate_once(constructor: partial[Any]) -> Any:
    instance = constructor()
    hash(instance)  # It is a static argument of a jitted program.
    return instance


def _list_user_parameters(class_: type) -> list[inspect.Parameter]:
    signature = inspect.signature(class_.__init__, annotation_format=Format.STRING)  # Annotations need not resolve.
    parameters = (entry for entry in list(signature.parameters.values())[1:] if entry.name not in NETWORK_ARGUMENTS)
    return [entry for entry in parameters if entry.kind not in (entry.VAR_POSITIONAL, entry.VAR_KEYWORD)]


def _freeze(value: Any) -> Any:
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


def _is_literal(value: Any) -> bool:
    """Whether `value` can be written in a spec. Other defaults, such as functions, are recorded only as source."""
    try:
        return bool(hash(_freeze(ast.literal_eval(repr(value)))) == hash(_freeze(value)))
    except ValueError, SyntaxError, TypeError:
        return False
