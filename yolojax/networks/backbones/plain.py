"""A small backbone that trains quickly on a CPU."""

from itertools import pairwise

from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.base import Backbone, Images, run_stages
from yolojax.networks.layers import ConvBlock, Maps, Residual


class Plain(Backbone):
    """A 4×4 stem of stride 4, then for each further width a halving convolution and `depth` residual ones."""

    def __init__(
        self,
        widths: tuple[int, ...] = (16, 32, 64, 128),
        depth: int = 1,
        stochastic_depth: float = 0.0,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.stem = ConvBlock(3, widths[0], kernel=4, stride=4, dtype=dtype, rngs=rngs)
        self.stages: nnx.List[nnx.Sequential] = nnx.List()
        for inputs, outputs in pairwise(widths):
            own = nnx.Rngs(rngs())  # So that a deeper stage leaves the first weights of the next alone.
            halve = ConvBlock(inputs, outputs, stride=2, dtype=dtype, rngs=own)
            residuals = [Residual(outputs, stochastic_depth, dtype=dtype, rngs=own) for _ in range(depth)]
            self.stages.append(nnx.Sequential(halve, *residuals))

    def __call__(self, images: Images) -> Maps:
        return run_stages([self.stem, *self.stages], images, first_stride=4)
