"""What `predict` and a detector give: plain lists and dicts, which can also draw themselves and show in a notebook."""

import base64
import html
import io
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import PIL.Image

from yolojax.drawing import draw, resized, scaled
from yolojax.errors import InputError
from yolojax.records import Annotation, Detections, Image

SHOWN_SIDE, MOST_SHOWN = 640, 8  # In a notebook's cell.


def as_json(found: Detections, classes: Sequence[str], landmarks: Sequence[str]) -> list[dict[str, Any]]:
    rows = [
        {"box": box, "score": score, "class_id": label, "class_name": classes[label]}
        for box, score, label in zip(found.boxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
    ]
    if found.landmarks is not None:
        for row, points in zip(rows, found.landmarks.tolist(), strict=True):
            row["landmarks"] = dict(zip(landmarks, points, strict=True))
    return rows


def truth_as_json(truth: Annotation, classes: Sequence[str], landmarks: Sequence[str]) -> list[dict[str, Any]]:
    return as_json(
        Detections(truth.boxes, np.ones(len(truth.labels)), truth.labels, truth.landmarks), classes, landmarks
    )


class Result(list[dict[str, Any]]):
    """One image's detections, best first. It is a list of dicts, and has the same values as arrays."""

    def __init__(
        self, found: Detections, classes: Sequence[str], landmarks: Sequence[str], read: Callable[[], Image]
    ) -> None:
        """`read` gives the image again, so that the results of a large folder need not hold its pixels."""
        super().__init__(as_json(found, classes, landmarks))
        self.boxes, self.scores, self.labels, self.landmarks = found.boxes, found.scores, found.labels, found.landmarks
        self.classes, self._read = classes, read

    def plot(self) -> PIL.Image.Image:
        """The image at its own size, with the boxes drawn on it."""
        return PIL.Image.fromarray(draw(self._read(), self))

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, which needs that package."""
        import supervision

        return supervision.Detections(
            xyxy=np.array([row["box"] for row in self], np.float32).reshape(-1, 4),
            confidence=np.array([row["score"] for row in self], np.float32),
            class_id=np.array([row["class_id"] for row in self], int),
            data={"class_name": np.array([row["class_name"] for row in self], str)},
        )

    def _repr_png_(self) -> bytes:
        image, factor = resized(self._read(), SHOWN_SIDE)
        PIL.Image.fromarray(draw(image, scaled(self, factor))).save(content := io.BytesIO(), "PNG")
        return content.getvalue()


class Results(dict[str, Result]):
    """Each image's result by its name. A position finds one too."""

    def __missing__(self, key: Any) -> Result:
        if not isinstance(key, int | np.integer):
            raise KeyError(key)
        return list(self.values())[key]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A flat row for each detection."""
        return [
            {"image": name, **{key: row[key] for key in ("class_id", "class_name", "score")}}
            | dict(zip(("x1", "y1", "x2", "y2"), row["box"], strict=True))
            for name, result in self.items()
            for row in result
        ]

    def plot(self) -> PIL.Image.Image:
        return self._only("plot").plot()

    def to_supervision(self) -> Any:
        return self._only("to_supervision").to_supervision()

    def _only(self, method: str) -> Result:
        if len(self) != 1:
            raise InputError(f"These are the results of {len(self)} images. Choose one, as in results[0].{method}().")
        return next(iter(self.values()))

    def _repr_html_(self) -> str:
        figures = [
            f'<figure style="display: inline-block; max-width: 22rem; margin: .3rem"><img style="max-width: 100%"'
            f' src="data:image/png;base64,{base64.b64encode(result._repr_png_()).decode()}">'
            f"<figcaption>{html.escape(name)}: {len(result)} found</figcaption></figure>"
            for name, result in islice(self.items(), MOST_SHOWN)
        ]
        return "".join(figures) + (f"<p>and {len(self) - MOST_SHOWN} more</p>" if len(self) > MOST_SHOWN else "")
