"""What a network costs and which of its work is needless, read from its shapes and so the same on every device."""

import math
from collections import defaultdict
from functools import cache, partial
from operator import itemgetter
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from yolojax.networks.kernels import plain_forms
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.records import MAIN, Size

ACTIVATIONS_PER_OUTPUT = 4  # Before and after the normalisation and the activation, and a gradient.


def count_parameters(network: PureNetwork, image_size: Size) -> int:
    _, used = _live(network, image_size)
    return sum(array.size for name, array in network.shapes.params.items() if used.params[name])


def count_flops(network: PureNetwork, image_size: Size, **options: Any) -> int:
    """Two for each multiply-add in the convolutions and matrix products of one image's forward pass."""
    return 2 * _multiply_adds(_live(network, image_size, **options)[0])


@cache
def count_feature_flops(network: PureNetwork, image_size: Size) -> int:
    """The backbone's part of them."""
    return 2 * _multiply_adds(_trace_features(network, image_size))


def count_activations(network: PureNetwork, image_size: Size, *, with_backbone: bool) -> int:
    """Estimates the values that the backward pass keeps for one image, with each convolution's input unfolded."""
    count = _count_activations(_live(network, image_size)[0])
    return count if with_backbone else count - _count_activations(_trace_features(network, image_size))


@cache
def _trace_features(network: PureNetwork, image_size: Size) -> Jaxpr:
    strides, features = features_read(network, image_size), partial(network.apply, training=False, method="features")
    with plain_forms():
        read = jax.make_jaxpr(lambda *both: itemgetter(*strides)(features(*both)[0]))
        traced = read(network.shapes, _one_image(image_size))
    return dce_jaxpr(traced.jaxpr, [True] * len(strides))[0]


@cache
def features_read(network: PureNetwork, image_size: Size) -> tuple[int, ...]:
    """The strides of the backbone's features that any output depends on."""
    inputs = network.shapes, _one_image(image_size)
    features, _ = jax.eval_shape(partial(network.apply, training=False, method="features"), *inputs)
    traced = jax.make_jaxpr(lambda cached, *both: network.apply(*both, training=False, cached=cached)[0])
    jaxpr = traced(features, *inputs).jaxpr
    _, used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return tuple(stride for stride, is_read in zip(sorted(features), used, strict=False) if is_read)


def rounded_ahead(network: PureNetwork, image_size: Size, weights: Weights) -> Weights:
    """With each weight in bfloat16 that `features` would first round, which is a quarter of one image's work."""
    images = _one_image(image_size)
    jaxpr = jax.make_jaxpr(partial(network.apply, training=False, method="features"))(weights, images).jaxpr
    read_as = defaultdict(set)
    for equation in jaxpr.eqns:
        for variable in equation.invars:
            read_as[id(variable)].add(str(equation.params.get("new_dtype")))
    arrays, structure = jax.tree.flatten(weights)
    pairs = zip(arrays, jaxpr.invars, strict=False)
    rounded = [one.astype("bfloat16") if read_as[id(own)] == {"bfloat16"} else one for one, own in pairs]
    return jax.tree.unflatten(structure, rounded)


@cache
def _live(network: PureNetwork, image_size: Size, **options: Any) -> tuple[Jaxpr, Weights]:
    """The forward pass without the layers that feed no head, which XLA drops too, and which weights it reads."""
    inputs = network.shapes, _one_image(image_size)
    with plain_forms():
        traced = jax.make_jaxpr(lambda *both: network.apply(*both, training=False, **options)[0][MAIN])(*inputs)
    jaxpr, used = dce_jaxpr(traced.jaxpr, [True])
    return jaxpr, jax.tree.unflatten(jax.tree.structure(inputs), used)[0]


def _one_image(image_size: Size) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *image_size[::-1], 3), "uint8")


def _multiply_adds(jaxpr: Jaxpr) -> int:
    return sum(_own_multiply_adds(one) + sum(map(_multiply_adds, jaxprs_in_params(one.params))) for one in jaxpr.eqns)


def _count_activations(jaxpr: Jaxpr) -> int:
    count = 0
    for equation in jaxpr.eqns:
        if multiply_adds := _own_multiply_adds(equation):
            shape = getattr(equation.outvars[0].aval, "shape", ()) or (1,)
            count += multiply_adds // shape[-1] + ACTIVATIONS_PER_OUTPUT * math.prod(shape)
        count += sum(map(_count_activations, jaxprs_in_params(equation.params)))
    return count


def _own_multiply_adds(equation: JaxprEqn) -> int:
    if equation.primitive.name == "conv_general_dilated":
        summed = equation.params["dimension_numbers"].rhs_spec[1:]  # All of the kernel but its output axis.
    elif equation.primitive.name == "dot_general":
        (_, summed), _ = equation.params["dimension_numbers"]
    else:
        return 0
    kernel, result = (getattr(variable.aval, "shape", ()) for variable in (equation.invars[1], equation.outvars[0]))
    return math.prod(result) * math.prod(kernel[axis] for axis in summed)
