"""The input pipeline, which puts each dispatch's batches on the devices before they are needed."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import product, starmap
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding

from yolojax.config.resolved import ResolvedConfig
from yolojax.data.batches import STEPS_AT_ONE_SIZE, Batches, padded_alike
from yolojax.data.loading import Map, prefetched_batches
from yolojax.data.warping import paint
from yolojax.errors import InputError
from yolojax.models.feature_cache import BatchEncoder, FeatureCache
from yolojax.models.model import Model
from yolojax.networks.cost import count_feature_flops
from yolojax.records import CACHED_FEATURES, TEACHER_FEATURES, Size, TrainBatch
from yolojax.runtime.compilation import JittedFunction
from yolojax.runtime.devices import Devices, get_host_slice
from yolojax.training.distillation.teacher_features import TeacherFeatures
from yolojax.training.resident_views import ResidentViews
from yolojax.training.trainer import Dispatch, align_steps

SHORT_STEP_FLOPS = 100e9  # Of the forward pass. Dispatching a shorter step takes much of its time.


class InputPipelineConfig(NamedTuple):
    """A dispatch takes the micro-batches of one step, or the batches of `steps_per_dispatch` steps."""

    micro_batch_size: int  # Over all devices.
    steps_per_dispatch: int
    warps_on_device: bool
    worker_count: int | None


def configure_input_pipeline(config: ResolvedConfig, model: Model) -> InputPipelineConfig:
    train = config.train
    if train.batch_size % train.accumulate:
        raise InputError(
            f"train.accumulate is {train.accumulate}, which does not divide the batch of {train.batch_size}."
        )
    is_short = jax.default_backend() != "cpu" and has_short_steps(config, model)
    step_count = train.steps_per_dispatch or (STEPS_AT_ONE_SIZE if is_short else 1)
    if step_count > 1 and (STEPS_AT_ONE_SIZE % step_count or train.accumulate > 1):
        raise InputError("train.steps_per_dispatch must be 1, 2, 5 or 10, and 1 with train.accumulate.")
    if train.runs_per_program > 1 and (train.accumulate > 1 or jax.process_count() > 1):
        raise InputError(
            f"train.runs_per_program is {train.runs_per_program}, but must be 1 with train.accumulate or on"
            " several hosts."
        )
    return InputPipelineConfig(
        train.batch_size // train.accumulate, step_count, config.warp_on == "device", config.data.workers
    )


def has_short_steps(config: ResolvedConfig, model: Model, max_flops: float = SHORT_STEP_FLOPS) -> bool:
    """Whether a step can share a program call with other steps, and its forward pass has under `max_flops`."""
    train = config.train
    if train.accumulate > 1 or not model.has_fixed_slots:
        return False
    cached_flops = count_feature_flops(model.network, model.image_size) if train.caches_features else 0
    return (model.flops - cached_flops) * train.batch_size < max_flops


class InputPipeline:
    """A frozen backbone's features come from `cache` on the host, or from `encoder` on the devices.

    The batches are the same with `views`, from which they are gathered. With `images`, the devices warp them.
    """

    def __init__(
        self,
        batches: Batches,
        config: InputPipelineConfig,
        devices: Devices,
        *,
        cache: FeatureCache | None = None,
        encoder: BatchEncoder | None = None,
        views: ResidentViews | None = None,
        images: jax.Array | None = None,
        teacher_features: TeacherFeatures | None = None,
    ) -> None:
        self._batches, self._config, self._devices = batches, config, devices
        self._cache, self._encoder, self._views, self._images = cache, encoder, views, images
        self._teacher_features = teacher_features
        size = config.micro_batch_size
        self._host_slices = [get_host_slice(start, size) for start in range(0, batches.batch_size, size)]

    def iterate_dispatches(self, step_ranges: Sequence[range]) -> Generator[tuple[Dispatch, float]]:
        """Yields the dispatch of each of `step_ranges`, and the seconds that it took to arrive."""
        groups = [align_steps(steps, self._config.steps_per_dispatch) for steps in step_ranges]
        views = self._views
        loaded = (views.gather_batches(self._batches, group) for group in groups) if views else self._stream(groups)
        with closing(loaded):
            for steps in step_ranges:
                start_time, batches = time.perf_counter(), next(loaded)
                yield Dispatch(steps, batches), time.perf_counter() - start_time

    def _stream(self, groups: Sequence[range]) -> Generator[list[TrainBatch]]:
        is_rotated, worker_count = bool(self._batches.augmentation.rotate), self._config.worker_count
        with closing(prefetched_batches(partial(self._load, groups), range(len(groups)), worker_count)) as loaded:
            # Only this thread starts programs that span hosts, so that all hosts start them in one order.
            for group, batches in zip(groups, loaded, strict=False):
                if self._images is not None:
                    size = self._batches.size_at(group.start)
                    batches = _warp(self._images, batches, size, is_rotated, self._devices.batch_sharded)
                yield list(map(self._encoder.add_features, batches)) if self._encoder else batches

    def _load(self, groups: Sequence[range], index: int, parallel_map: Map) -> list[Any]:
        """Returns the sharded `TrainBatch`es of `groups[index]`. If the device warps, their `images` are `Warps`."""
        load = self._batches.warps_at if self._config.warps_on_device else partial(self._batches.at, each=parallel_map)
        micro_batches = list(product(groups[index], self._host_slices))
        loaded: Any = list(starmap(load, micro_batches))
        batches = [
            TrainBatch(images, objects, {CACHED_FEATURES: self._cache(images)} if self._cache else {})
            for (images, _), objects in zip(loaded, padded_alike([objects for _, objects in loaded]), strict=True)
        ]
        for batch, micro_batch in zip(batches, micro_batches, strict=True):
            if self._teacher_features:
                batch.extras[TEACHER_FEATURES] = self._teacher_features.warp(self._batches, *micro_batch)
        return self._devices.shard(batches)


def _warp_batches(
    images: jax.Array, batches: Sequence[Any], size: Size, is_rotated: bool, sharding: NamedSharding
) -> list[TrainBatch]:
    warped = [batch._replace(images=paint(images, batch.images, size, is_rotated)) for batch in batches]
    return jax.lax.with_sharding_constraint(warped, sharding)


_warp = JittedFunction(_warp_batches, static_argnames=("size", "is_rotated", "sharding"))
