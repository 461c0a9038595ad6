"""Labelled boxes, and their landmarks, on a picture. A box is a row as `predict` gives it, so this needs no JAX."""

import colorsys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8

Box = Mapping[str, Any]
Picture = UInt8[np.ndarray, "_ _ 3"]

GOLDEN_TURN = 0.618  # Spreads any number of hues around the wheel.
VISIBLE = 0.5  # The chance above which a landmark is drawn.
BLACK = (0, 0, 0)
SMALLEST_TEXT, TEXT_SHARE = 12, 1 / 56  # In pixels, and of the picture's longer side.
MAX_TEXT_ASPECT = 4  # Beyond this aspect ratio, the text size follows the shorter side, so that labels fit.


def colour_of(index: int) -> list[int]:
    return [round(255 * part) for part in colorsys.hsv_to_rgb((0.15 + index * GOLDEN_TURN) % 1, 0.6, 1)]


def draw(image: Picture, boxes: Sequence[Box], *, scores: bool = True, text_size: int | None = None) -> Picture:
    side = min(max(image.shape[:2]), MAX_TEXT_ASPECT * min(image.shape[:2]))
    canvas, size = image.copy(), text_size or round(max(SMALLEST_TEXT, TEXT_SHARE * side))
    line = max(1, round(size / 7))
    for box in boxes:
        outline(canvas, box["box"], colour_of(box["class_id"]), line)
    for box in reversed(boxes):  # Labels go over all the lines, and the best detection's over the others.
        _label(canvas, box, f" {box['score']:.2f}" if scores else "", size)
    for box in boxes:
        for index, (x, y, visibility) in enumerate(box.get("landmarks", {}).values()):
            if visibility > VISIBLE:
                point = np.clip((x, y), -(2**20), 2**20).astype(int).tolist()
                cv2.circle(canvas, point, line + 2, BLACK, cv2.FILLED, cv2.LINE_AA)
                cv2.circle(canvas, point, line + 1, colour_of(index), cv2.FILLED, cv2.LINE_AA)
    return canvas


def outline(canvas: Picture, corners: Any, colour: Sequence[int], line: int) -> None:
    left, top, right, bottom = np.round(corners).astype(int).tolist()
    cv2.rectangle(canvas, (left, top), (right, bottom), colour, line)


def resized(image: Picture, side: int) -> tuple[Picture, float]:
    """With a longer side of that length, and the factor that it took."""
    factor = side / max(image.shape[:2])
    size = [max(1, round(factor * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR), factor


def scaled(boxes: Sequence[Box], factor: float) -> list[dict[str, Any]]:
    """Rounded to what a picture can show."""

    def of(box: Box) -> dict[str, Any]:
        corners = {"box": [round(factor * one, 1) for one in box["box"]], "score": round(box["score"], 3)}
        points = box.get("landmarks", {}).items()
        landmarks = {
            name: [round(factor * x, 1), round(factor * y, 1), round(seen, 2)] for name, (x, y, seen) in points
        }
        return {**box, **corners} | ({"landmarks": landmarks} if landmarks else {})

    return list(map(of, boxes))


def _label(canvas: Picture, box: Box, ending: str, size: int) -> None:
    name = " ".join(box["class_name"].encode(errors="replace").decode().split())
    path = _font_for(name)
    text, font = (name if path else f"class {box['class_id']}") + ending, _font(path or "sans")
    _, rise, width, height = cv2.getTextSize((0, 0), text, (0, 0), font, size)
    left, top = max(0, min(round(box["box"][0]), canvas.shape[1] - width)), max(0, round(box["box"][1]) - height)
    cv2.rectangle(canvas, (left, top), (left + width, top + height), colour_of(box["class_id"]), cv2.FILLED)
    cv2.putText(canvas, text, (left, top - rise - size // 6), BLACK, font, size)


_font = cache(cv2.FontFace)


@cache
def _font_for(name: str) -> str | None:
    """OpenCV's own, or else an installed one that has all the name's characters."""
    if name.isascii():
        return "sans"
    from matplotlib import font_manager

    installed = sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path))
    for path in [font_manager.findfont("DejaVu Sans"), *installed]:
        with suppress(RuntimeError, OSError):  # FreeType cannot open every font.
            # Apple's last resort has a box for every character.
            if "LastResort" not in path and all(map(font_manager.get_font(path).get_char_index, map(ord, name))):
                return str(path)
    return None
