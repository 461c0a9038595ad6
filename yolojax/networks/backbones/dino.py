"""The vision transformers DINOv2 and DINOv3, laid out as transformers' are, so that their weights fit."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from yolojax.networks.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, Images, standardise
from yolojax.networks.kernels import ByHead, attend, product, upsample
from yolojax.networks.layers import Maps, join

Tokens = Float[Array, "batch tokens width"]
Angles = Float[np.ndarray, "tokens head_width"]

STRIDE = 16


class _VisionTransformer(Backbone):
    """It has learned positions on a grid of side `positions`, or rotary ones with `rope_theta`."""

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        patch: int,
        registers: int,
        *,
        positions: int = 0,
        rope_theta: float = 0,
        gated: bool = False,
        epsilon: float,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.dtype, self.tapped = dtype, (depth // 2, 3 * depth // 4, depth)
        self.head_width, self.rope_theta = width // heads, rope_theta
        self.patches = nnx.Conv(3, width, (patch, patch), rngs=rngs)  # It only holds the weights.
        self.class_token = nnx.Param(jnp.zeros(width))
        self.registers = nnx.Param(jnp.zeros((registers, width))) if registers else None
        self.positions = nnx.Param(0.02 * jax.random.normal(rngs(), (1 + positions**2, width))) if positions else None
        # One draw serves all blocks, since each draw takes as long to compile as the rest of a block.
        drawn = 0.02 * jax.random.normal(rngs(), (depth, width, 4 * width + (2 + gated) * hidden))
        self.blocks = nnx.List(_Block(own, heads, hidden, epsilon, dtype, rngs) for own in drawn)
        self.norm = _make_layer_norm(width, epsilon, dtype, rngs)

    def __call__(self, images: Images) -> Maps:
        return self.pyramid(self.encode(images))

    def encode(self, images: Images, cell: int = STRIDE) -> Maps:
        """The tokens after a half, three quarters and all of the blocks, side by side."""
        batch, height, width, _ = images.shape
        rows, columns = height // cell, width // cell
        pixels = standardise(images.astype(jnp.float32), IMAGENET_MEAN, IMAGENET_STD)
        cells = pixels[:, : rows * cell, : columns * cell].reshape(batch, rows, cell, columns, cell * 3)
        states = [self._embed(cells.swapaxes(2, 3).reshape(batch, rows * columns, -1), cell, rows, columns)]
        prefix_count = states[0].shape[1] - rows * columns
        angles = _compute_rotary_angles(rows, columns, self.head_width, self.rope_theta) if self.rope_theta else None
        for block in self.blocks:
            states.append(block(states[-1], None if angles is None else np.pad(angles, [(prefix_count, 0), (0, 0)])))
        tokens = join(*(self.norm(states[depth][:, prefix_count:]) for depth in self.tapped))
        return {cell: tokens.reshape(batch, rows, columns, -1).astype(self.dtype)}

    def pyramid(self, encoded: Maps) -> Maps:
        """The earliest tokens are enlarged and the last are averaged, as in DEIMv2 (Huang and others, 2025)."""
        early, _, last = jnp.split(encoded[STRIDE], len(self.tapped), axis=-1)
        maps = {4: upsample(early, 4), 8: upsample(early), **encoded}
        batch, rows, columns, width = last.shape
        if rows % 2 or columns % 2:
            return maps
        return maps | {32: last.reshape(batch, rows // 2, 2, columns // 2, 2, width).mean((2, 4))}

    def _embed(self, cells: Float[Array, "batch cells pixels"], cell: int, rows: int, columns: int) -> Tokens:
        # Shrinking a cell is linear, so it is done once to the kernel and not to every cell.
        kernel, width = self.patches.kernel[...], len(self.class_token[...])
        shrink = _bicubic(cell, len(kernel))
        kernel = _resampled(kernel.reshape(len(kernel), len(kernel), -1), shrink.T, shrink.T).reshape(-1, width)
        tokens = product(cells, kernel, self.dtype) + jnp.asarray(self.patches.bias)

        prefix = self.class_token[...][None]
        if self.positions is not None:
            of_class, of_patches = self.positions[...][:1], self.positions[...][1:]
            side, resize = round(len(of_patches) ** 0.5), _bicubic if self.registers is None else _antialiased_bicubic
            of_patches = _resampled(of_patches.reshape(side, side, width), resize(side, rows), resize(side, columns))
            prefix, tokens = prefix + of_class, tokens + of_patches.reshape(-1, width)
        prefix = prefix if self.registers is None else jnp.concatenate([prefix, self.registers[...]])
        return jnp.concatenate([jnp.broadcast_to(prefix, (len(cells), *prefix.shape)), tokens], axis=1)


class DINOv2(_VisionTransformer):
    """DINOv2 (Oquab and others, 2023), with optional `registers` (Darcet and others, 2024). The defaults are small's.

    `positions` is the side of the grid of patches that it was trained on. Its patches have 14 px, and a pyramid needs
    strides that halve. So each cell of 16 px is shrunk to one patch.
    """

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        hidden: int = 1536,
        patch: int = 14,
        positions: int = 37,
        registers: int = 0,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            width, depth, heads, hidden, patch, registers, positions=positions, epsilon=1e-6, dtype=dtype, rngs=rngs
        )


class DINOv3(_VisionTransformer):
    """DINOv3's ViT (Siméoni and others, 2025). The defaults are ViT-S/16's, and the "plus" models are `gated`."""

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        hidden: int = 1536,
        patch: int = 16,
        registers: int = 4,
        rope_theta: float = 100.0,
        gated: bool = False,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = width, depth, heads, hidden, patch, registers
        super().__init__(*sizes, rope_theta=rope_theta, gated=gated, epsilon=1e-5, dtype=dtype, rngs=rngs)


class _Block(nnx.Module):
    """Only the factors of its products have `dtype`. Sums stay in float32, since a few tokens grow very large."""

    def __init__(
        self, drawn: Float[Array, "width _"], heads: int, hidden: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        def dense(kernel: Array) -> nnx.Linear:
            return nnx.Linear(len(kernel), kernel.shape[1], kernel_init=lambda *_: kernel, rngs=rngs)

        self.heads, self.dtype, width = heads, dtype, len(drawn)
        self.attention_norm, self.mlp_norm = (_make_layer_norm(width, epsilon, dtype, rngs) for _ in range(2))
        self.attention_scale, self.mlp_scale = nnx.Param(jnp.ones(width)), nnx.Param(jnp.ones(width))
        self.query, self.key, self.value, self.merge = map(dense, jnp.split(drawn[:, : 4 * width], 4, axis=1))
        widening, narrowing, gating = jnp.split(drawn[:, 4 * width :], [hidden, 2 * hidden], axis=1)
        self.widen, self.narrow = dense(widening), dense(narrowing.T)
        self.gate = dense(gating) if gating.size else None

    def __call__(self, tokens: Tokens, angles: Angles | None) -> Tokens:
        normed = self.attention_norm(tokens)
        queries, keys, values = (
            self._dense(layer, normed).reshape(*tokens.shape[:2], self.heads, -1)
            for layer in (self.query, self.key, self.value)
        )
        if angles is not None:
            queries, keys = _rotate(queries, angles), _rotate(keys, angles)
        attended = attend(queries, keys, values, dtype=self.dtype).reshape(tokens.shape)
        tokens += self.attention_scale[...] * self._dense(self.merge, attended)
        normed = self.mlp_norm(tokens)
        wide = self._dense(self.widen, normed)
        if self.gate is None:
            wide *= 0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5)  # JAX's own GELU goes by erfc, which is much slower.
        else:
            wide *= jax.nn.silu(self._dense(self.gate, normed))
        return tokens + self.mlp_scale[...] * self._dense(self.narrow, wide)

    def _dense(self, layer: nnx.Linear, tokens: Tokens) -> Tokens:
        return product(tokens, layer.kernel[...], self.dtype) + jnp.asarray(layer.bias)


def _compute_rotary_angles(rows: int, columns: int, head_width: int, theta: float) -> Angles:
    """Axial RoPE: half of the frequencies turn with a patch's row and half with its column, each scaled to ±1."""
    centres = np.stack(
        np.meshgrid(*((2 * np.arange(count) + 1) / count - 1 for count in (rows, columns)), indexing="ij"), -1
    )
    frequencies = theta ** -np.arange(0, 1, 4 / head_width)
    return np.tile((2 * np.pi * centres[..., None] * frequencies).reshape(rows * columns, -1), 2).astype(np.float32)


