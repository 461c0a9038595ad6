"""Fingerprints of what a model computes on fixed inputs. They show changes that config/code_digest.py does not cover.

Those are changes to yolojax, to installed libraries, and to data files that a component reads.
"""

import hashlib
import math
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import metadata
from typing import Any

import jax
import numpy as np

from yolojax.config.components import Code
from yolojax.config.python_files import PACKAGE
from yolojax.config.resolved import ResolvedConfig
from yolojax.detection.outputs import Readout
from yolojax.detection.slots import Level, Slots, make_slots
from yolojax.models.builders import build_model
from yolojax.networks.kernels import plain_forms
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.records import Size
from yolojax.runtime.compilation import on_cpu, with_true_float32
from yolojax.store.schemas import FingerprintRecord

Fingerprints = dict[str, list[float]]
"""The result of `compute_fingerprint` for each component."""

TOLERANCE = 5e-4  # Relative to a fingerprint's norm. Other devices and libraries round by less.
PROJECTION_COUNT = 8
IMAGE_SIZE = 128, 96
LEVELS = (Level((16, 12), ((10, 14), (24, 16))), Level((4, 3), ((40, 70), (90, 50))))
SPREADS = (0.1, 0.5, 2, 8)  # Of the outputs, so that gradients and saturation both show.


def fingerprint_model(config: ResolvedConfig, code: Code, readout: Readout, levels: Sequence[Level]) -> Fingerprints:
    float32_config = config.override({"train.precision": "float32", "train.frozen": None})
    model = build_model(float32_config, code, readout.classes, levels, readout.landmarks)
    network, size = model.network, model.get_input_size(model.image_size)
    return {
        "backbone, neck or head": _fingerprint_network(network, size),
        "parameterization": _fingerprint_readout(readout),
    }


def find_changed_components(
    stored: FingerprintRecord | None, code: Code, compute_fingerprints: Callable[[], Fingerprints]
) -> list[str]:
    """Describes each fingerprint that differs from `stored`. With unchanged source code, none is computed."""
    if not stored or (not code and stored["source"] == compute_source_digest()):
        return []
    old = stored["probes"]
    return [
        f"{component}: the code in its file has changed what it computes, or a module that it imports has"
        for component, new in compute_fingerprints().items()
        if component in old
        and not np.allclose(new, old[component], rtol=0, atol=TOLERANCE * max(new[0], old[component][0]))
    ]


@cache
def compute_source_digest() -> str:
    texts = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))]
    versions = [metadata.version(name).encode() for name in ("jax", "flax", "optax")]
    return hashlib.sha256(b"\0".join(texts + versions)).hexdigest()[:16]


def compute_fingerprint(tree: Any) -> list[float]:
    """Returns the norm of the values in `tree`, then a few projections. Arcsinh keeps large ones from dominating."""
    values = np.arcsinh(
        np.nan_to_num(np.concatenate([np.ravel(array).astype("f4") for array in jax.tree.leaves(tree)]))
    )
    values = values.astype(float) / math.sqrt(len(values))
    projected = (values @ make_fixed_noise(f"projection {index}", values.shape) for index in range(PROJECTION_COUNT))
    return [float(f"{value:.7g}") for value in (np.linalg.norm(values), *projected)]


@cache
def _fingerprint_network(network: PureNetwork, size: Size) -> list[float]:
    """In training mode, where BatchNorm keeps the first layers from fading out of the result, and dropout shows."""

    def make_weight(name: str, shape: tuple[int, ...]) -> Any:
        values = make_fixed_noise(name, shape)
        return values / math.sqrt(math.prod(shape[:-1])) if len(shape) > 1 else 0.5 + 0.3 * np.tanh(values)

    weights = Weights(
        *({name: make_weight(name, array.shape) for name, array in group.items()} for group in network.shapes)
    )
    images = make_fixed_pixels("images", (2, *size[::-1], 3))
    with plain_forms():
        return compute_fingerprint(run_once(partial(network.apply, training=True), weights, images)[0])


@cache
def _fingerprint_readout(readout: Readout) -> list[float]:
    def read(outputs: jax.Array, slots: Slots) -> Any:
        predictions = readout.read(outputs, slots)
        return predictions.boxes, predictions.scores, predictions.landmarks

    return compute_fingerprint(run_once(read, make_fixed_outputs(readout), make_slots(IMAGE_SIZE, LEVELS)))


def make_fixed_outputs(readout: Readout) -> np.ndarray:
    slots = sum(math.prod(level.grid) * len(level.anchors) for level in LEVELS)
    return np.stack([spread * make_fixed_noise(f"outputs {spread}", (slots, readout.channels)) for spread in SPREADS])


@on_cpu()
def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.jit(with_true_float32(function), compiler_options={"xla_backend_optimization_level": 0})(*arguments)


def make_fixed_pixels(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return (128 + 60 * make_fixed_noise(name, shape)).clip(0, 255).astype(np.uint8)


def make_fixed_noise(name: str, shape: tuple[int, ...]) -> np.ndarray:
    stream = _make_noise_stream()
    return np.resize(np.roll(stream, zlib.crc32(name.encode()) % len(stream)), shape)


@cache
def _make_noise_stream() -> np.ndarray:
    """Uses `RandomState`, the one generator whose stream NumPy has frozen. The length is a prime."""
    return np.random.RandomState(0).standard_normal(100_003).astype(np.float32)
