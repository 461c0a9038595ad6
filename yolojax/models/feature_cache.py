"""A frozen backbone's features: from a disk cache on a CPU, and computed in batches on an accelerator."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache, partial

import jax
import numpy as np

from yolojax.config.resolved import ResolvedConfig
from yolojax.disk_cache import shared_cache
from yolojax.models.fingerprint import make_fixed_pixels
from yolojax.models.grid import GridModel
from yolojax.models.model import Model
from yolojax.networks.cost import features_read, rounded_ahead
from yolojax.networks.layers import Maps
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.records import CACHED_FEATURES, Image, Size, TrainBatch
from yolojax.runtime.compilation import JittedFunction
from yolojax.store.state import hash_arrays

Features = dict[int, np.ndarray]


class FeatureCache:
    """Each image goes through the backbone alone, so a hit and a miss give the same bits, whatever the batch.

    A key holds the pixels, the backbone's weights, the digest of a user's backbone, and its features of one fixed
    image. Those differ wherever another release, precision or device would give other features.
    """

    def __init__(self, config: ResolvedConfig, model: Model, weights: Weights) -> None:
        on_host = jax.tree.map(np.array, weights)  # These are copies, since a step consumes its state.
        self._network, self._deterministic = model.network, config.deterministic
        self._weights = jax.device_put(rounded_ahead(model.network, model.image_size, on_host))
        self._strides = features_read(model.network, model.image_size)
        self._disk = shared_cache(config.cache_gigabytes)
        self._backbone = hash_arrays(on_host.split(["backbone"])[1].by_name)
        if isinstance(model, GridModel):
            self._backbone += model.architecture.backbone.code_digest  # ty: ignore[missing-attribute]
        self._probes: dict[tuple[int, ...], tuple[str, Features]] = {}

    def __call__(self, images: Sequence[Image]) -> Features:
        # Jobs of one seed reach a batch together. In the same order, each would compute all of it.
        order = np.random.default_rng().permutation(len(images)).tolist()
        by_index = {index: self._load_features(images[index]) for index in order}
        return {
            stride: np.concatenate([by_index[index][stride] for index in sorted(by_index)]) for stride in self._strides
        }

    def _load_features(self, image: Image) -> Features:
        if image.shape not in self._probes:
            probe = self.compute(make_fixed_pixels("images", image.shape))
            self._probes[image.shape] = self._backbone + hash_arrays([probe, image.shape]), probe
        salt, example = self._probes[image.shape]
        key = hashlib.sha256(salt.encode() + image.tobytes()).hexdigest()
        if (content := self._disk.get(key)) is None:
            features = self.compute(image)
            self._disk.put(key, b"".join(features[stride].tobytes() for stride in self._strides))
            return features
        features, start = {}, 0
        for stride in self._strides:
            shape, dtype = example[stride].shape, example[stride].dtype
            features[stride] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
            start += features[stride].nbytes
        return features

    def compute(self, image: Image) -> Features:
        arguments = self._network, self._strides, self._weights, image[None]
        return jax.device_get(_encode(*arguments, deterministic=self._deterministic))


class BatchEncoder:
    """Computes the features of a batch that is on the devices. `weights` are replicated on them."""

    def __init__(self, config: ResolvedConfig, model: Model, weights: Weights) -> None:
        backbone = weights.split(["backbone"])[1]  # It is frozen, and so no step consumes these arrays.
        self._arguments = model.network, features_read(model.network, model.image_size), backbone
        self._deterministic = config.deterministic

    def precompile(self, images: jax.ShapeDtypeStruct) -> None:
        _encode.precompile(*self._arguments, images, deterministic=self._deterministic)

    def __call__(self, images: jax.Array) -> Maps:
        return _encode(*self._arguments, images, deterministic=self._deterministic)

    def add_features(self, batch: TrainBatch) -> TrainBatch:
        features = jax.device_put(self(batch.images), batch.images.sharding)
        return batch._replace(extras=batch.extras | {CACHED_FEATURES: features})


def compute_features(network: PureNetwork, strides: Sequence[int], weights: Weights, images: jax.Array) -> Maps:
    """`weights` need hold only the backbone's."""
    features, _ = network.apply(network.shapes.merge(weights), images, training=False, method="features")
    return {stride: features[stride] for stride in strides}


@cache
def get_feature_shapes(model: Model, image_count: int, size: Size) -> Maps:
    images = jax.ShapeDtypeStruct((image_count, *size[::-1], 3), "uint8")
    compute = partial(compute_features, model.network, features_read(model.network, model.image_size))
    return jax.eval_shape(compute, model.network.shapes, images)


_encode = JittedFunction(compute_features, "the backbone", static_argnames=("network", "strides"))


def open_cache(config: ResolvedConfig, model: Model, weights: Weights) -> FeatureCache | None:
    """Returns None on an accelerator, which computes features faster than the host can read them."""
    return FeatureCache(config, model, weights) if config.train.caches_features and uses_disk_cache() else None


def uses_disk_cache() -> bool:
    return jax.default_backend() == "cpu"
