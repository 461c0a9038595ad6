"""A classifier of crops, and the same weights as one convolutional pass over a whole image."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from yolojax.networks.heads import output_layer
from yolojax.networks.kernels import convolve
from yolojax.networks.layers import ConvBlock
from yolojax.networks.network import Biases
from yolojax.records import MAIN


class CropClassifier(nnx.Module):
    """Convolutions, of which the first few halve the map, then two dense layers.

    Nothing is padded, so a crop gives the same result alone as inside a larger image.
    """

    def __init__(
        self,
        side: int,
        stride: int,
        widths: tuple[int, ...],
        hidden: int,
        dtype: DTypeLike,
        key: PRNGKeyArray,
        biases: Biases,
    ) -> None:
        if stride not in [2**halvings for halvings in range(len(widths) + 1)]:
            raise ValueError(
                f"{len(widths)} convolutions can give only strides that are powers of 2, up to {2 ** len(widths)}"
            )
        rngs, self.dtype = nnx.Rngs(key), dtype
        blocks = []
        for index, (inputs, outputs) in enumerate(pairwise((3, *widths))):
            kernel, step = 3 if index else 4, 2 if 2**index < stride else 1
            blocks.append(ConvBlock(inputs, outputs, kernel, step, padding=0, dtype=dtype, rngs=rngs))
            side = (side - kernel) // step + 1
            if side < 1:
                raise ValueError(f"the window is too small for {len(widths)} unpadded convolutions")
        self.convolutions, self.last_map = nnx.Sequential(*blocks), (side, side, widths[-1])
        self.hidden = nnx.Linear(side * side * widths[-1], hidden, dtype=dtype, rngs=rngs)
        self.output = output_layer(hidden, biases[0], rngs)

    def __call__(
        self, pixels: Float[Array, "batch height width 3"], *, converted: bool = False
    ) -> dict[str, Float[Array, "batch windows channels"]]:
        """Each image is one crop. Once `converted`, it may be larger, and gives all its windows, row by row."""
        features = self.convolutions(pixels.astype(self.dtype) / 255)
        if converted:
            # A dense layer on a flattened map is a convolution with a kernel as large as that map.
            kernel = self.hidden.kernel[...].reshape(*self.last_map, -1).astype(self.dtype)
            hidden = convolve(features, kernel, stride=1, padding=0) + jnp.asarray(self.hidden.bias, self.dtype)
        else:
            hidden = self.hidden(features.reshape(len(features), -1))
        # And one on each position's channels is a 1×1 convolution as it stands.
        return {MAIN: self.output(jax.nn.silu(hidden).reshape(len(pixels), -1, hidden.shape[-1]))}
