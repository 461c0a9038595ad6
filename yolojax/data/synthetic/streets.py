"""`streets`: synthetic scenes of pedestrians, cars and motorcycles. Each is a pure function of its split and index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from yolojax.boxes import area, intersection
from yolojax.data.dataset import Dataset, Sample, Split, annotate
from yolojax.data.synthetic import figures
from yolojax.data.synthetic.figures import Figure, Parts, any_colour
from yolojax.records import Image

NAME = "streets"
VERSION = 1  # Part of the fingerprint. Raise it with any change to the pictures.
CLASSES = {"pedestrian": figures.pedestrian, "car": figures.car, "motorcycle": figures.motorcycle}
LANDMARKS = ("head", "left_hand", "right_hand", "left_foot", "right_foot", "left_wheel", "right_wheel")
SPLITS = {"train": 1000, "val": 200, "test": 400}
WIDTH, HEIGHT = 320, 240
MOST_HIDDEN = 0.55  # The share of an object's box that nearer things may cover.
SUBPIXEL_BITS = 4


class _Thing(NamedTuple):
    parts: Parts  # In pixels, like the rest.
    points: dict[str, Float[np.ndarray, "_ 2"]]
    box: Float[np.ndarray, "4"]
    label: int | None  # None for clutter.


@cache
def make_streets(landmarks: tuple[str, ...] = ()) -> Dataset:
    readers = {name: cache(partial(_split, number, name, bool(landmarks))) for number, name in enumerate(SPLITS)}
    with_landmarks = partial(make_streets, LANDMARKS)
    return Dataset(
        NAME, "built in", tuple(CLASSES), readers, synthetic=True, landmarks=landmarks, read_landmarks=with_landmarks
    )


def _split(number: int, name: str, landmarks: bool) -> Split:
    return Split(name, [_sample(f"{name}-{index:04d}", (number, index), landmarks) for index in range(SPLITS[name])])


def _sample(name: str, seed: tuple[int, int], landmarks: bool) -> Sample:
    _, things = _lay_out(np.random.default_rng(seed))
    objects = {index: thing for index, thing in enumerate(things) if thing.label is not None}
    annotation = annotate([one.box for one in objects.values()], np.array([one.label for one in objects.values()]))
    if landmarks:
        points = [_landmarks(thing, nearer=things[index + 1 :]) for index, thing in objects.items()]
        annotation = replace(annotation, landmarks=np.array(points, np.float32).reshape(-1, len(LANDMARKS), 3))
    return Sample(name, (WIDTH, HEIGHT), annotation, partial(_paint, seed), VERSION, f"{NAME}:{name}", name, name)


def _landmarks(thing: _Thing, nearer: Sequence[_Thing]) -> Float[np.ndarray, "points 3"]:
    """Left and right are the viewer's. A point outside the picture, or behind something, is not visible."""
    touching = [one for one in nearer if intersection(one.box, thing.box[None]).any()]
    covers = [outline.astype(np.float32) for one in touching for outline, _ in one.parts]
    landmarks = np.zeros((len(LANDMARKS), 3))
    for name, points in thing.points.items():
        for side, (x, y) in zip(
            ("left_", "right_") if len(points) == 2 else ("",), sorted(points.tolist()), strict=True
        ):
            covered = any(cv2.pointPolygonTest(outline, (x, y), False) > 0 for outline in covers)
            if 0 <= x <= WIDTH and 0 <= y <= HEIGHT and not covered:
                landmarks[LANDMARKS.index(side + name)] = x, y, 1
    return landmarks


def _lay_out(rng: np.random.Generator) -> tuple[int, list[_Thing]]:
    """The horizon, and things from far to near."""
    horizon = int(rng.uniform(0.2, 0.45) * HEIGHT)
    things: list[_Thing] = []
    for nearness in np.sort(rng.uniform(0.03, 1, rng.integers(2, 15)))[::-1]:
        label = int(rng.choice(len(CLASSES), p=(0.45, 0.33, 0.22))) if rng.random() < 0.7 else None
        figure = Figure(figures.clutter(rng), {}) if label is None else list(CLASSES.values())[label](rng)
        pixels_per_metre = (9 + 38 * nearness**1.5) * rng.uniform(0.75, 1.2)
        scale = pixels_per_metre * np.array([rng.choice([-1, 1]), -1])
        foot = np.array([rng.uniform(0, WIDTH), horizon + nearness * (HEIGHT - horizon)])
        parts = [(outline * scale + foot, colour) for outline, colour in figure.parts]
        corners = np.concatenate([outline for outline, _ in parts])
        box = np.concatenate([corners.min(0), corners.max(0)]).clip(0, (WIDTH, HEIGHT, WIDTH, HEIGHT))
        if not things or intersection(box, np.array([near.box for near in things])).sum() <= MOST_HIDDEN * area(
            box[None]
        ):
            things.append(_Thing(parts, {name: own * scale + foot for name, own in figure.points.items()}, box, label))
    return horizon, things[::-1]


def _paint(seed: tuple[int, int]) -> Image:
    rng = np.random.default_rng(seed)
    horizon, things = _lay_out(rng)
    image = _backdrop(rng, horizon)
    for thing in things:
        for outline, colour in thing.parts:
            # OpenCV counts from the centre of the first pixel.
            corners = np.round((outline - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.fillConvexPoly(image, corners, colour, cv2.LINE_AA, SUBPIXEL_BITS)
    light = cv2.resize(rng.uniform(0.65, 1.15, (3, 4)).astype(np.float32), (WIDTH, HEIGHT))
    noise = rng.standard_normal((HEIGHT, WIDTH), np.float32) * rng.uniform(2, 9)
    return (image * light[..., None] + noise[..., None]).clip(0, 255).astype(np.uint8)


def _backdrop(rng: np.random.Generator, horizon: int) -> Image:
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[:horizon] = (*any_colour(rng, 140, 210)[:2], 225)
    image[horizon:] = rng.integers(70, 140) + rng.integers(-10, 10, 3)
    for _ in range(rng.integers(4, 10)):  # Buildings.
        left, width, top = rng.integers((-30, 25, 0), (WIDTH, 90, horizon - 10)).tolist()
        cv2.rectangle(image, (left, top), (left + width, horizon), any_colour(rng, 70, 190), cv2.FILLED)
        window = any_colour(rng)
        for x in range(left + 4, left + width - 8, 13):
            for y in range(top + 4, horizon - 10, 15):
                cv2.rectangle(image, (x, y), (x + 6, y + 8), window, cv2.FILLED)
    for _ in range(rng.integers(3, 12)):  # Road markings and stains.
        x, y, dx, dy = rng.integers((0, horizon + 8, -60, -8), (WIDTH, HEIGHT, 60, 20)).tolist()
        cv2.line(image, (x, y), (x + dx, y + dy), any_colour(rng, 90, 220), int(rng.integers(1, 6)), cv2.LINE_AA)
    return image
