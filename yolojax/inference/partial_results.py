"""The error of a `predict` call that could read only some of its input. The CLI imports it without JAX."""

from collections.abc import Mapping
from typing import Any

from yolojax.errors import InputError


class PartialResultsError(InputError):
    """`errors` has a message for each failure, and `results` the detections of all readable images and frames."""

    def __init__(self, errors: list[str], results: Mapping[str, Any], output_directory: object = None) -> None:
        super().__init__(errors, results, output_directory)  # Unpickling calls the constructor with these.
        self.errors, self.results, self.output_directory = errors, results, output_directory

    def __str__(self) -> str:
        saved = f", and their results are in {self.output_directory}" if self.output_directory else ""
        summary = f"Some input could not be read. All other images and frames ({len(self.results)}) were processed"
        return "\n".join([f"{summary}{saved}.", *self.errors])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.errors!r})"
