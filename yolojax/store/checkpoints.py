"""Orbax checkpoints of plain named arrays, which depend on no device layout. Each carries its hashes."""

import logging
import textwrap
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolojax.errors import InputError, TrainingError
from yolojax.filesystem import is_remote
from yolojax.networks.pure import Weights
from yolojax.progress import report_progress
from yolojax.runtime.devices import is_writer, wait_for_hosts
from yolojax.store.frozen_weights import MissingFrozenWeightsError, load_frozen_weights
from yolojax.store.migrations import TALLY_ORDER
from yolojax.store.run_directory import RunDirectory, read_checkpoint_digests
from yolojax.store.state import (
    EMA_ITEM,
    TrainState,
    deserialize_state,
    deserialize_weights,
    flatten_tree,
    hash_arrays,
    serialize_state,
    serialize_weights,
)

log = logging.getLogger(__name__)

MAX_TO_KEEP = 2  # The one before the last is the fallback.

_save_lock = threading.Lock()  # Orbax numbers its operations in a global counter.


def save_state(run: RunDirectory, state: TrainState, frozen_digest: str | None) -> None:
    """`frozen_digest` is what `save_frozen_weights` returned for the weights that `state` lacks."""
    state = jax.device_get(state)
    _save_items(run.checkpoints, int(state.step), serialize_state(state), frozen_digest)


def save_weights(run: RunDirectory, weights: Weights) -> None:
    """Stores imported `weights` as the EMA of step 0."""
    _save_items(run.checkpoints, 0, {EMA_ITEM: serialize_weights(weights)}, None)


def restore_state(run: RunDirectory, shapes: TrainState, frozen_shapes: Weights) -> tuple[TrainState, Weights]:
    """Returns the state and the frozen weights of the newest valid checkpoint, and sets damaged newer ones aside."""
    step, (state, frozen) = _read_newest(run, partial(read_state, run, shapes=shapes, frozen_shapes=frozen_shapes))
    damaged = [path for path in list_checkpoints(run.checkpoints) if int(path.name) > step]
    wait_for_hosts()
    for path in damaged if is_writer() else []:
        path.rename(run.checkpoints / f"damaged-{path.name}-{time.time_ns()}")
    return state, frozen


def restore_ema(run: RunDirectory, shapes: Weights) -> tuple[int, Weights]:
    """Returns the step of the newest valid checkpoint, and its EMA merged with the frozen weights."""

    def read_ema(step: int) -> Weights:
        path = run.checkpoints / str(step)
        frozen = load_frozen_weights(run, read_checkpoint_digests(path).get("frozen"))
        remaining = Weights(*({name: group[name] for name in group.keys() - frozen.by_name} for group in shapes))
        return deserialize_weights(_read_items(path, {EMA_ITEM: serialize_weights(remaining)})[EMA_ITEM]).merge(frozen)

    if not list_checkpoints(run.checkpoints):
        raise InputError(f"{run.path}: has no checkpoint yet.")
    return _read_newest(run, read_ema)


def read_state(run: RunDirectory, step: int, shapes: TrainState, frozen_shapes: Weights) -> tuple[TrainState, Weights]:
    """Returns the state and the frozen weights of `step`, and changes nothing in `run`."""
    path = run.checkpoints / str(step)
    if "frozen" in (digests := read_checkpoint_digests(path)):
        return deserialize_state(_read_items(path, serialize_state(shapes))), load_frozen_weights(
            run, digests["frozen"]
        )

    # Format 4 holds the frozen weights in both items, and the tally as a vector.
    complete, names = shapes.weights.merge(frozen_shapes), [name for name in TALLY_ORDER if name in shapes.tally]
    vector: Any = np.zeros(len(names), np.float32)
    stored_shapes = shapes._replace(weights=complete, ema=complete, tally=vector)
    stored: Any = deserialize_state(_read_items(path, serialize_state(stored_shapes)))
    weights, ema = shapes.weights.replaced(stored.weights.by_name), shapes.ema.replaced(stored.ema.by_name)
    state = stored._replace(weights=weights, ema=ema, tally=dict(zip(names, stored.tally, strict=True)))
    return state, frozen_shapes.replaced(stored.weights.by_name)


