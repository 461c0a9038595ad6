"""A finished or imported run, loaded so that another can start from it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from yolojax.config.user_code import get_backbone_spec
from yolojax.data.copies import Mark
from yolojax.errors import InputError
from yolojax.models.loading import StoredModel, load_model
from yolojax.store import checkpoints, wandb_artifacts
from yolojax.store.data_leakage import read_training_images
from yolojax.store.run_directory import RunDirectory
from yolojax.store.state import hash_arrays
from yolojax.training.initialization import hub_checkpoint


class SourceRun(NamedTuple):
    path: str  # As a config names it, valid from any directory.
    directory: RunDirectory
    stored: StoredModel
    backbone: str
    arrays: dict[str, np.ndarray]
    digest: str
    training_images: tuple[Mark, ...]
    revision: str | None = None  # Of a checkpoint from the model hub.


def adjust_variances_for_epsilon(
    arrays: Mapping[str, np.ndarray], source_epsilon: float, target_epsilon: float
) -> dict[str, np.ndarray]:
    """Returns `arrays` for `target_epsilon`. BatchNorm reads only variance plus epsilon, so that sum is kept."""
    offset = source_epsilon - target_epsilon
    return {name: array + offset if name.endswith(".norm.var") else array for name, array in arrays.items()}


def load_source_run(path: str, *, trust_code: bool) -> SourceRun:
    """`path` is a directory, a hub checkpoint or a W&B artifact. Raises InputError if its weights may still change."""
    if path.startswith(hub_checkpoint.PREFIX):
        directory, revision = hub_checkpoint.import_hub_checkpoint(path)
        return load_source_run(str(directory), trust_code=trust_code)._replace(path=path, revision=revision)
    if path.startswith(wandb_artifacts.PREFIX):
        source, directory = wandb_artifacts.download_run(path)
        return load_source_run(str(directory), trust_code=trust_code)._replace(path=source)
    run = RunDirectory(path)
    record = run.read_record()
    if not checkpoints.has_checkpoint(run, record["steps"]) and record.get("resumable", True):
        raise InputError(f"{run.path}: has not finished, so its weights would still change. Finish it first.")
    return _load_cached(str(run.path), record["id"], trust_code)


@lru_cache(maxsize=4)
def _load_cached(path: str, run_id: str, trust_code: bool) -> SourceRun:
    """`run_id` is part of the cache key, since `path` may come to hold another run."""
    run = RunDirectory(path)
    stored = load_model(run, {"nms": "greedy"}, trust_code=trust_code)
    arrays = {name: np.asarray(array) for name, array in stored.weights.by_name.items()}
    backbone = get_backbone_spec(run.read_record())
    return SourceRun(path, run, stored, backbone, arrays, hash_arrays(arrays), read_training_images(run))
