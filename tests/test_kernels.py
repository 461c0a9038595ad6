"""Each form for the CPU against the plain one, in its values and its gradients."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from yolojax.networks import kernels
from yolojax.networks.layers import ConvBlock
from yolojax.runtime.compilation import JittedFunction


def assert_both_forms_agree(function, *shapes):
    arguments = [np.random.default_rng(seed).normal(1, 2, shape).astype("f4") for seed, shape in enumerate(shapes)]

    def both():
        gradients = jax.grad(lambda given: jnp.sin(function(*given)).sum())
        return jax.jit(lambda given: (function(*given), gradients(given)))(arguments)

    with jax.default_matmul_precision("highest"):
        tuned = both()
        with kernels.plain_forms():
            plain = both()
    for pair in zip(jax.tree.leaves(tuned), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "inputs", "stride", "padding"), [(3, 1, 1, 1), (5, 1, 2, 2), (3, 3, 2, 1), (1, 6, 1, 0), (4, 6, 4, 0)]
)
def test_convolutions(size, inputs, stride, padding):
    convolve = partial(kernels.convolve, stride=stride, padding=padding)
    assert_both_forms_agree(convolve, (2, 9, 12, inputs if inputs > 1 else 6), (size, size, inputs, 6))


def test_the_halving_convolution():
    assert_both_forms_agree(partial(kernels.convolve, stride=2, padding=1), (2, 8, 12, 5), (3, 3, 5, 6))


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (2, 1), (3, 2), (5, 1)])
def test_pooling(size, stride):
    assert_both_forms_agree(partial(kernels.max_pool, size=size, stride=stride), (2, 9, 12, 3))
    features = np.random.default_rng(0).normal(size=(2, 9, 12, 3)).astype("f4")
    padding = [((size - 1) // 2, size // 2)] * 2
    native = partial(nnx.max_pool, window_shape=(size, size), strides=(stride, stride), padding=padding)
    with kernels.plain_forms():
        ours, theirs = (
            jax.jit(jax.grad(lambda given, pool=pool: jnp.sin(pool(given)).sum()))(features)
            for pool in (partial(kernels.max_pool, size=size, stride=stride), native)
        )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    pooled = jax.eval_shape(partial(kernels.max_pool, size=size, stride=stride), np.zeros((1, 9, 12, 1), "f4"))
    assert pooled.shape[1:3] == (-(-9 // stride), 12 // stride)


@pytest.mark.parametrize("lacks_avx512", [False, True])
def test_a_product_rounds_its_factors_and_not_its_sums(lacks_avx512, monkeypatch):
    monkeypatch.setattr(kernels, "LACKS_AVX512", lacks_avx512)
    factors = np.random.default_rng(0).normal(size=(2, 64, 64)).astype("f4")
    left, right = factors.astype(jnp.bfloat16).astype("f8")
    product = JittedFunction(partial(kernels.product, dtype=jnp.bfloat16))(*factors)
    np.testing.assert_allclose(product, left @ right, atol=1e-4)


def test_batch_norm():
    assert_both_forms_agree(lambda *given: kernels.normalise(*given, jax.nn.silu)[0], (3, 5, 4, 6), 6, 6)


def test_a_block_is_flaxs_convolution_and_batch_norm():
    @jax.jit
    def compute_output_pairs(images):
        block, pairs = ConvBlock(3, 4, dtype=jnp.float32, rngs=nnx.Rngs(0)), []
        norm = nnx.BatchNorm(4, momentum=0.9, rngs=nnx.Rngs(0))
        for mode in (nnx.Module.train, nnx.Module.eval):
            mode(block), mode(norm)
            pairs.append((block(images), jax.nn.silu(norm(block.conv(images)))))
        return pairs

    for actual, expected in compute_output_pairs(np.random.default_rng(0).normal(size=(2, 6, 6, 3)).astype("f4")):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
