"""The partial self-attention (PSA) of YOLOv10 and YOLO11 (Wang and others, 2024)."""

import jax.numpy as jnp
from flax import nnx

from yolojax.networks.kernels import attend
from yolojax.networks.layers import Conv, Features, join

HEAD_WIDTH = 64


class AttentionBlock(nnx.Module):
    """A transformer's block, of convolutions. A depthwise one on the values stands in for positions."""

    def __init__(self, conv: Conv, width: int) -> None:
        self.heads = max(1, width // HEAD_WIDTH)
        self.key_width = width // self.heads // 2
        self.project = conv(width, width + 2 * self.heads * self.key_width, 1, activation="linear")
        self.position = conv(width, width, groups=width, activation="linear")
        self.merge = conv(width, width, 1, activation="linear")
        self.mlp = nnx.Sequential(conv(width, 2 * width, 1), conv(2 * width, width, 1, activation="linear"))

    def __call__(self, features: Features) -> Features:
        batch, rows, columns, _ = features.shape
        by_head = self.project(features).reshape(batch, rows * columns, self.heads, -1)
        queries, keys, values = jnp.split(by_head, [self.key_width, 2 * self.key_width], axis=-1)
        attended = attend(queries, keys, values, dtype=features.dtype).reshape(features.shape)
        features += self.merge(attended + self.position(values.reshape(features.shape)))
        return features + self.mlp(features)


class C2PSA(nnx.Module):
    """Only half of the channels go through attention."""

    def __init__(self, conv: Conv, width: int, depth: int) -> None:
        self.split = conv(width, width, 1)
        self.blocks = nnx.Sequential(*(AttentionBlock(conv, width // 2) for _ in range(depth)))
        self.merge = conv(width, width, 1)

    def __call__(self, features: Features) -> Features:
        around, through = jnp.split(self.split(features), 2, axis=-1)
        return self.merge(join(around, self.blocks(through)))
