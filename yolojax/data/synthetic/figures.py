"""The things that stand in a street scene, each as coloured polygons."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Colour = tuple[int, ...]
Outline = Float[np.ndarray, "_ 2"]
Parts = list[tuple[Outline, Colour]]


class Figure(NamedTuple):
    """In metres: x from the middle, y up from the ground."""

    parts: Parts  # From back to front.
    points: dict[str, list[tuple[float, float]]]  # Its landmarks: one of a name, or a pair.


TYRE: Colour = (28, 28, 30)
CIRCLE = np.stack([np.cos(np.arange(14) * np.pi / 7), np.sin(np.arange(14) * np.pi / 7)], axis=-1)


def any_colour(rng: np.random.Generator, low: int = 15, high: int = 240) -> Colour:
    return tuple(rng.integers(low, high, 3).tolist())


def pedestrian(rng: np.random.Generator) -> Figure:
    stride, swing, girth = rng.uniform(0.06, 0.42), rng.uniform(0.2, 0.45), rng.uniform(0.26, 0.42)
    shirt, trousers = any_colour(rng), any_colour(rng, high=150)
    hands = [(-swing, rng.uniform(0.8, 1.2)), (swing, rng.uniform(0.8, 1.6))]
    feet, head = [(-stride, 0.0), (stride, 0.0)], (0.0, 1.64)
    parts = [
        *((_bar((0, 0.95), foot, 0.17), trousers) for foot in feet),
        *((_bar((0, 1.42), hand, 0.11), shirt) for hand in hands),
        (_bar((0, 0.85), (0, 1.5), girth), shirt),
        (_disc(*head, 0.14), _skin(rng)),
    ]
    return Figure(parts, {"head": [head], "hand": hands, "foot": feet})


def car(rng: np.random.Generator) -> Figure:
    paint, glass = any_colour(rng), (*any_colour(rng, 90, 150)[:2], 190)
    waist, roof = rng.uniform(0.75, 1.0), rng.uniform(1.3, 1.9)
    if rng.random() < 0.3:  # Seen from the front.
        half = rng.uniform(0.8, 1.0)
        back, front = -0.95 * half, 0.95 * half
        wheels = [(-0.75 * half, 0.12), (0.75 * half, 0.12)]
        under = [(_bar((x, 0), (x, 0.4), 0.28), TYRE) for x, _ in wheels]
        over: Parts = [(_disc(x, 0.75 * waist, 0.12), (250, 240, 190)) for x in (-0.7 * half, 0.7 * half)]
    else:
        half = rng.uniform(1.5, 2.4)
        back, front = -half * rng.uniform(0.55, 1.0), half * rng.uniform(0.35, 0.7)
        wheels = [(-0.62 * half, 0.34), (0.62 * half, 0.34)]
        under, over = [], [part for hub in wheels for part in _wheel(*hub)]
    slope = 0.12 * (front - back)
    cabin = np.array([(back, waist), (back + slope, roof), (front - slope, roof), (front, waist)])
    body = _bar((0, 0.25), (0, waist), 2 * half)
    window = cabin.mean(0) + (cabin - cabin.mean(0)) * (0.82, 0.7)
    return Figure([*under, (body, paint), (cabin, paint), (window, glass), *over], {"wheel": wheels})


def motorcycle(rng: np.random.Generator) -> Figure:
    axle, paint, jacket = rng.uniform(0.55, 0.85), any_colour(rng), any_colour(rng)
    points = {"wheel": [(-axle, 0.33), (axle, 0.33)]}
    parts = [
        *_wheel(-axle, 0.33),
        *_wheel(axle, 0.33),
        (_bar((axle, 0.33), (0.55 * axle, 1.1), 0.1), (170, 170, 175)),
        (_bar((-axle, 0.72), (0.6 * axle, 0.68), rng.uniform(0.25, 0.42)), paint),
    ]
    if rng.random() < 0.7:  # The rider looks much like a pedestrian, and is not one.
        lean = rng.uniform(-0.15, 0.25)
        points["head"] = [(lean + 0.03, 1.56)]
        parts += [
            (_bar((-0.2, 0.9), (0.12, 0.35), 0.17), any_colour(rng, high=150)),
            (_bar((-0.22, 0.85), (lean, 1.42), 0.32), jacket),
            (_bar((lean, 1.35), (0.55 * axle, 1.08), 0.11), jacket),
            (_disc(*points["head"][0], 0.15), any_colour(rng)),
        ]
    return Figure(parts, points)


def clutter(rng: np.random.Generator) -> Parts:
    """Something unlabelled that shares shapes with the classes: a sign, a tree, a kiosk or a pair of tyres."""
    kind, height, colour = rng.integers(4), rng.uniform(1.2, 2.6), any_colour(rng)
    if kind == 0:
        return [(_bar((0, 0), (0, height), 0.12), any_colour(rng, high=150)), (_disc(0, height, 0.22), colour)]
    if kind == 1:
        crown = (_disc(0, height, rng.uniform(0.4, 0.9)), (45, int(rng.integers(80, 160)), 50))
        return [(_bar((0, 0), (0, height), 0.22), (85, 60, 40)), crown]
    if kind == 2:
        width = rng.uniform(0.7, 3.0)
        hatch = _bar((0, 0.4 * height), (0, 0.6 * height), 0.7 * width)
        return [(_bar((0, 0), (0, 0.7 * height), width), colour), (hatch, (120, 130, 190))]
    return [*_wheel(-0.2 * height, 0.33), *_wheel(0.2 * height, 0.33)]


def _skin(rng: np.random.Generator) -> Colour:
    return tuple(round(channel) for channel in rng.uniform(0.35, 1) * np.array([250, 205, 170]))


def _wheel(x: float, radius: float) -> Parts:
    return [(_disc(x, radius, radius), TYRE), (_disc(x, radius, 0.45 * radius), (165, 165, 170))]


def _disc(x: float, y: float, radius: float) -> Outline:
    return CIRCLE * radius + (x, y)


def _bar(start: tuple[float, float], end: tuple[float, float], thickness: float) -> Outline:
    (x1, y1), (x2, y2) = start, end
    factor = thickness / 2 / ((x2 - x1) ** 2 + (y2 - y1) ** 2) ** 0.5
    dx, dy = (y1 - y2) * factor, (x2 - x1) * factor
    return np.array([(x1 + dx, y1 + dy), (x2 + dx, y2 + dy), (x2 - dx, y2 - dy), (x1 - dx, y1 - dy)])
