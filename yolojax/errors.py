"""The failures that get a plain message instead of a traceback."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


class InputError(ValueError):
    """A mistake in what the user gave. The message names the file or key."""


class TrainingError(RuntimeError):
    """Training stopped for a cause outside the input, such as a full disk."""


class DivergedError(TrainingError):
    """The loss or its gradient stopped being finite."""

    def __init__(self, step: int) -> None:
        super().__init__(f"Training diverged: the loss was not finite at step {step}. Try a lower train.learning_rate.")
        self.step = step


@dataclass(frozen=True, slots=True)
class Problem:
    """Why an image cannot be used as it is."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the likeliest correction."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")
