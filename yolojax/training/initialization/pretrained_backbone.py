"""Pretrained backbones: `backbone=hf:NAME`, `timm:NAME`, or `run:DIRECTORY` for any trained or imported run."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.data.copies import Mark
from yolojax.errors import InputError
from yolojax.networks.kernels import EPSILON
from yolojax.networks.pure import Weights
from yolojax.pretrained.dino import read_dino
from yolojax.pretrained.hub import fetch, get_commit
from yolojax.pretrained.timm import read_timm
from yolojax.store.schemas import WeightSourceRecord
from yolojax.store.state import hash_arrays
from yolojax.training.initialization.source_run import adjust_variances_for_epsilon, load_source_run

log = logging.getLogger(__name__)

HUB_OWNERS = {"timm": "timm"}
HUB_READERS = {"hf": read_dino, "timm": read_timm}


@dataclass(frozen=True)
class PretrainedBackbone:
    source: str  # The value of the key `backbone`, valid from any directory.
    backbone: str  # The component that the weights fit.
    code: Code
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    digest: str
    training_images: tuple[Mark, ...] = field(default=(), repr=False)  # As far as they are known.
    submodules: tuple[str, ...] = ("backbone",)  # Those whose weights a run takes.
    revision: str | None = None

    @property
    def record(self) -> WeightSourceRecord:
        record = WeightSourceRecord(backbone=self.backbone, weights_sha256=self.digest)
        return {**record, "revision": self.revision} if self.revision else record

    def select_compatible_submodules(self, shapes: Weights, *, with_neck: bool) -> PretrainedBackbone:
        """Returns a copy that also provides the neck, if `with_neck` is true and the neck fits `shapes`."""
        if not self._matches_shapes("backbone.", shapes):
            raise InputError(f"{self.source}: its weights do not fit the backbone that it describes.")
        takes_neck = with_neck and self._matches_shapes("neck.", shapes)
        return replace(self, submodules=("backbone", "neck")) if takes_neck else self

    def provides_weight(self, name: str) -> bool:
        return name.partition(".")[0] in self.submodules

    def load_into(self, weights: Weights) -> Weights:
        log.info("Starting from the %s of %s.", " and ".join(self.submodules), self.source)
        return weights.replaced({name: array for name, array in self.arrays.items() if self.provides_weight(name)})

    def _matches_shapes(self, prefix: str, weights: Weights) -> bool:
        target, source = (
            {name: array.shape for name, array in arrays.items() if name.startswith(prefix)}
            for arrays in (weights.by_name, self.arrays)
        )
        return bool(target) and target == source


def load_pretrained_backbone(config: RequestedConfig) -> PretrainedBackbone | None:
    """Returns None if `config.backbone` names a component, and no weights."""
    scheme, _, name = config.backbone.partition(":")
    if scheme in HUB_READERS:
        directory = os.path.expanduser(name)
        loaded = _load_from_hub(scheme, os.path.abspath(directory) if os.path.isdir(directory) else name)
        return replace(loaded, arrays=adjust_variances_for_epsilon(loaded.arrays, EPSILON, config.norm_epsilon))
    if scheme != "run":
        return None
    run = load_source_run(name, trust_code=config.trust_code)
    arrays = {name: array for name, array in run.arrays.items() if not name.startswith("heads.")}
    adjusted = adjust_variances_for_epsilon(arrays, run.stored.config.norm_epsilon, config.norm_epsilon)
    code = {key: source for key, source in run.stored.code.items() if key == "backbone"}
    return PretrainedBackbone(f"run:{run.path}", run.backbone, code, adjusted, hash_arrays(arrays), run.training_images)


@lru_cache(maxsize=4)
def _load_from_hub(scheme: str, name: str) -> PretrainedBackbone:
    backbone, arrays = HUB_READERS[scheme](name)
    revision = get_commit(fetch(name, "model.safetensors", HUB_OWNERS.get(scheme)))
    return PretrainedBackbone(f"{scheme}:{name}", backbone, {}, arrays, hash_arrays(arrays), revision=revision)
