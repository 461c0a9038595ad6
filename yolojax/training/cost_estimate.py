"""Estimates the time and the disk space of runs, from a few timed steps of one of them and the FLOPs of each."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from yolojax.models.feature_cache import open_cache
from yolojax.networks.cost import count_feature_flops
from yolojax.runtime.devices import count_bytes, describe_devices
from yolojax.store.checkpoints import MAX_TO_KEEP
from yolojax.timing import seconds_of
from yolojax.training.plan import Plan
from yolojax.training.shared_inputs import PipelineRequest, build_input_pipelines

TIMED_STEPS = 3
PASSES_PER_STEP = 3  # A gradient costs about two forward passes more.
COMPILATIONS_PER_STEP = 2  # The detector, the first weights and the fingerprints compile as long as the step.
SECONDS_PER_RUN, SAVED_BYTES_PER_SECOND = 1.5, 200e6  # For planning, the summary, and checkpoints.


class Cost(NamedTuple):
    seconds: float
    bytes: int  # In the runs' directories.
    cache_bytes: int  # Of features, if none are cached yet.
    device: str


class Speeds(NamedTuple):
    compiling: float  # Like the next two, in seconds.
    per_flop: float
    per_feature_flop: float
    feature_bytes_per_pixel: float


class CostEstimator:
    def __init__(self) -> None:
        self._speeds: dict[Any, Speeds] = {}

    def __call__(self, runs: Sequence[tuple[Hashable, Plan]]) -> Cost:
        """Returns the cost of `runs` in sequence. Of those with equal keys, one trains, and the others reuse it."""
        trained = dict(runs).values()
        programs = {(plan.program_key, plan.config.train.runs_per_program): plan for plan in trained}.values()
        caching = {_get_views_key(plan): plan for plan in trained if plan.augmentation.views}.values()
        seconds = (
            sum(SECONDS_PER_RUN + self._estimate_scoring_seconds(plan) for _, plan in runs)
            + sum(map(self._estimate_training_seconds, trained))
            + sum(COMPILATIONS_PER_STEP * self._get_speeds(plan).compiling for plan in programs)
            + sum(
                _count_views(plan) * _count_feature_flops(plan) * self._get_speeds(plan).per_feature_flop
                for plan in caching
            )
        )
        cached = sum(
            _count_views(plan) * math.prod(plan.config.image_size) * self._get_speeds(plan).feature_bytes_per_pixel
            for plan in caching
        )
        frozen_bytes = {
            (plan.sources.get("backbone"), plan.config.init, plan.config.train.frozen): count_bytes(
                plan.state_shapes[1]
            )
            for _, plan in runs
        }
        stored_bytes = MAX_TO_KEEP * sum(count_bytes(plan.state_shapes[0]) for _, plan in runs) + sum(
            frozen_bytes.values()
        )
        return Cost(seconds, stored_bytes, int(cached), describe_devices())

    def _estimate_training_seconds(self, plan: Plan) -> float:
        train = plan.config.train
        evaluation_count, checkpoint_count = (
            -(-plan.steps // (period or plan.steps)) for period in (train.eval_every, train.checkpoint_every)
        )
        step_seconds = plan.steps * _count_step_flops(plan) * self._get_speeds(plan).per_flop
        return (
            step_seconds
            + (evaluation_count - 1) * self._estimate_scoring_seconds(plan)
            + checkpoint_count * count_bytes(plan.state_shapes[0]) / SAVED_BYTES_PER_SECOND
        )

    def _estimate_scoring_seconds(self, plan: Plan) -> float:
        flops = plan.step_spec.model.flops - (_count_feature_flops(plan) if plan.config.train.caches_features else 0)
        return _count_scored_inputs(plan) * flops * self._get_speeds(plan).per_flop

    def _get_speeds(self, plan: Plan) -> Speeds:
        speed_key = (
            type(plan.step_spec.model),
            plan.config.train.caches_features,
            plan.config.train.runs_per_program > 1,
        )
        if speed_key not in self._speeds:
            self._speeds[speed_key] = _measure_speeds(plan)
        return self._speeds[speed_key]


def make_step_function(plan: Plan) -> Callable[[], None]:
    """Returns a function that takes one more step on the first batch, which is on the devices, and waits for it.

    The step is that of the plan's program, for all of its `train.runs_per_program` runs.
    """
    plan = replace(plan, pipeline=plan.pipeline._replace(steps_per_dispatch=1))
    run_devices, (state, frozen) = plan.list_run_devices(), plan.initialize_state()
    cache = open_cache(plan.config, plan.step_spec.model, state.weights.merge(frozen))
    trainer, devices = plan.build_trainer([plan.make_run_inputs(state)], frozen), run_devices[0]
    [pipeline] = build_input_pipelines([PipelineRequest(plan, devices, devices.replicate(frozen), cache, step_count=1)])
    [(dispatch, _)] = pipeline.iterate_dispatches([range(1)])

    def take_step() -> None:
        jax.block_until_ready(trainer.advance({0: dispatch}))

    return take_step


def _measure_speeds(plan: Plan) -> Speeds:
    take_step = make_step_function(plan)
    first_seconds, per_step = seconds_of(take_step), min(seconds_of(take_step) for _ in range(TIMED_STEPS))
    program_flops = plan.config.train.runs_per_program * _count_step_flops(plan)
    speeds = Speeds(max(0, first_seconds - per_step), per_step / program_flops, 0, 0)
    if not (cache := open_cache(plan.config, plan.step_spec.model, plan.initialize_weights())):
        return speeds
    image: Any = plan.make_batches().at(0).images[0]
    size, per_image = (
        sum(array.nbytes for array in cache.compute(image).values()),
        seconds_of(lambda: cache.compute(image)),
    )
    return speeds._replace(
        per_feature_flop=per_image / _count_feature_flops(plan),
        feature_bytes_per_pixel=size / math.prod(image.shape[:2]),
    )


def _count_scored_inputs(plan: Plan) -> int:
    """Assumes as many tiles in an evaluation image as in a training image."""
    return len(plan.data.eval.samples) * len(plan.inputs) // len(plan.data.train.samples)


def _count_views(plan: Plan) -> int:
    """Assumes that the seeds of a sweep use the whole pool of views."""
    views = min(plan.augmentation.views_of(len(plan.inputs)), plan.steps * plan.config.train.batch_size)
    return plan.augmentation.view_pool * views + _count_scored_inputs(plan)


def _get_views_key(plan: Plan) -> Hashable:
    return plan.data.dataset.source, plan.config.backbone, plan.config.image_size, repr(plan.augmentation)


def _count_step_flops(plan: Plan) -> int:
    config, flops = plan.config, plan.step_spec.model.flops
    if not config.train.freezes_backbone:
        return config.train.batch_size * PASSES_PER_STEP * flops
    features = _count_feature_flops(plan)
    return config.train.batch_size * (
        PASSES_PER_STEP * (flops - features) + (0 if config.train.caches_features else features)
    )


def _count_feature_flops(plan: Plan) -> int:
    return count_feature_flops(plan.step_spec.model.network, plan.step_spec.model.image_size)