def _rotate(vectors: ByHead, angles: Angles) -> ByHead:
    first, second = jnp.split(vectors, 2, axis=-1)
    return vectors * np.cos(angles)[:, None] + join(-second, first) * np.sin(angles)[:, None]


def _make_layer_norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    """In float32 the variance takes two passes, which is more exact. In bfloat16, rounding would hide the gain."""
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=jnp.dtype(dtype) != jnp.float32, rngs=rngs)


def _bicubic(before: int, after: int) -> Float[np.ndarray, "after before"]:
    """The matrix of a resize. OpenCV's cubic is PyTorch's, and JAX's is another."""
    return cv2.resize(np.eye(before), (before, after), interpolation=cv2.INTER_CUBIC).astype(np.float32)


def _antialiased_bicubic(before: int, after: int) -> Float[np.ndarray, "after before"]:
    """The same for PyTorch's cubic with antialiasing, which is Pillow's."""
    return np.asarray(
        PIL.Image.fromarray(np.eye(before, dtype="f4")).resize((before, after), PIL.Image.Resampling.BICUBIC)
    )


def _resampled(grid: Float[Array, "_ _ width"], down: np.ndarray, across: np.ndarray) -> Float[Array, "_ _ width"]:
    rows = jnp.matmul(down, grid.reshape(len(grid), -1)).reshape(len(down), *grid.shape[1:])
    return jnp.matmul(across, rows)
