"""Builds the input pipelines of runs that train together, which share what they keep on a device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax

from yolojax.models.builders import build_canvas
from yolojax.models.feature_cache import BatchEncoder, FeatureCache
from yolojax.networks.pure import Weights
from yolojax.runtime.devices import Devices, count_bytes, get_free_device_bytes
from yolojax.training.input_pipeline import InputPipeline
from yolojax.training.plan import Plan
from yolojax.training.resident_views import ResidentViews

MAX_RESIDENT_FRACTION = 0.4  # Of a device's free memory. The step needs the rest.


class PipelineRequest(NamedTuple):
    plan: Plan
    devices: Devices
    frozen_weights: Weights  # Replicated on `devices`.
    cache: FeatureCache | None  # Without one, the devices compute the features of a frozen backbone.
    step_count: int  # The number of remaining steps.


def build_input_pipelines(requests: Sequence[PipelineRequest]) -> list[InputPipeline]:
    """The plans of `requests` have one `program_key`."""
    indices_by_inputs = defaultdict(list)
    for index, (plan, devices, *_) in enumerate(requests):
        config = plan.config
        images = plan.data.dataset.source, config.data.crops, config.tile, build_canvas(config)
        indices_by_inputs[devices, images, repr(plan.augmentation), plan.pipeline].append(index)
    pipelines = {}
    for indices in indices_by_inputs.values():
        pipelines |= dict(zip(indices, _build_sharing_pipelines([requests[index] for index in indices]), strict=True))
    return [pipelines[index] for index in range(len(requests))]


def _build_sharing_pipelines(requests: Sequence[PipelineRequest]) -> list[InputPipeline]:
    """The runs of `requests` differ only in their seeds and splits, as far as their inputs go."""
    plan, devices, frozen_weights, cache, _ = requests[0]
    config, distillation = plan.pipeline, plan.distillation
    pseudo_labelled = distillation.label_images() if distillation else ()
    sources = [request.plan.make_batches(extra_inputs=pseudo_labelled) for request in requests]
    has_encoder = plan.config.train.caches_features and not cache
    encoder, views = BatchEncoder(plan.config, plan.step_spec.model, frozen_weights) if has_encoder else None, None
    has_fixed_views = not distillation and all(source.resident_view_count for source in sources)
    if encoder and jax.process_count() == 1 and has_fixed_views:
        candidate = ResidentViews(sources, config.micro_batch_size, devices)
        image_count = sum(request.step_count for request in requests) * plan.config.train.batch_size
        byte_count = candidate.count * count_bytes(plan.batch_shapes) / config.micro_batch_size
        if candidate.count < image_count and byte_count <= MAX_RESIDENT_FRACTION * get_free_device_bytes():
            views = candidate
            views.load(encoder, config.worker_count)
    distinct = {source.images_key: source for source in sources} if config.warps_on_device or distillation else {}
    images, features = {}, {}
    if config.warps_on_device:
        images = {key: devices.replicate(source.all_pixels(config.worker_count)) for key, source in distinct.items()}
    if distillation:
        features = {key: distillation.compute_features(source.samples) for key, source in distinct.items()}
    return [
        InputPipeline(
            source,
            config,
            devices,
            cache=cache,
            encoder=encoder,
            views=views,
            images=images[source.images_key] if images else None,
            teacher_features=features[source.images_key] if features else None,
        )
        for source in sources
    ]
