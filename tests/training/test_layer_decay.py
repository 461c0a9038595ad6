import jax
import numpy as np
import pytest

from yolojax.training.optimizers import SGD, Hyperparameters, Linear, OptimizerWrapper


def test_rate_falls_by_the_layer_decay_towards_the_embedding():
    expected = {
        "neck.kernel": 1,
        "backbone.norm.scale": 0.1,
        "backbone.blocks.2.query.kernel": 0.1,
        "backbone.blocks.1.query.kernel": 0.05,
        "backbone.blocks.0.query.kernel": 0.025,
        "backbone.patches.kernel": 0.0125,
        "backbone.positions": 0.0125,
    }
    hyper = Hyperparameters(10, 1.0, 0.1, 0.0, 1.0, (), 0.0, 0.0, 100.0, layer_decay=0.5)
    optimizer, params = OptimizerWrapper(SGD(), Linear(), hyper), dict.fromkeys(expected, np.float32(1))
    updates, _ = jax.jit(OptimizerWrapper.compute_updates)(
        optimizer, params, params, optimizer.initialize_state(params), 0
    )
    assert {name: -float(update) for name, update in updates.items()} == pytest.approx(expected)
