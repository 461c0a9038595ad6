"""Knowing a picture again after it was saved anew, resized or brightened. docs/data.md gives the measured errors."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from jaxtyping import Bool, Float, Int, Shaped

from yolojax.records import Size

PREVIEW_SIDE, SIDE = 64, 16
SPECK = 1 / 20  # Of the image's side.
FLAT = 2  # Grey levels of spread, below which there is nothing to know a picture by.

# A tree proposes each picture's nearest few, by the coarsest cosine waves of their thumbnails.
WAVES, NEIGHBOURS, REACH = 4, 8, 0.3
COMPARED_TOGETHER = 4096

# What may be left between two thumbnails once a tone curve takes one to the other.
MOST_LEFT = 0.15  # As a root mean square, in units of their spread.
# In any one cell: grey levels, a share of the largest change in tone, and a shift by a share of a cell.
NOISE, CLIPPING, SHIFT = 3, 0.6, 0.12
MOVED, MOVED_SHARE = 0.02, 0.25  # How far the labels' extent may differ: of the image, and of its own size.

Looks = Float[np.ndarray, "looks values"]


def thumbnail(grey: Shaped[np.ndarray, "height width"]) -> bytes:
    picture = PIL.Image.fromarray(np.ascontiguousarray(grey))
    for side in (PREVIEW_SIDE, SIDE):  # As a JPEG's preview goes, so that both are blurred alike.
        picture = picture.resize((side, side), PIL.Image.Resampling.BILINEAR).convert("F")
    return np.asarray(picture).round().astype(np.uint8).tobytes()


def look_of(thumbnail: bytes, boxes: Float[np.ndarray, "n 4"], size: Size) -> bytes:
    """A thumbnail cannot show specks. Where all objects are, their extent tells a fixed camera's frames apart."""
    shares = boxes.reshape(-1, 2, 2) / size
    all_specks = len(boxes) and (shares[:, 1] - shares[:, 0]).prod(1).max() < SPECK**2
    corners = shares.reshape(-1, 2) if all_specks else np.zeros((1, 2))
    return thumbnail + (255 * np.append(corners.min(0), corners.max(0))).round().astype(np.uint8).tobytes()


def strip_extent(look: bytes) -> bytes:
    """Returns `look` as the same image would have it without labels."""
    return look and look[:-4] + bytes(4)


def alike(known: Sequence[bytes], asked: Sequence[bytes]) -> Int[np.ndarray, "pairs 2"]:
    """Positions in `known` and in `asked` of the same picture. An empty look is like none."""
    (theirs, their_places), (ours, our_places) = _usable(known), _usable(asked)
    if not len(theirs) or not len(ours):
        return np.zeros((0, 2), int)
    from scipy.spatial import KDTree  # Here, so that `predict` starts without SciPy.

    # With `eps`, a search stays short among any number, and still finds what is much nearer than the rest.
    distance, near = KDTree(_coarse(theirs)).query(_coarse(ours), NEIGHBOURS, eps=5, distance_upper_bound=6 * REACH)
    own, rank = np.nonzero(distance < 1.5 * REACH)
    pairs = np.column_stack([near[own, rank], own])
    parts = np.array_split(pairs, 1 + len(pairs) // COMPARED_TOGETHER)
    pairs = np.concatenate([part[_same(theirs[part[:, 0]], ours[part[:, 1]])] for part in parts])
    return np.column_stack([their_places[pairs[:, 0]], our_places[pairs[:, 1]]])


def _usable(looks: Sequence[bytes]) -> tuple[Looks, Int[np.ndarray, "looks"]]:
    places = np.flatnonzero(list(map(len, looks)))
    values = np.frombuffer(b"".join(looks), np.uint8).reshape(-1, SIDE**2 + 4).astype(np.float32)
    varied = values[:, :-4].std(1) > FLAT
    return values[varied], places[varied]


def _coarse(looks: Looks) -> Float[np.ndarray, "looks features"]:
    waves = np.cos(np.pi * np.outer(np.arange(WAVES), np.arange(SIDE) + 0.5) / SIDE)
    basis = np.kron(waves, waves)[1:]
    shades = _standard(looks[:, :-4]) @ (basis / np.linalg.norm(basis, axis=1, keepdims=True)).T / SIDE
    return np.column_stack([shades, looks[:, -4:] / 255])


def _same(first: Looks, second: Looks) -> Bool[np.ndarray, "looks"]:
    extent, other = first[:, -4:] / 255, second[:, -4:] / 255
    leeway = MOVED + MOVED_SHARE * np.tile(extent[:, 2:] - extent[:, :2], 2)
    likeness = (_standard(first[:, :-4]) * _standard(second[:, :-4])).mean(1)
    same = (abs(extent - other) <= leeway).all(1) & (likeness > 1 - 2 * REACH**2)
    one, two = first[same, :-4], second[same, :-4]
    same[same] = _retoned(one, two) | _retoned(two, one)
    return same


def _retoned(source: Looks, target: Looks) -> Bool[np.ndarray, "looks"]:
    """Whether a cubic curve takes the grey levels of one to those of the other."""
    powers = np.polynomial.polynomial.polyvander(_standard(source).astype(float), 3)
    across = powers.swapaxes(1, 2)
    curve = np.linalg.solve(across @ powers + 1e-6 * np.eye(4), across @ target[..., None])
    fitted = (powers @ curve)[..., 0]
    left, change = abs(target - fitted), abs(fitted - source).max(1, keepdims=True)
    slope = np.hypot(*np.gradient(target.reshape(-1, SIDE, SIDE), axis=(1, 2))).reshape(target.shape)
    close = np.sqrt(np.square(left).mean(1)) <= MOST_LEFT * target.std(1)
    return close & (left <= NOISE + CLIPPING * change + SHIFT * slope).all(1)


def _standard(shades: Looks) -> Looks:
    return (shades - shades.mean(1, keepdims=True)) / shades.std(1, keepdims=True)
