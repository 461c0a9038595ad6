"""How a config class declares its keys, and how it is built from dotted settings."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import asdict, field, fields, is_dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, Self, Union, get_args, get_origin, get_type_hints

from yolojax.config.validators import Rule, convert_value
from yolojax.errors import InputError, make_unknown_name_error

Settings = dict[str, Any]
"""Config values by dotted key."""

LENGTH_KEYS = ("train.steps", "train.epochs")


class KeyScope(enum.Enum):
    TRAINING = enum.auto()  # Part of a run's identity.
    INFERENCE = enum.auto()  # Changing it scores the same weights again.
    NOTHING = enum.auto()


class ModelTraits(NamedTuple):
    """The properties of the built model and of the data that decide which keys are read."""

    has_box_outputs: bool
    has_own_loss: bool
    classes_per_cell: bool
    has_deep_pixels: bool
    inherits_neck: bool


Condition = Callable[[Any, ModelTraits], Any]
"""A predicate of a config and of the traits of its model."""


class Key(NamedTuple):
    default: Any
    help: str
    scope: KeyScope = KeyScope.TRAINING
    read_if: Condition = lambda *_: True  # A sweep refuses arms that differ only in a key that nothing reads.
    see: str = ""  # A page of the manual.
    rule: Rule | None = None
    types: tuple[Any, ...] = ()  # The members of its field's annotation.


def declare(default: Any, *arguments: Any, **options: Any) -> Any:
    """Returns the dataclass field of a key. The arguments are those of `Key`."""
    return field(default=default, metadata={"key": Key(default, *arguments, **options)})


@cache
def list_keys(config_class: Any) -> dict[str, Key]:
    """Returns the keys of the dataclass `config_class` and of its sections, by dotted name."""
    keys, annotations = {}, _get_annotations(config_class)
    for entry in fields(config_class):
        if is_dataclass(annotation := annotations[entry.name]):
            keys |= {f"{entry.name}.{name}": key for name, key in list_keys(annotation).items()}
        else:  # A subclass narrows a key's type without declaring the key again.
            key = entry.metadata.get("key") or list_keys(config_class.__base__)[entry.name]
            types = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
            keys[entry.name] = key._replace(types=types)
    return keys


def flatten_config(config: Any) -> Settings:
    """Returns the values of a nested mapping or `ConfigDict` by dotted key."""
    settings = {}
    for name, value in config.items():
        if hasattr(value, "items"):
            settings |= {f"{name}.{inner}": item for inner, item in flatten_config(value).items()}
        else:
            settings[name] = value
    return settings


def apply_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Returns `settings` updated with `overrides`, in which either of `LENGTH_KEYS` clears the other."""
    has_length = any(overrides.get(key) is not None for key in LENGTH_KEYS)
    cleared = {key: None for key in LENGTH_KEYS if has_length and key in settings}
    return {**settings, **cleared, **overrides}


class Config:
    """The base of the frozen dataclasses that hold all keys. `config["train.steps"]` is `config.train.steps`."""

    @classmethod
    def validate_setting(cls, name: str, value: Any) -> Any:
        keys = list_keys(cls)
        if name not in keys:
            raise make_unknown_name_error("config key", name, [key for key in keys if key.endswith(f".{name}")] or keys)
        try:
            return convert_value(value, keys[name].types, keys[name].rule)
        except ValueError as expected:
            raise InputError(f"{name} is {value!r}, but must be {expected}.") from None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Validates `settings`. The keys that it lacks take their defaults."""
        defaults = {name: key.default for name, key in list_keys(cls).items()}
        return _build(
            cls, {name: cls.validate_setting(name, value) for name, value in {**defaults, **settings}.items()}
        )

    def __getitem__(self, name: str) -> Any:
        return attrgetter(name)(self)

    def to_settings(self) -> Settings:
        return {name: self[name] for name in list_keys(type(self))}

    def to_dict(self: Any) -> Settings:
        """Returns the values nested by section, as a run stores them."""
        return asdict(self)

    def override(self, overrides: Mapping[str, Any]) -> Self:
        validated = {name: self.validate_setting(name, value) for name, value in overrides.items()}
        return _build(type(self), apply_overrides(self.to_settings(), validated))


def _build(config_class: Any, settings: Settings, prefix: str = "") -> Any:
    arguments = {
        name: _build(annotation, settings, f"{name}.") if is_dataclass(annotation) else settings[prefix + name]
        for name, annotation in _get_annotations(config_class).items()
    }
    return config_class(**arguments)


@cache
def _get_annotations(config_class: Any) -> dict[str, Any]:
    return get_type_hints(config_class, include_extras=True)
