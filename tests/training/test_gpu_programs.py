"""The forms that only an accelerator takes: their results on a CPU, and the programs that they lower to for CUDA."""

import math
import re
from collections import Counter
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.detection import assigners
from yolojax.networks import kernels
from yolojax.records import TrainBatch
from yolojax.runtime.compilation import with_true_float32
from yolojax.runtime.devices import choose_default_precision
from yolojax.store.state import flatten_tree
from yolojax.training import step
from yolojax.training.group_trainer import describe_group_arguments
from yolojax.training.optimizers import Bfloat16Muon, Hyperparameters, Muon
from yolojax.training.plan import plan_run

KERNEL_OPERATIONS = "convolution", "dot_general", "reduce", "reduce_window", "gather", "scatter", "sort", "concatenate"


def lower_step_for_cuda(config, overrides, data):
    plan = plan_run(load_requested_config(config, overrides | {"train.precision": "bfloat16"}), open_dataset(str(data)))
    (state, frozen), batch = plan.state_shapes, TrainBatch(*plan.make_batches().at(0), {})
    traced = jax.jit(with_true_float32(step.accumulate_and_apply_gradients)).trace(
        plan.step_spec, plan.make_constants(frozen), state, batch
    )
    return plan, traced.lower(lowering_platforms=("cuda",)).as_text()


def list_products(text):
    """Returns the multiply-adds and the factors' types of each matrix product."""
    products = []
    for line in re.findall(r"stablehlo.dot_general.*", text):
        (left, left_type), (_, right_type), (result, _) = re.findall(r"tensor<([\dx]*)(\w+)>", line)
        sizes = [[int(size) for size in shape.split("x") if size] for shape in (left, result)]
        axes = re.findall(r"\d", re.search(r"contracting_dims = \[(.*?)\]", line)[1])
        products.append(
            (math.prod(sizes[1]) * math.prod(sizes[0][int(axis)] for axis in axes), {left_type, right_type})
        )
    return products


@pytest.mark.slow
def test_bfloat16_step_with_dinov2_trained_has_no_large_float32_product_loop_or_sort(shapes, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    overrides = {"backbone": "dinov2(depth=4)", "train.frozen": None, "image_size": (352, 480), "train.batch_size": 16}
    plan, text = lower_step_for_cuda("finetune", overrides, shapes)
    products = list_products(text)
    smallest_dense_product = 16 * 661 * 384 * 384
    assert sum(size >= smallest_dense_product for size, _ in products) >= 4 * 8 * 3  # Blocks, products, passes.
    assert max(size for size, types in products if "f32" in types) < smallest_dense_product / 4
    assert all(line.endswith("xbf16>") for line in re.findall(r"stablehlo.convolution.*", text))
    assert not re.findall(r"stablehlo.while|stablehlo.sort|top_k", text)

    kernel_shapes = [shape.shape for shape in plan.step_spec.model.network.shapes.params.values() if shape.ndim == 4]
    muon_products = re.findall(r"dot_general.*batching_dims = \[0\] x \[0\].*xbf16>\n", text)
    assert 0 < len(muon_products) <= 5 * 3 * len(set(kernel_shapes)) < 5 * 3 * len(kernel_shapes)


@pytest.mark.slow
def test_group_of_runs_has_no_convolution_and_about_the_operations_of_one_run(shapes, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    overrides = {"backbone": "dinov2(depth=4)", "image_size": (128, 96)}
    monkeypatch.setattr("yolojax.training.plan._require_trained_weights", lambda *_: None)
    plan = plan_run(load_requested_config("finetune", overrides), open_dataset(str(shapes)))
    state, frozen = plan.state_shapes
    inputs = plan.step_spec, plan.make_constants(frozen), state, [plan.batch_shapes] * 10

    def count_operations(traced):
        return Counter(re.findall(r"stablehlo\.(\w+)", traced.lower(lowering_platforms=("cuda",)).as_text()))

    single = count_operations(jax.jit(step.scan_train_steps).trace(*inputs, np.ones(10, bool)))
    scan_group = jax.jit(step.scan_group_steps, static_argnames="sharding")
    pair, sixteen = (count_operations(scan_group.trace(*describe_group_arguments(*inputs, width))) for width in (2, 16))
    assert pair == sixteen
    assert single["convolution"] > 0
    assert sixteen["convolution"] == 0
    assert sixteen["while"] == single["while"] == 1
    # XLA fuses the elementwise operations into those that start a kernel.
    single_count, group_count = (sum(counts[name] for name in KERNEL_OPERATIONS) for counts in (single, sixteen))
    assert single_count < 600
    assert group_count <= 1.15 * single_count


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 1, 0), (4, 4, 0), (6, 2, 2)])
def test_stacked_kernel_form_matches_the_convolution_and_its_gradients(size, stride, padding):
    rng = np.random.default_rng(size)
    features, kernel = (rng.normal(size=shape).astype("f4") for shape in [(2, 9, 12, 3), (size, size, 3, 5)])

    def compute_loss(features, kernel):
        return jnp.sin(kernels.convolve(features, kernel, stride, padding)).sum()

    results = []
    for forms in (kernels.plain_forms, kernels.stacked_kernel_forms):
        with forms():
            results.append(jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(features, kernel))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-3), *results)


