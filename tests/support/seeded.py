"""Inputs that are the same in any NumPy. benchmarks/peer_answers.py gives them to the peers, so it imports no JAX."""

import zlib

import numpy as np

SIDE, CLASSES = 256, 3


def stream(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def image(rows, columns):
    return stream("image").randint(0, 256, (rows, columns, 3), np.uint8)


def tensor(name, shape):
    """Of a size that neither fades nor explodes in a deep network."""
    values = stream(name).standard_normal(shape)
    if len(shape) > 1:
        return (1.4 * values / np.sqrt(np.prod(shape[1:]))).astype(np.float16)
    return (1 + 0.2 * np.tanh(values) if name.endswith(("weight", "running_var")) else 0.2 * values).astype(np.float16)


def labelled_boxes():
    """Two images of twelve objects that overlap, from 5 px to half the image."""
    rng = stream("boxes")
    centres, sides = rng.uniform(64, SIDE - 64, (2, 12, 2)), 5 * 25 ** rng.uniform(0, 1, (2, 12, 1))
    sides = sides * rng.uniform(0.8, 1, (2, 12, 2))
    return np.float32(np.concatenate([centres - sides / 2, centres + sides / 2], -1)), rng.randint(0, CLASSES, (2, 12))


def head_outputs(name, bins):
    """For strides 8, 16 and 32: distances of a few cells, then class logits."""
    rng, slots = stream(name), sum((SIDE // stride) ** 2 for stride in (8, 16, 32))
    distances = rng.uniform(0.3, 3, (2, slots, 4, 1))
    boxes = distances if bins == 1 else rng.standard_normal((2, slots, 4, bins)) - np.abs(np.arange(bins) - distances)
    return np.float32(np.concatenate([boxes.reshape(2, slots, -1), rng.normal(-4, 1.5, (2, slots, CLASSES))], -1))
