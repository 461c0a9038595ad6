"""The few operations that take a network's time, each in its plain form and in a form that XLA's CPU code runs faster.

The choice is made here alone, by back end. Both forms take the same weights, and the tests hold them equal.
"""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Features = Float[Array, "batch _ _ _"]
Kernel = Float[Array, "size size inputs outputs"]
Channels = Float[Array, "channels"]
ByHead = Float[Array, "batch tokens heads _"]
Activation = Callable[[Array], Array]

FEW_PRODUCTS = 27
EPSILON = 1e-5  # BatchNorm's, in Darknet, PyTorch and Flax alike.
LACKS_AVX512 = "X86_V4" in np.show_config("dicts").get("SIMD Extensions", {}).get("not found", ())  # False on Arm.

_plain, _stacked_kernels = ContextVar("plain", default=False), ContextVar("stacked_kernels", default=False)


def plain_forms() -> AbstractContextManager[Any]:
    """For tracing a program that will be counted, or run elsewhere."""
    return _enable(_plain)


def stacked_kernel_forms() -> AbstractContextManager[Any]:
    """For tracing under a `vmap` over the weights, which would turn each convolution into a slow, grouped one."""
    return _enable(_stacked_kernels)


@contextmanager
def _enable(flag: ContextVar[bool]) -> Generator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def _for_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _plain.get()


def convolve(features: Features, kernel: Kernel, stride: int, padding: int) -> Features:
    """The kernel's inputs may be a group's share of the channels."""
    size, _, inputs, outputs = kernel.shape
    groups = features.shape[-1] // inputs
    plain = partial(_convolution, stride=stride, padding=padding)
    shifted = partial(_shifted_products, stride=stride, padding=padding)
    if _stacked_kernels.get() and groups == 1:
        return (
            _patch_product(features, kernel)
            if size == stride and not padding
            else _unfolded_product(features, kernel, stride, padding)
        )
    if not _for_cpu():
        return plain(features, kernel)
    if groups == outputs and inputs == 1:
        return shifted(features, kernel)
    if groups == 1 and size == stride and not padding:
        return (_unless_differentiated(_patch_product, plain) if size == 1 else _patch_product)(features, kernel)
    if groups == 1 and size * size * inputs <= FEW_PRODUCTS:
        return _unless_differentiated(shifted, plain)(features, kernel)
    if (groups, size, stride, padding) == (1, 3, 2, 1) and not any(side % 2 for side in features.shape[1:3]):
        return _halve(features, kernel)
    return plain(features, kernel)


def _convolution(features: Features, kernel: Kernel, stride: int, padding: int) -> Features:
    layout, groups = ("NHWC", "HWIO", "NHWC"), features.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        features, kernel, (stride, stride), [(padding, padding)] * 2, None, None, layout, groups
    )


def _shifted_products(features: Features, kernel: Kernel, stride: int, padding: int) -> Features:
    """One loop over the map, for a depthwise kernel or for one on an image's three colours."""
    size, _, inputs, outputs = kernel.shape
    taps = [part for tap in _list_taps(features, size, stride, padding) for part in _shifted(tap, inputs, inputs, 3)]
    return reduce(jnp.add, map(jnp.multiply, taps, kernel.reshape(-1, outputs), strict=True))


def _unfolded_product(features: Features, kernel: Kernel, stride: int, padding: int) -> Features:
    """One matrix product with shifted copies of the map (im2col)."""
    patches = jnp.concatenate(_list_taps(features, len(kernel), stride, padding), axis=-1)
    return project_channels(patches, kernel.reshape(-1, kernel.shape[-1]))


def _list_taps(features: Features, size: int, stride: int, padding: int) -> list[Features]:
    """Returns the map that each tap of a `size` × `size` kernel reads, row by row."""
    rows = _shifted(jnp.pad(features, [(0, 0), *[(padding, padding)] * 2, (0, 0)]), size, stride, axis=1)
    return [tap for row in rows for tap in _shifted(row, size, stride, axis=2)]


def _patch_product(features: Features, kernel: Kernel) -> Features:
    """One matrix product, for a kernel as large as its stride."""
    size, (batch, rows, columns, channels) = len(kernel), features.shape
    rows, columns = rows // size, columns // size
    blocks = features[:, : rows * size, : columns * size].reshape(batch, rows, size, columns, size * channels)
    patches = jnp.concatenate(jnp.unstack(blocks, axis=2), axis=-1)  # Faster than a transpose.
    return project_channels(patches, kernel.reshape(-1, kernel.shape[-1]))


