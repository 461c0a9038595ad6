"""What every backbone is."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from yolojax.networks.layers import Features, Maps

Images = Float[Array, "batch height width 3"]
Colour = tuple[float, float, float]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nnx.Module):
    """A subclass takes the keywords `dtype` and `rngs` after its own arguments."""

    def __call__(self, images: Images) -> Maps:
        """Feature maps by their stride, from RGB images in [0, 1]."""
        raise NotImplementedError

    def encode(self, images: Images) -> Maps:
        """The costly part of a call, which a cache may hold. `pyramid` is the rest."""
        return self(images)

    def pyramid(self, encoded: Maps) -> Maps:
        return encoded


def run_stages(stages: Sequence[Callable[[Features], Features]], features: Features, first_stride: int) -> Maps:
    """For stages that each halve the map of the one before."""
    maps = {}
    for index, stage in enumerate(stages):
        features = maps[first_stride * 2**index] = stage(features)
    return maps


def standardise(images: Images, mean: Colour, std: Colour) -> Images:
    return (images - jnp.array(mean, images.dtype)) / jnp.array(std, images.dtype)
