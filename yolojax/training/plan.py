"""A plan: a config, resolved against its data and built into objects, before anything compiles or is written."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from yolojax.config import python_files
from yolojax.config.components import Code, find_user_files
from yolojax.config.keys import KEYS, RequestedConfig, filter_by_scope
from yolojax.config.resolved import ResolvedConfig
from yolojax.config.schema import KeyScope, ModelTraits, Settings
from yolojax.config.user_code import read_code
from yolojax.data.augment import Augmentation
from yolojax.data.batches import SMALLEST_BUCKET, Batches
from yolojax.data.cautions import find_cautions
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.padding import choose_padding, make_object_shapes
from yolojax.detection.parameterizations import Parameterization
from yolojax.detection.slots import Level, Slots, make_slots
from yolojax.errors import InputError
from yolojax.inference import remarks
from yolojax.inference.detector import Detector
from yolojax.inference.own_metric import build_metric
from yolojax.metrics.custom import Metric
from yolojax.models.builders import (
    build_canvas,
    build_levels,
    build_model,
    choose_anchors,
    get_model_class,
    make_training_inputs,
)
from yolojax.models.feature_cache import FeatureCache, get_feature_shapes
from yolojax.models.fingerprint import Fingerprints, fingerprint_model
from yolojax.models.resolution import UNSPECIFIED, reaches_boxes
from yolojax.networks.pure import Weights
from yolojax.progress import report_progress
from yolojax.records import CACHED_FEATURES, TEACHER_FEATURES, Size, TrainBatch
from yolojax.runtime.compilation import on_cpu
from yolojax.runtime.devices import Devices
from yolojax.store.run_directory import RunDirectory
from yolojax.store.state import TrainState, hash_arrays
from yolojax.training.builders import build_augmentation, build_step_spec
from yolojax.training.component_validation import trace_network, validate_components
from yolojax.training.concurrent_trainer import ConcurrentTrainer
from yolojax.training.distillation.inputs import DistillationInputs, load_distillation_inputs
from yolojax.training.distillation.teacher_features import describe_targets
from yolojax.training.fingerprint import fingerprint_training
from yolojax.training.group_trainer import GroupTrainer, list_run_devices
from yolojax.training.identity import Identity
from yolojax.training.initialization.missing_source import MissingWeightSource, load_or_use_recorded_source
from yolojax.training.initialization.pretrained_backbone import PretrainedBackbone, load_pretrained_backbone
from yolojax.training.initialization.source_run import load_source_run
from yolojax.training.initialization.warm_start import DescribedModel, WarmStart
from yolojax.training.input_pipeline import InputPipelineConfig, configure_input_pipeline
from yolojax.training.recorded_choices import HARDWARE_KEYS, find_recorded_choices
from yolojax.training.registry import REGISTRIES
from yolojax.training.resolution import RESOLVED_KEYS, resolve_config
from yolojax.training.run_data import RunData
from yolojax.training.step import StepConstants, TrainStepSpec, initialize_state
from yolojax.training.teacher import list_teacher_images
from yolojax.training.trainer import RunInputs, SingleRunTrainer, StateEdit, Trainer


@dataclass(frozen=True)
class Plan:
    """The objects that make up one run."""

    requested: RequestedConfig
    config: ResolvedConfig  # Its `backbone` is the component that the weights of `pretrained` fit.
    kept_choices: Settings  # See `Resolution`.
    code: Code
    components: dict[str, str]  # The canonical spec of each component, by key.
    data: RunData
    levels: list[Level]
    step_spec: TrainStepSpec
    method_frozen: Any  # The result of `TrainingMethod.load_frozen`.
    distillation: DistillationInputs | None
    augmentation: Augmentation
    pipeline: InputPipelineConfig
    metric: Metric | None
    pretrained: PretrainedBackbone | MissingWeightSource | None
    init: WarmStart | MissingWeightSource | None

    @property
    def steps(self) -> int:
        return self.step_spec.optimizer.hyper.steps

    @cached_property
    def data_warnings(self) -> list[str]:
        config, data = self.config, self.data
        warnings = find_cautions(data.dataset.classes, data.train, data.eval, build_canvas(config), config.tile)
        warnings = [*warnings, *data.eval.label_warnings]
        if self.requested.image_size == "auto" and not reaches_boxes(config, self.code, data.train.samples):
            warnings.append(
                f"At image_size={config.image_size}, parameterization={config.parameterization} cannot describe all"
                " training boxes. Its reach depends on its arguments and on strides, grid, anchors and prior_size."
            )
        return warnings

    @property
    def warnings(self) -> list[str]:
        """All that a user should know about the scores before training."""
        return [*remarks.on_scoring(self.identity.scoring), *self.data_warnings]

    @property
    def inputs(self) -> Sequence[Sample]:
        """The training images, or their tiles."""
        return make_training_inputs(self.config, self.data.train.samples)

    @cached_property
    def padding(self) -> int:
        """The padded number of objects in each image of a batch that is not unusually crowded."""
        return choose_padding(self.inputs, self.augmentation, self.config.train.batch_size)

    @property
    def sources(self) -> Settings:
        """The keys that name data or weights, with values that are valid from any directory."""
        settings = {"data.source": self.data.dataset.source, "init": self.init and self.init.source}
        if self.distillation and "train.method" not in self.code:
            settings["train.method"] = self.distillation.resolve_paths(self.components["train.method"])
        return settings | ({"backbone": self.pretrained.source} if self.pretrained else {})

    @cached_property
    def identity(self) -> Identity:
        inherited = [image for source in (self.pretrained, self.init) if source for image in source.training_images]
        inherited, images = [*inherited, *list_teacher_images(self.method_frozen)], self.data.train.marks
        method_digest = None if self.method_frozen is None else hash_arrays(self.method_frozen)
        if self.distillation:
            inherited, method_digest = [*inherited, *self.distillation.training_images], self.distillation.digest
        return Identity(
            settings=self.config.to_settings() | self.components | self.sources,
            auto_keys={key: self.requested[key] for key in RESOLVED_KEYS if self.requested[key] in UNSPECIFIED},
            code=self.code,
            pretrained=self.pretrained.record if self.pretrained else None,
            init=self.init.record if self.init else None,
            method_digest=method_digest,
            data=self.data,
            training_images=tuple(dict.fromkeys([*images, *inherited])) if inherited else images,
            anchors=tuple(level.anchors for level in self.levels),
            steps=self.steps,
            compute_fingerprints=self._compute_fingerprints,
        )

    def make_slots(self, image_size: Size) -> Slots:
        return make_slots(image_size, build_levels(self.config, [level.anchors for level in self.levels], image_size))

    def make_batches(self, padding: int | None = None, extra_inputs: Sequence[Sample] = ()) -> Batches:
        config, canvas, host_count = self.config, build_canvas(self.config), jax.process_count()
        batch_size, padding = config.train.batch_size, padding or self.padding
        inputs = [*self.inputs, *extra_inputs]
        return Batches(inputs, canvas, batch_size, self.augmentation, config.seed, self.steps, host_count, padding)

    @report_progress("Initializing the weights")
    def initialize_weights(self) -> Weights:
        weights = self.step_spec.model.initialize_weights(self.config.seed, self.levels)
        weights = self.pretrained.load_into(weights) if self.pretrained else weights
        return self.init.load_into(weights) if self.init else weights

    @on_cpu()
    def initialize_state(self) -> tuple[TrainState, Weights]:
        """Returns the state before the first step, and the frozen weights."""
        trainable, frozen = self.step_spec.split_frozen(self.initialize_weights())
        return initialize_state(self.step_spec, self.make_constants(frozen), trainable), frozen

    @cached_property
    def state_shapes(self) -> tuple[TrainState, Weights]:
        """The shapes of the results of `initialize_state`."""
        trainable, frozen = self.step_spec.split_frozen(self.step_spec.model.network.shapes)
        return initialize_state.eval_shape(self.step_spec, self.make_constants(frozen), trainable), frozen

    def make_constants(self, frozen_weights: Weights, image_size: Size | None = None) -> StepConstants:
        return StepConstants(frozen_weights, self.method_frozen, self.make_slots(image_size or self.config.image_size))

    @cached_property
    def batch_shapes(self) -> TrainBatch:
        """The shapes of a micro-batch of the first training size that is not unusually crowded."""
        model, batch_size, size = self.step_spec.model, self.pipeline.micro_batch_size, self.training_sizes[0]
        images: Any = jax.ShapeDtypeStruct((batch_size, *size[::-1], 3), "uint8")
        extras: dict[str, Any] = (
            {CACHED_FEATURES: get_feature_shapes(model, batch_size, size)} if self.config.train.caches_features else {}
        )
        extras |= {TEACHER_FEATURES: describe_targets(batch_size, size)} if self.distillation else {}
        return TrainBatch(images, make_object_shapes((batch_size, self.padding), model.readout.landmarks), extras)

    @property
    def training_sizes(self) -> Sequence[Size]:
        return self.augmentation.sizes or [self.config.image_size]

    @property
    def program_key(self) -> Hashable:
        """Plans with equal keys differ only in traced values and in their batches, so one program can train them."""
        train, identity = self.config.train, self.identity
        sources = [source and source["weights_sha256"] for source in (identity.pretrained, identity.init)]
        # A head's initial outputs depend on the seed, the anchors and the names of the classes.
        has_frozen_head = any(name.startswith("heads") for name in train.frozen or ())
        frozen = (
            (
                *sources,
                train.inherit_neck,
                has_frozen_head and (self.config.seed, identity.anchors, self.data.dataset.classes),
            )
            if train.frozen
            else ()
        )
        inputs = self.pipeline.micro_batch_size, self.pipeline.steps_per_dispatch, self.padding, train.caches_features
        grids = [(level.grid, len(level.anchors)) for level in self.levels]
        return jax.tree.structure(self.step_spec), frozen, identity.method_digest, inputs, *grids, *self.training_sizes

    def make_run_inputs(self, state: TrainState, edits: Sequence[StateEdit] = ()) -> RunInputs:
        return RunInputs(self.step_spec, {size: self.make_slots(size) for size in self.training_sizes}, state, edits)

    def list_run_devices(self, run_count: int = 1) -> list[Devices]:
        """Returns the devices of each index of this plan's program or, if that has one, of `run_count` runs."""
        width = self.config.train.runs_per_program
        return list_run_devices(width) if width > 1 else [Devices(self.pipeline.micro_batch_size)] * run_count

    def build_trainer(self, runs: Sequence[RunInputs], frozen_weights: Weights) -> Trainer:
        """`runs` are from plans with this one's `program_key`."""
        constants, width = self.make_constants(frozen_weights), self.config.train.runs_per_program
        if width > 1:
            return GroupTrainer(runs, constants, width, self.pipeline.steps_per_dispatch)
        arguments = constants, self.list_run_devices()[0], self.pipeline.steps_per_dispatch
        return ConcurrentTrainer(runs, *arguments) if len(runs) > 1 else SingleRunTrainer(runs[0], *arguments)

    def build_detector(self, weights: Weights, devices: Devices, cache: FeatureCache | None = None) -> Detector:
        """Returns the detector that scores this run. `weights` are already replicated on `devices`."""
        dataset, slots = self.data.dataset, devices.replicate(self.make_slots(self.config.image_size))
        model, max_detections = self.step_spec.model, self.identity.scoring["eval.max_detections"]
        return Detector(
            dataset.classes, dataset.landmarks, self.config, model, weights, slots, devices, max_detections, cache
        )

    def list_effective_settings(self) -> tuple[Any, ...]:
        """Returns the settings and code that the run reads. Plans on the same data with equal ones give one result."""
        model = self.step_spec.model
        traits = ModelTraits(
            has_box_outputs=model.readout.parameterization.width > 0,
            has_own_loss=type(model.readout.parameterization).own_loss is not Parameterization.own_loss,
            classes_per_cell=model.classes_per_cell,
            has_deep_pixels=any(sample.pixel_range for sample in self.data.train.samples),
            inherits_neck=self.pretrained is not None and "neck" in self.pretrained.submodules,
        )
        settings = filter_by_scope(self.identity.settings, KeyScope.TRAINING, KeyScope.INFERENCE)
        settings = {key: value for key, value in settings.items() if KEYS[key].read_if(self.config, traits)}
        return *(settings | {"strides": model.get_strides(self.config)}).items(), *self.code.items()

    @report_progress("Fingerprinting the components")
    def _compute_fingerprints(self) -> Fingerprints:
        model = self.step_spec.model
        outputs = trace_network(model.network, model.get_input_size(model.image_size))
        weights = model.initialize_weights(self.config.seed, self.levels)
        training = fingerprint_training(self.step_spec, outputs, weights, self.make_batches(SMALLEST_BUCKET))
        return fingerprint_model(self.config, self.code, model.readout, self.levels) | training