def project_channels(features: Features, kernel: Float[Array, "inputs outputs"]) -> Features:
    """Returns `features @ kernel`."""
    return (_project_with_direct_gradient if _for_cpu() else jnp.matmul)(features, kernel)


def _project_backward(saved: tuple[Features, Array], gradient: Features) -> tuple[Features, Array]:
    """JAX's own rule computes the transpose of the kernel's gradient, for which XLA first transposes `gradient`."""
    features, kernel = saved
    return gradient @ kernel.T, features.reshape(-1, len(kernel)).T @ gradient.reshape(-1, kernel.shape[1])


_project_with_direct_gradient = jax.custom_vjp(lambda features, kernel: features @ kernel)
_project_with_direct_gradient.defvjp(
    lambda features, kernel: (features @ kernel, (features, kernel)), _project_backward
)


@jax.custom_vjp
def _halve(features: Features, kernel: Kernel) -> Features:
    return _convolution(features, kernel, stride=2, padding=1)


def _halve_backward(saved: tuple[Features, Kernel], gradient: Features) -> tuple[Features, Kernel]:
    """XLA would spread the gradient out with zeros, and multiply those too. Here each cell gives its four at once."""
    features, kernel = saved
    (of_kernel,) = jax.vjp(partial(_convolution, features, stride=2, padding=1), kernel)[1](gradient)
    # Along an axis, an even cell is reached by the middle tap, and an odd one by the last and by its neighbour's first.
    taps = jnp.pad(kernel, [(1, 0), (1, 0), (0, 0), (0, 0)]).reshape(2, 2, 2, 2, *kernel.shape[2:])
    by_phase = taps[::-1, :, ::-1].transpose(0, 2, 5, 1, 3, 4).reshape(2, 2, kernel.shape[3], -1)
    padded = jnp.pad(gradient, [(0, 0), (0, 1), (0, 1), (0, 0)])
    return depth_to_space(_convolution(padded, by_phase, stride=1, padding=0)), of_kernel


_halve.defvjp(lambda *both: (_halve(*both), both), _halve_backward)


def upsample(features: Features, factor: int = 2) -> Features:
    """Nearest-neighbour upsampling."""
    return (_repeat_with_sliced_gradient if _for_cpu() else _repeat_cells)(features, factor)


def _repeat_cells(features: Features, factor: int) -> Features:
    return jnp.repeat(jnp.repeat(features, factor, axis=1), factor, axis=2)


def _repeat_backward(factor: int, _: None, gradient: Features) -> tuple[Features]:
    """Adds slices, since XLA's CPU code is slow to reduce over short inner axes."""
    for axis in (1, 2):
        gradient = reduce(jnp.add, _shifted(gradient, factor, factor, axis))
    return (gradient,)


_repeat_with_sliced_gradient = jax.custom_vjp(_repeat_cells, nondiff_argnums=(1,))
_repeat_with_sliced_gradient.defvjp(lambda *arguments: (_repeat_cells(*arguments), None), _repeat_backward)


