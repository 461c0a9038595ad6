"""Converts a key's Python value, JSON value or command-line text to its declared type, with msgspec's constraints."""

import ast
import math
import numbers
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

KEYWORDS = {"none": None, "null": None, "true": True, "false": False}


class Rule(NamedTuple):
    """A constraint that msgspec cannot express. `accepts` gets the value's items, or a list of the one value."""

    description: str
    accepts: Callable[[list[Any]], Any] = lambda _: True


def parse_literal(value: Any) -> Any:
    """Returns the Python literal that the text `value` spells. Any other `value` is returned unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return KEYWORDS[value.lower()] if value.lower() in KEYWORDS else ast.literal_eval(value.strip())
    except ValueError, SyntaxError, TypeError:
        return value


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def convert_value(value: Any, types: Sequence[Any], rule: Rule | None = None) -> Any:
    """Converts `value` to the first of `types` that it fits, or raises ValueError with what was expected.

    One number stands for a tuple of one or for a pair, and text with commas stands for a tuple of names.
    """
    literal = parse_literal(value := _convert_to_builtin(value))
    if literal is None and NoneType in types:
        return None
    items = list(literal) if isinstance(literal, tuple | list) else [literal]
    candidates = [literal, value, items, 2 * items]
    if isinstance(literal, str):
        candidates = [value, items := [parse_literal(name.strip()) for name in literal.strip("()").split(",")]]
    for candidate in candidates:
        for annotation in types:
            with suppress(msgspec.ValidationError, re.PatternError):
                result = msgspec.convert(candidate, annotation, strict=False)
                if not rule or rule.accepts([result] if isinstance(result, str) else items):
                    return result
    descriptions = (_describe_type(inspect.type_info(member)) for member in types if member is not NoneType)
    raise ValueError(rule.description if rule else ", or ".join(descriptions))


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_convert_to_builtin, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _describe_type(info: inspect.Type) -> str:
    match info:
        case inspect.IntType(ge=minimum, le=maximum):
            return f"a whole number from {minimum} to {maximum:,}"
        case inspect.FloatType(gt=0):
            return "a number above 0"
        case inspect.FloatType(ge=minimum, le=float(maximum) | int(maximum)):
            return f"a number from {minimum} to {maximum}" if maximum < 1e300 else f"a number of {minimum} or more"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType(values=choices):
            return "one of " * (len(choices) > 1) + ", ".join(map(str, choices))
        case inspect.TupleType(item_types=item_types):
            return f"{_describe_type(item_types[0])}, or two such numbers"
        case inspect.VarTupleType(item_type=item_type, max_length=max_length):
            return f"{f'1 to {max_length}' if max_length else 'one or more'} values, each {_describe_type(item_type)}"
    return "some text"
