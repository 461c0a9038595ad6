"""Muon's Newton-Schulz iteration (Jordan and others, 2024), on all convolution kernels of one shape at once."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

COEFFICIENTS = 3.4445, -4.7750, 2.0315
ITERATION_COUNT = 5
UPDATE_RMS = 0.2  # Gives Muon's updates the size of Adam's, so that one learning rate serves both.

Matrices = Float[Array, "kernels rows columns"]


def orthogonalize_kernels(kernels: Any, dtype: DTypeLike) -> Any:
    """Orthogonalizes each kernel of norm 1 in the pytree `kernels`, as a matrix, and scales it to `UPDATE_RMS`."""
    leaves, structure = jax.tree.flatten(kernels)
    indices_by_shape = defaultdict(list)
    for index, kernel in enumerate(leaves):
        indices_by_shape[math.prod(kernel.shape[:-1]), kernel.shape[-1]].append(index)
    for (rows, columns), indices in indices_by_shape.items():
        matrices = jnp.stack([leaves[index].reshape(rows, columns) for index in indices]).astype(dtype)
        matrices = _iterate(matrices.mT).mT if rows > columns else _iterate(matrices)
        matrices = matrices.astype(jnp.float32) * (UPDATE_RMS * math.sqrt(max(rows, columns)))
        for index, matrix in zip(indices, matrices, strict=True):
            leaves[index] = matrix.reshape(leaves[index].shape)
    return jax.tree.unflatten(structure, leaves)


def _iterate(matrices: Matrices) -> Matrices:
    """`matrices` have no more rows than columns."""
    (linear, cubic, quintic), gram = COEFFICIENTS, matrices @ matrices.mT
    identity = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)

    def iterate_on_matrices(_: Array, matrices: Matrices) -> Matrices:
        gram = matrices @ matrices.mT
        return linear * matrices + (cubic * gram + quintic * (gram @ gram)) @ matrices

    def iterate_on_gram(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, product = carry
        factor = linear * identity + cubic * gram + quintic * (gram @ gram)
        return factor @ gram @ factor, factor @ product

    # The loop is unrolled on an accelerator. A CPU would only spend longer compiling.
    repeat = partial(jax.lax.fori_loop, 0, ITERATION_COUNT, unroll=jax.default_backend() != "cpu")
    if matrices.dtype != jnp.float32:
        return repeat(iterate_on_matrices, matrices)
    # The same iteration on the small Gram matrices. Their condition number is the square, too much for bfloat16.
    return repeat(iterate_on_gram, (gram, identity))[1] @ matrices
