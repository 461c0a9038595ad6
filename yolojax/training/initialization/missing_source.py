"""A run that has a checkpoint no longer needs the weights that it started from."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.config.user_code import get_backbone_spec, get_stored_code, require_trusted_code
from yolojax.data.copies import Mark
from yolojax.errors import InputError
from yolojax.networks.pure import Weights
from yolojax.store import checkpoints
from yolojax.store.data_leakage import read_training_images
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import WeightSourceRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MissingWeightSource:
    """Replaces a `PretrainedBackbone` or a `WarmStart` that cannot be read, using the run's record of it."""

    source: str
    record: WeightSourceRecord
    training_images: tuple[Mark, ...]
    backbone: str
    code: Code
    submodules = ("backbone",)

    def select_compatible_submodules(self, shapes: Weights, *, with_neck: bool) -> Self:
        return self

    def provides_weight(self, name: str) -> bool:
        return True  # That was checked when the run began.

    def load_into(self, weights: Weights) -> Weights:
        raise InputError(f"{self.source}: cannot be read, and the run has no checkpoint to go on from.")


def load_or_use_recorded_source[Source](
    key: str, config: RequestedConfig, run: RunDirectory | None, read: Callable[[], Source]
) -> Source | MissingWeightSource:
    """Calls `read` for the source at `key`, `backbone` or `init`. A `run` with a checkpoint tolerates its failure."""
    try:
        return read()
    except InputError as error:
        record = run.read_record() if run and checkpoints.list_checkpoints(run.checkpoints) else None
        source_record = record and (record["init"] if key == "init" else record["trunk"])
        if not (run and record and source_record and record["config"][key] == config[key]):
            raise InputError(f"{key}: {error}") from error
        backbone = get_backbone_spec(record)
        files = {"backbone": backbone} if key == "backbone" and "backbone" in record["code"] else {}
        code = require_trusted_code(run.record_file, files, get_stored_code(record), config.trust_code)
        log.info("%s cannot be read any more, and the checkpoint has no need of it.", config[key])
        return MissingWeightSource(config[key], source_record, read_training_images(run), backbone, code)
