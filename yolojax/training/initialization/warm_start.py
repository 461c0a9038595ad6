"""`init=RUN`: starting from all of a run's weights that fit, with its outputs matched by what they mean."""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from yolojax.config.components import Code
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.copies import Mark
from yolojax.detection.slots import Level
from yolojax.errors import InputError
from yolojax.inference.classes import pair_names
from yolojax.models.model import Model
from yolojax.models.registry import PARAMETERIZATION
from yolojax.networks.pure import Weights
from yolojax.store.schemas import WeightSourceRecord
from yolojax.training.initialization.source_run import SourceRun, adjust_variances_for_epsilon

log = logging.getLogger(__name__)

FIRST_TAG = 2**20  # Far above any real weight, and far below where float32 skips integers.


class DescribedModel(NamedTuple):
    """A model, with all that gives its outputs their meaning."""

    config: ResolvedConfig
    code: Code
    classes: Sequence[str]
    landmarks: Sequence[str]
    levels: Sequence[Level]
    model: Model


class SharedColumns(NamedTuple):
    """The outputs that an output layer has in common with the source's, by their indices in each."""

    target_indices: list[int]
    source_indices: list[int]
    is_complete: bool


@dataclass(frozen=True)
class WarmStart:
    run: SourceRun
    target: DescribedModel

    def __post_init__(self) -> None:
        if not self._compatible_names:
            flag = shlex.quote(f"--config={self.source}")
            raise InputError(f"no weights of {self.source} fit this network. To build its own, give {flag}")

    @property
    def source(self) -> str:
        return self.run.path

    @property
    def record(self) -> WeightSourceRecord:
        record = WeightSourceRecord(weights_sha256=self.run.digest)
        return {**record, "revision": self.run.revision} if self.run.revision else record

    @property
    def training_images(self) -> tuple[Mark, ...]:
        return self.run.training_images

    def provides_weight(self, name: str) -> bool:
        """Whether the source provides every value of the array `name`."""
        if name in self._output_layers:
            return self._output_layers[name].is_complete
        # Where a user's head hides its outputs, they can be trusted only under the same classes.
        is_opaque = name.startswith("heads.") and not self._output_layers and self._classes != list(self.target.classes)
        return name in self._compatible_names and not is_opaque

    def load_into(self, weights: Weights) -> Weights:
        arrays = {
            name: self._arrays[name]
            for name in weights.by_name
            if name not in self._output_layers and self.provides_weight(name)
        }
        loaded_count = sum(array.size for name, array in arrays.items() if name in weights.params)
        for name, (target_columns, source_columns, _) in self._output_layers.items():
            arrays[name] = np.array(weights.params[name])
            if target_columns:
                arrays[name][..., target_columns] = self._arrays[name][..., source_columns]
                loaded_count += arrays[name][..., target_columns].size

        fraction = loaded_count / sum(array.size for array in weights.params.values())
        log.info("Starting from %s, which gives %.1f%% of the parameters.", self.source, 100 * fraction)
        if new_classes := set(self.target.classes) - set(self._classes):
            log.info("These classes start afresh: %s.", ", ".join(sorted(new_classes)))
        elif not all(columns.is_complete for columns in self._output_layers.values()):
            log.info("Some outputs mean something else now, or are on other levels, and start afresh.")
        return weights.replaced(arrays)

    @cached_property
    def _classes(self) -> list[str]:
        """The source's classes, by the target's names for them."""
        pairs = pair_names(self.run.stored.classes, self.target.classes)
        return [pairs.get(name, name) for name in self.run.stored.classes]

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        epsilons = self.run.stored.config.norm_epsilon, self.target.config.norm_epsilon
        arrays = adjust_variances_for_epsilon(self.run.arrays, *epsilons)
        return {new_name: array for name, array in arrays.items() for new_name in self._map_weight_name(name)}

    @cached_property
    def _compatible_names(self) -> set[str]:
        """In complete layers only: a BatchNorm can fit by its width, but means nothing without its convolution."""
        shapes = self.target.model.network.shapes.by_name
        same_shape = {
            name for name, array in self._arrays.items() if name in shapes and shapes[name].shape == array.shape
        }
        incomplete_layers = set(map(_get_layer_name, shapes.keys() - same_shape))
        return {name for name in same_shape if _get_layer_name(name) not in incomplete_layers}

    @cached_property
    def _output_layers(self) -> dict[str, SharedColumns]:
        """The shared columns of each output layer, by the names of its kernel and of its bias."""
        stored, shapes, layers = self.run.stored, self.target.model.network.shapes.params, dict[str, SharedColumns]()
        source = DescribedModel(
            stored.config, stored.code, self._classes, stored.landmarks, stored.levels, stored.model
        )
        source_columns = {
            new_name: columns
            for name, columns in _find_output_columns(source).items()
            for new_name in self._map_weight_name(name)
        }
        for bias, target_columns in _find_output_columns(self.target).items():
            names = [name for name in (bias, f"{bias.removesuffix('bias')}kernel") if name in shapes]
            fits = bias in source_columns and all(
                self._arrays[name].shape[:-1] == shapes[name].shape[:-1] for name in names
            )
            shared = [meaning for meaning in target_columns if fits and meaning in source_columns[bias]]
            targets = [target_columns[meaning] for meaning in shared]
            sources = [source_columns[bias][meaning] for meaning in shared]
            layers |= dict.fromkeys(names, SharedColumns(targets, sources, len(shared) == len(target_columns)))
        return layers

    def _map_weight_name(self, name: str) -> list[str]:
        """Returns the target's names for the source's array `name`. Heads are matched by stride, and not by index.

        A single head initializes both branches of a dual head, and is initialized by the one-to-many branch.
        """
        if not (match := re.fullmatch(r"heads\.(\d+)(\..*)", name)):
            return [name]
        source, target, suffix = self.run.stored, self.target, match[2]
        stride = source.model.get_strides(source.config)[int(match[1])]
        strides = target.model.get_strides(target.config)
        was_dual, is_dual = source.config.loss.one_to_many, target.config.loss.one_to_many
        if stride not in strides or (was_dual and not is_dual and suffix.startswith(".main.")):
            return []
        suffix = suffix.removeprefix(".many") if was_dual and not is_dual else suffix
        branches = (".main", ".many") if is_dual and not was_dual else ("",)
        return [f"heads.{strides.index(stride)}{branch}{suffix}" for branch in branches]