def depth_to_space(features: Features) -> Features:
    """Each cell becomes four, with a quarter of its channels each."""
    batch, rows, columns, channels = features.shape
    return features.reshape(batch, rows, columns, 2, -1).swapaxes(2, 3).reshape(batch, 2 * rows, -1, channels // 4)


def _unless_differentiated(usual: Callable[..., Features], other: Callable[..., Features]) -> Callable[..., Features]:
    """For a form whose own gradient is the worse one."""
    either = jax.custom_jvp(lambda *arguments: usual(*arguments))
    either.defjvp(partial(jax.jvp, other))
    return either


def product(left: Float[Array, "..."], right: Float[Array, "..."], dtype: DTypeLike) -> Float[Array, "..."]:
    """Of factors in `dtype`, summed in float32. Only in this form does a CPU use its bfloat16 instructions."""
    left, right = left.astype(dtype), right.astype(dtype)
    if _for_cpu() and LACKS_AVX512:  # XLA's stand-in for those instructions is slower than float32 itself.
        left, right = left.astype(jnp.float32), right.astype(jnp.float32)
    return (_widening_product if _for_cpu() or left.dtype == jnp.float32 else _product_with_narrow_gradient)(
        left, right
    )


def _widening_product(left: Float[Array, "..."], right: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _narrow_backward(factors: tuple[Array, Array], gradient: Float[Array, "..."]) -> tuple[Array, Array]:
    """Rounds `gradient` to the type of `factors`. At the precision `highest`, float32 would use no tensor cores."""
    return jax.vjp(jnp.matmul, *factors)[1](gradient.astype(factors[0].dtype))


_product_with_narrow_gradient = jax.custom_vjp(_widening_product)
_product_with_narrow_gradient.defvjp(lambda *factors: (_widening_product(*factors), factors), _narrow_backward)


def attend(queries: ByHead, keys: ByHead, values: ByHead, *, dtype: DTypeLike) -> ByHead:
    """Scaled dot-product attention. Dividing the result, and not the weights, saves a pass over all pairs."""
    queries, keys, values = (one.swapaxes(1, 2) for one in (queries * queries.shape[-1] ** -0.5, keys, values))
    logits = product(queries, keys.swapaxes(2, 3), dtype)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    return (product(weights, values, dtype) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def max_pool(features: Features, size: int = 2, stride: int = 2) -> Features:
    """Padded as Darknet pads, which for odd sizes is as PyTorch does."""
    before = (size - 1) // 2
    after = [max(0, size - 1 - before - (side - 1) % stride) for side in features.shape[1:3]]
    padding = [(0, 0), (before, after[0]), (before, after[1]), (0, 0)]
    features = jnp.pad(features, padding, constant_values=-jnp.inf)
    shifted = partial(_shifted_maxima, size=size, stride=stride)
    if _for_cpu():
        return shifted(features)
    # The gradient of XLA's own pooling is a select-and-scatter, which a deterministic GPU refuses or does slowly.
    plain = partial(nnx.max_pool, window_shape=(size, size), strides=(stride, stride))
    return _unless_differentiated(plain, shifted)(features)


def _shifted_maxima(features: Features, size: int, stride: int) -> Features:
    for axis in (1, 2):
        features = reduce(jnp.maximum, _shifted(features, size, stride, axis))
    return features


def normalise(
    features: Features, scale: Channels, bias: Channels, activate: Activation, epsilon: float = EPSILON
) -> tuple[Features, Channels, Channels]:
    """BatchNorm by the batch's own statistics, then the activation. Also gives the mean and the variance."""
    wide = jax.lax.stop_gradient(features.astype(jnp.float32)) if _for_cpu() else features.astype(jnp.float32)
    mean = wide.mean((0, 1, 2))
    variance = (jnp.square(wide).mean((0, 1, 2)) - jnp.square(mean)).clip(min=0)
    apply = _normalise_with_short_gradient if _for_cpu() else normalise_by
    return apply(features, scale, bias, mean, variance, activate, epsilon), mean, variance


def normalise_by(
    features: Features,
    scale: Channels,
    bias: Channels,
    mean: Channels,
    variance: Channels,
    activate: Activation,
    epsilon: float,
) -> Features:
    """BatchNorm folded into one multiply and add, which share the activation's pass over the map."""
    factor = scale * jax.lax.rsqrt(variance + epsilon)
    return activate(features * factor + (bias - mean * factor)).astype(features.dtype)


def _forward(*arguments: Any) -> tuple[Features, tuple[Array, ...]]:
    return normalise_by(*arguments), arguments[:-2]


def _backward(activate: Activation, epsilon: float, saved: tuple[Array, ...], gradient: Features) -> tuple[Array, ...]:
    """Two sums over the map, where differentiating the statistics step by step takes five."""
    features, scale, bias, mean, variance = saved
    inverse = jax.lax.rsqrt(variance + epsilon)
    standard = (features - mean) * inverse
    (inner,) = jax.vjp(activate, standard * scale + bias)[1](gradient.astype(jnp.float32))
    of_bias, of_scale = inner.sum((0, 1, 2)), (inner * standard).sum((0, 1, 2))
    count = features.size // len(scale)
    of_features = scale * inverse * (inner - of_bias / count - standard * (of_scale / count))
    return of_features.astype(features.dtype), of_scale, of_bias, jnp.zeros_like(mean), jnp.zeros_like(variance)


_normalise_with_short_gradient = jax.custom_vjp(normalise_by, nondiff_argnums=(5, 6))
_normalise_with_short_gradient.defvjp(_forward, _backward)


def _shifted(padded: Features, size: int, stride: int, axis: int) -> list[Features]:
    """What each tap of a kernel sees, along one axis."""
    length = padded.shape[axis] - size + 1
    return [jax.lax.slice_in_dim(padded, tap, tap + length, stride, axis) for tap in range(size)]
