"""Frozen weights, stored once for a run or a study in a file that is named by their digest."""

from contextlib import suppress

import jax
import safetensors.numpy

from yolojax import filesystem
from yolojax.errors import InputError
from yolojax.networks.pure import Weights
from yolojax.store.run_directory import RunDirectory
from yolojax.store.state import deserialize_weights, flatten_tree, hash_weights, serialize_weights


class MissingFrozenWeightsError(InputError):
    """The file is absent or damaged. The checkpoints that refer to it are intact."""


def save_frozen_weights(run: RunDirectory, weights: Weights) -> str | None:
    """Stores `weights` for `run` unless they are stored already. Returns their digest, or None if they are empty."""
    if not weights.by_name:
        return None
    digest = hash_weights(weights := jax.device_get(weights))
    path = run.find_frozen_weights_file(digest)
    with filesystem.lock_directory(path.parent, blocking=True):  # The jobs of a sweep all start at once.
        with suppress(MissingFrozenWeightsError):
            load_frozen_weights(run, digest)
            return digest
        filesystem.write_bytes(path, safetensors.numpy.save(flatten_tree(serialize_weights(weights))))
    return digest


def load_frozen_weights(run: RunDirectory, digest: str | None) -> Weights:
    """Returns the weights that `save_frozen_weights` returned `digest` for."""
    groups: dict[str, dict[str, object]] = serialize_weights(Weights({}, {}))
    if digest is None:
        return deserialize_weights(groups)
    path = run.find_frozen_weights_file(digest)
    with suppress(OSError, safetensors.SafetensorError, KeyError):
        for stored_name, array in safetensors.numpy.load(path.read_bytes()).items():
            group, _, name = stored_name.partition(".")
            groups[group][name] = array
    if hash_weights(weights := deserialize_weights(groups)) != digest:
        raise MissingFrozenWeightsError(
            f"{run.path}: its frozen weights are {'damaged' if path.exists() else 'missing'}. Copy"
            f" {path.parent.name}/{path.name} from the study that trained it into {path.parent}, or run `train` with"
            " this workdir, which reads them again from their source."
        )
    return weights