def list_checkpoints(directory: epath.Path) -> list[epath.Path]:
    """Returns the checkpoints in `directory`, newest first.

    In a bucket, Orbax writes in place, so one without its last file was interrupted and is left out. On a disk it
    writes aside and renames, so there such a checkpoint is damaged, and must be reported.
    """
    paths = [path for path in directory.iterdir() if path.name.isdigit()] if directory.exists() else []
    complete = [path for path in paths if not is_remote(path) or (path / "commit_success.txt").exists()]
    return sorted(complete, key=lambda path: -int(path.name))


def has_checkpoint(run: RunDirectory, step: int) -> bool:
    return run.checkpoints / str(step) in list_checkpoints(run.checkpoints)


def describe_error(error: Exception) -> str:
    """Shortens the message of `error`, since TensorStore's end in pages of context."""
    return f"{type(error).__name__}: {textwrap.shorten(str(error).split(' [', maxsplit=1)[0], 300)}"


@report_progress("Saving a checkpoint")
def _save_items(directory: epath.Path, step: int, items: Mapping[str, Any], frozen_digest: str | None) -> None:
    """The manager removes interrupted saves, and deletes older checkpoints only once this one is complete."""
    arguments = {name: ocp.args.StandardSave(flatten_tree(tree)) for name, tree in items.items()}
    digests = ocp.args.JsonSave({"frozen": frozen_digest} | {name: hash_arrays(tree) for name, tree in items.items()})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=MAX_TO_KEEP, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    try:
        _remove_partial_first_checkpoint(directory)
        with _save_lock, ocp.CheckpointManager(directory, options=options) as manager:
            manager.save(step, args=ocp.args.Composite(**arguments, sha256=digests), force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise TrainingError(
            f"{directory}: cannot save step {step}; earlier checkpoints are intact. {describe_error(error)}"
        ) from error


def _remove_partial_first_checkpoint(directory: epath.Path) -> None:
    """In a bucket that holds nothing else, the manager's own cleanup would remove the directory that it lists."""
    if not is_remote(directory):
        return
    if is_writer() and directory.exists() and not list_checkpoints(directory):
        for path in directory.iterdir():
            if path.name.isdigit():
                path.rmtree()
    wait_for_hosts()


def _read_newest[Result](run: RunDirectory, read_step: Callable[[int], Result]) -> tuple[int, Result]:
    reasons: list[str] = []
    for path in list_checkpoints(run.checkpoints):
        try:
            result = read_step(int(path.name))
        except MissingFrozenWeightsError:
            raise
        except Exception as error:  # Damage can surface as almost any exception.
            reasons.append(f"Checkpoint {path} is damaged ({describe_error(error)}).")
        else:
            if reasons:
                log.warning("%s Falling back to the checkpoint of step %s.", " ".join(reasons), path.name)
            return int(path.name), result
    # The cause may be temporary, as a network disk's outage is, so nothing is renamed.
    raise InputError(f"{' '.join(reasons)} No other is left. To train from the start, delete {run.checkpoints}.")


@report_progress("Reading a checkpoint")
def _read_items(path: epath.Path, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Reads without a manager, which would write to the directory and wait for the other hosts."""
    buffers = {
        name: flatten_tree(jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), tree))
        for name, tree in shapes.items()
    }
    arguments = {name: ocp.args.StandardRestore(arrays) for name, arrays in buffers.items()}
    stored = ocp.Checkpointer(ocp.CompositeCheckpointHandler()).restore(path, ocp.args.Composite(**arguments))
    items = {
        name: jax.tree.unflatten(jax.tree.structure(tree), [np.asarray(stored[name][key]) for key in buffers[name]])
        for name, tree in shapes.items()
    }
    digests = read_checkpoint_digests(path)
    if any(hash_arrays(tree) != digests.get(name) for name, tree in items.items()):
        raise ValueError("the arrays do not match their hash")
    return items