def _get_layer_name(name: str) -> str:
    return re.sub(r"(\.(conv|norm))?\.\w+$", "", name)


def _find_output_columns(described: DescribedModel) -> dict[str, dict[Hashable, int]]:
    """Returns the column of each output by its meaning, for each output layer by its bias's name.

    A head puts the biases that it is given into its output layers, so biases that are tags show where each has gone.
    """
    channels, meanings, tags = _list_channel_meanings(described), list[Hashable](), []
    for level in described.model.select_head_levels(described.levels):
        count = len(level.anchors)
        tags.append(FIRST_TAG + len(meanings) + np.arange(count * len(channels), dtype="f4").reshape(count, -1))
        meanings += [(anchor, count, channel) for anchor in range(count) for channel in channels]

    layers = {}
    for name, array in described.model.network.initialize(jax.random.key(0), tags).params.items():
        if array.ndim == 1 and array.size and (np.asarray(array) >= FIRST_TAG).all():
            counts: Counter[Hashable] = Counter()  # A dense head repeats them for each cell.
            columns: dict[Hashable, int] = {}
            for column, tag in enumerate(np.asarray(array, int).tolist()):
                meaning = meanings[tag - FIRST_TAG]
                counts[meaning] += 1
                columns[meaning, counts[meaning]] = column
            layers[name] = columns
    return layers


def _list_channel_meanings(described: DescribedModel) -> list[Any]:
    """Lists them in `Readout`'s order. A score's meaning depends on its activation, and on `readout.objectness`."""
    config, readout = described.config, described.model.readout
    spec = PARAMETERIZATION.canonicalize_spec(config.parameterization, described.code.get("parameterization"))
    return [
        *(("box", spec, index) for index in range(readout.parameterization.width)),
        *[("objectness", config.objectness_score)] * readout.objectness,
        *(("landmark", name, index) for name in described.landmarks for index in range(3)),
        *(("class", name, config.class_score, readout.objectness) for name in described.classes or [""]),
    ]