@report_progress("Checking the config and its components")
def plan_run(
    requested: RequestedConfig,
    dataset: Dataset,
    code: Code | None = None,
    *,
    tuning: bool = False,
    run: RunDirectory | None = None,
    choices: Mapping[str, Any] | None = None,
) -> Plan:
    """Builds the run of `requested` on `dataset`. Raises InputError for every mistake that shows without training.

    The files of components that are in `code` are not read. `run` is the directory that it will train in.
    `choices` are values for keys that `requested` leaves unspecified, such as those that its study recorded.
    """
    pretrained = load_or_use_recorded_source("backbone", requested, run, lambda: load_pretrained_backbone(requested))
    if pretrained and not get_model_class(requested).has_backbone:
        raise InputError(
            "With windows.side, the network is a classifier of its own, which no pretrained backbone fits."
        )
    unresolved = requested.override({"backbone": pretrained.backbone}) if pretrained else requested
    code = read_code(unresolved, {**(pretrained.code if pretrained else {}), **(code or {})})
    hardware_choices = find_recorded_choices(requested, run.list_records() if run else [], HARDWARE_KEYS)
    choices = {**(choices or {}), **hardware_choices}
    resolution = resolve_config(unresolved, code, dataset, choices, tuning=tuning)
    config, data = resolution.config, resolution.data

    # This includes the components that the model does not read, since the run records them.
    components = {
        key: REGISTRIES[key].canonicalize_spec(config[key], code.get(key)) for key in REGISTRIES if config[key]
    }
    classes, landmarks = data.dataset.classes, data.dataset.landmarks
    inputs = make_training_inputs(config, data.train.samples)
    levels = build_levels(config, choose_anchors(config, inputs))
    model = build_model(config, code, len(classes), levels, len(landmarks))
    step_spec = build_step_spec(config, code, model, len(inputs))
    with python_files.wrap_user_errors(f"train.method {config.train.method}", *find_user_files(config).values()):
        method_frozen = jax.tree.map(np.asarray, step_spec.method.load_frozen())

    def load_warm_start() -> WarmStart | None:
        target = DescribedModel(config, code, classes, landmarks, levels, model)
        return WarmStart(load_source_run(config.init, trust_code=config.trust_code), target) if config.init else None

    shapes, with_neck = model.network.shapes, config.train.inherit_neck
    plan = Plan(
        requested=requested,
        config=config,
        kept_choices=resolution.kept_choices,
        code=code,
        components=components,
        data=data,
        levels=levels,
        step_spec=step_spec,
        method_frozen=method_frozen,
        distillation=load_distillation_inputs(step_spec.method, config, resolution),
        augmentation=build_augmentation(config, code, model, landmarks),
        pipeline=configure_input_pipeline(config, model),
        metric=build_metric(config, code, data.eval.samples[0]),
        pretrained=pretrained and pretrained.select_compatible_submodules(shapes, with_neck=with_neck),
        init=load_or_use_recorded_source("init", config, run, load_warm_start),
    )
    providers = [source.provides_weight for source in (plan.pretrained, plan.init) if source]
    _require_trained_weights(config.train.frozen or (), shapes, providers)
    constants = plan.make_constants(step_spec.split_frozen(shapes)[1], plan.training_sizes[0])
    term_names = validate_components(config, code, step_spec, constants, plan.make_batches(), plan.batch_shapes)
    return replace(plan, step_spec=replace(step_spec, term_names=term_names))


def _require_trained_weights(
    frozen: Sequence[str], shapes: Weights, providers: Sequence[Callable[[str], bool]]
) -> None:
    for submodule in frozen:
        names = [name for name in shapes.params if name.startswith(f"{submodule}.")]
        if not all(any(provides(name) for provides in providers) for name in names):
            raise InputError(
                f"train.frozen would keep {submodule} at random weights, since neither the backbone nor init brings"
                " trained ones for it. Set train.frozen=none, or choose a backbone such as hf:NAME, timm:NAME or"
                " run:DIRECTORY."
            )
