"""Starts compiling a run's programs side by side, from shapes, while its first weights are being made."""

from yolojax.models import feature_cache
from yolojax.models.feature_cache import BatchEncoder
from yolojax.progress import report_progress
from yolojax.runtime.devices import describe_arrays
from yolojax.training.group_trainer import GroupTrainer
from yolojax.training.plan import Plan
from yolojax.training.trainer import SingleRunTrainer


@report_progress("Tracing the programs")
def precompile_programs(plan: Plan) -> None:
    """The step comes first, since it takes longest. With micro-batches or several sizes, it compiles at its call."""
    config, model, (state, frozen) = plan.config, plan.step_spec.model, plan.state_shapes
    devices, has_features, images = plan.list_run_devices()[0], config.train.caches_features, plan.batch_shapes.images
    if config.train.accumulate == len(plan.training_sizes) == 1:
        constants = plan.make_constants(frozen, plan.training_sizes[0])
        inputs = plan.step_spec, constants, state, [plan.batch_shapes] * plan.pipeline.steps_per_dispatch
        if (width := config.train.runs_per_program) > 1:
            GroupTrainer.precompile(*inputs, width)
        else:
            SingleRunTrainer.precompile(*inputs, devices)
    is_cached_on_disk = has_features and feature_cache.uses_disk_cache()
    if has_features and not is_cached_on_disk:
        encoder = BatchEncoder(config, model, describe_arrays(frozen, devices.replicated))
        encoder.precompile(describe_arrays(images, devices.batch_sharded))
    detector = plan.build_detector(model.network.shapes, devices)
    input_count = len(detector.inputs_of(plan.data.eval.samples))
    if is_cached_on_disk:
        detector.precompile(input_count, with_cached_features=True)
    detector.precompile(input_count, with_cached_features=False)
