"""What a checkpoint holds, and the names that it is stored under. These must never change.

Below them come the paths of a network's modules and of an optimizer's state, which tests/stored/names.json pins.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from yolojax.networks.pure import Weights

EMA_ITEM, TRAINING_ITEM = "average", "training"  # The two items of a checkpoint.


class TrainState(NamedTuple):
    """All that changes during a run. `weights` and `ema` lack the frozen submodules."""

    step: Int[Array, ""]
    weights: Weights
    ema: Weights  # The exponential moving average of `weights`, which evaluation and prediction use.
    opt_state: Any
    tally: dict[str, Float[Array, ""]]  # The sum of each metric since the last logged row, and the count `steps`.
    method_params: dict[str, Array]  # The trainable parameters of `train.method`.
    method_state: Any


def serialize_weights(weights: Weights) -> dict[str, Any]:
    return {"parameters": weights.params, "statistics": weights.batch_stats}


def deserialize_weights(stored: Mapping[str, Any]) -> Weights:
    return Weights(params=stored["parameters"], batch_stats=stored["statistics"])


def serialize_state(state: TrainState) -> dict[str, Any]:
    training = {
        "step": state.step,
        "weights": serialize_weights(state.weights),
        "optimizer": state.opt_state,
        "tally": state.tally,
        "method": {"parameters": state.method_params, "state": state.method_state},
    }
    return {EMA_ITEM: serialize_weights(state.ema), TRAINING_ITEM: training}


def deserialize_state(items: Mapping[str, Any]) -> TrainState:
    training = items[TRAINING_ITEM]
    weights, ema = deserialize_weights(training["weights"]), deserialize_weights(items[EMA_ITEM])
    method = training["method"]["parameters"], training["method"]["state"]
    return TrainState(training["step"], weights, ema, training["optimizer"], training["tally"], *method)


def flatten_tree(tree: Any) -> dict[str, Any]:
    """Returns each array of `tree` by its dotted path."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): array for path, array in leaves}


def hash_arrays(tree: Any) -> str:
    """Returns the SHA-256 of the paths and the bytes of the arrays in `tree`."""
    digest = hashlib.sha256()
    for name, array in sorted(flatten_tree(tree).items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()


def hash_weights(weights: Weights) -> str:
    return hash_arrays(serialize_weights(weights))