@pytest.mark.parametrize("count", [1, 3, 10, 40])
def test_argmax_passes_select_the_slots_of_a_stable_sort(count):
    rng = np.random.default_rng(count)
    fit = np.where(rng.random((50, 40)) < rng.random((50, 1)), rng.integers(4, size=(50, 40)), -np.inf).astype("f4")
    expected = np.argsort(np.argsort(-fit, kind="stable"), kind="stable") < count
    is_candidate = np.isfinite(fit)
    actual = jax.jit(assigners._select_by_argmax, static_argnums=1)(fit, count)
    np.testing.assert_array_equal(actual & is_candidate, expected & is_candidate)


@pytest.mark.parametrize(("component", "tolerance"), [(Muon(), 1e-4), (Bfloat16Muon(), 0.1)])
def test_muon_matches_optax_in_its_updates_and_its_state(component, tolerance):
    shapes = [(3, 3, 8, 16), (3, 3, 8, 16), (1, 1, 8, 32), (1, 1, 16, 16), (16,)]
    params, gradients = (
        {
            str(index): np.random.default_rng([seed, index]).normal(size=shape).astype("f4")
            for index, shape in enumerate(shapes)
        }
        for seed in (0, 1)
    )
    axes = {
        name: optax.contrib.MuonDimensionNumbers((0, 1, 2), 3) if array.ndim == 4 else None
        for name, array in params.items()
    }
    reference = optax.contrib.muon(
        lambda _: 0.1, weight_decay=0.05, consistent_rms=0.2, muon_weight_dimension_numbers=axes
    )
    optimizer = component(lambda _: 0.1, Hyperparameters(10, 0.1, 1, 0, 0, (), 0.9, 0.05, 10))
    expected, expected_state = jax.jit(reference.update)(gradients, reference.init(params), params)
    actual, state = jax.jit(optimizer.update)(gradients, optimizer.init(params), params, step=0)
    for name in params:
        assert np.linalg.norm(actual[name] - expected[name]) < tolerance * np.linalg.norm(expected[name])
    jax.tree.map(np.testing.assert_allclose, flatten_tree(state), flatten_tree(expected_state))


def test_narrow_gradient_of_a_product_is_close_to_that_of_float32():
    left, right, gradient = (np.random.default_rng(0).normal(size=shape) for shape in [(2, 5, 64), (64, 7), (2, 5, 7)])
    with kernels.plain_forms():
        result, backward = jax.vjp(lambda *factors: kernels.product(*factors, jnp.bfloat16), left, right)
    assert result.dtype == jnp.float32
    expected = gradient @ right.T, np.einsum("bti,bto->io", left, gradient)
    for actual, exact in zip(backward(gradient.astype("f4")), expected, strict=True):
        assert np.linalg.norm(actual - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize(("backend", "attributes", "expected"), [
    ("gpu", {"compute_capability": "7.5"}, "float32"), ("gpu", {"compute_capability": "8.0"}, "bfloat16"),
    ("gpu", {"compute_capability": "10.0"}, "bfloat16"), ("tpu", {}, "bfloat16"), ("cpu", {}, "float32"),
])  # fmt: skip
def test_default_precision_is_bfloat16_only_where_it_is_native(backend, attributes, expected, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**attributes)])
    assert choose_default_precision() == expected
