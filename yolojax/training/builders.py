"""Builds a run's loss, optimizer, augmentation and callbacks from its config."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import partial

import jax

from yolojax.config.components import Code
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.augment import Augmentation
from yolojax.data.landmarks import mirror_order
from yolojax.detection.class_losses import BCE
from yolojax.detection.loss import DetectionLoss
from yolojax.errors import InputError, make_unknown_name_error
from yolojax.models.model import Model
from yolojax.records import Size
from yolojax.training.callbacks import UserCallbackWrapper
from yolojax.training.method import DEFAULT_METHOD
from yolojax.training.optimizers import Bfloat16Muon, Hyperparameters, Muon, OptimizerWrapper
from yolojax.training.registry import (
    ASSIGNER,
    BOX_LOSS,
    CALLBACK,
    CLASS_LOSS,
    EXTRA_LOSS,
    METHOD,
    OPTIMIZER,
    SCHEDULE,
    TRANSFORM,
)
from yolojax.training.step import TrainStepSpec

SIZE_UNIT, MAX_SIZE_COUNT = 32, 16  # Each size costs a compilation.


def build_step_spec(config: ResolvedConfig, code: Code, model: Model, image_count: int) -> TrainStepSpec:
    """`image_count` is the size of the training split, which converts epochs to steps."""
    train = config.train
    steps = train.steps or math.ceil((train.epochs or 0) * image_count / train.batch_size)
    hyper = Hyperparameters(steps, *(getattr(train, name) for name in Hyperparameters._fields[1:]))
    component = OPTIMIZER.build(config, code)
    if component == Muon() and train.precision == "bfloat16" and jax.default_backend() != "cpu":
        component = Bfloat16Muon()
    optimizer = OptimizerWrapper(component, SCHEDULE.build(config, code), hyper)
    _validate_frozen_names(model.network.frozen, model.network.shapes.params)
    if not model.network.shapes.split(model.network.frozen)[0].params:
        raise InputError("train.frozen leaves nothing to train.")
    method, loss = METHOD.build(config, code) or DEFAULT_METHOD, build_loss(config, code, model)
    return TrainStepSpec(
        model,
        method,
        loss,
        loss.term_names,
        optimizer,
        train.average_decay,
        config.seed,
        train.accumulate,
        config.deterministic,
    )


def build_loss(config: ResolvedConfig, code: Code, model: Model) -> DetectionLoss:
    assigner, box_loss, class_loss = (registry.build(config, code) for registry in (ASSIGNER, BOX_LOSS, CLASS_LOSS))
    with ASSIGNER.wrap_errors(config):
        model.check_assigner(assigner)
    with BOX_LOSS.wrap_errors(config):
        box_loss.check(model.readout.parameterization)
    if config.class_score != "sigmoid" and type(class_loss) is not BCE:
        raise InputError(f"class_loss={config.class_loss} needs class_score=sigmoid: {config.class_score} has its own.")
    if config.loss.one_to_many and not model.has_backbone:
        raise InputError("loss.one_to_many needs a second head, which a sliding window cannot have.")
    options = asdict(config.loss) | {"extra": EXTRA_LOSS.build(config, code), "class_loss": class_loss}
    options["l1_gain"] = config.loss.l1_gain or None
    return DetectionLoss(model.readout, assigner, box_loss, one_per_cell=model.classes_per_cell, **options)


def build_augmentation(config: ResolvedConfig, code: Code, model: Model, landmarks: Sequence[str]) -> Augmentation:
    flips = [key for key in ("augment.flip", "augment.vertical_flip") if config[key]]
    try:
        mirror = mirror_order(landmarks) if landmarks and flips else ()
    except ValueError as error:
        raise InputError(f"A flip must swap left and right, but {error}. Set {'=0 and '.join(flips)}=0.") from None
    return Augmentation(
        **{key: value for key, value in asdict(config.augment).items() if key not in ("size_range", "extra")},
        sizes=_list_training_sizes(config, max(SIZE_UNIT, model.size_unit)),
        mirror=mirror,
        extra=TRANSFORM.build(config, code),
        views=config.train.cached_views if config.train.caches_features else None,
        view_pool=config.train.view_pool or 1,
    )


def build_callbacks(config: ResolvedConfig, code: Code) -> list[UserCallbackWrapper]:
    """Returns the callback of `train.callback`, if any. Each run gets a new instance, since it may hold state."""
    if not config.train.callback:
        return []
    with CALLBACK.wrap_errors(config):
        return [UserCallbackWrapper(CALLBACK.get_constructor(config, code)(), partial(CALLBACK.wrap_errors, config))]


def _validate_frozen_names(frozen: Sequence[str], weight_names: Collection[str]) -> None:
    for submodule in frozen:
        if not any(name.startswith(f"{submodule}.") for name in weight_names):
            paths = [name.split(".") for name in weight_names]
            known = {".".join(path[:depth]) for path in paths for depth in (1, 2, 3) if len(path) > depth + 1}
            raise InputError(f"train.frozen: {make_unknown_name_error('part', submodule, sorted(known))}")


def _list_training_sizes(config: ResolvedConfig, unit: int) -> tuple[Size, ...]:
    if not config.augment.size_range:
        return (config.image_size,)
    longer_side, (minimum, maximum) = max(config.image_size), config.augment.size_range
    counts = range(math.ceil(minimum * longer_side / unit), math.floor(maximum * longer_side / unit) + 1)
    if not counts:
        raise InputError(
            f"augment.size_range is {minimum} to {maximum}, which holds no size that is a multiple of {unit}."
        )
    sizes = [[unit * max(1, round(count * side / longer_side)) for side in config.image_size] for count in counts]
    return tuple((width, height) for width, height in sizes[:: -(-len(sizes) // MAX_SIZE_COUNT)])
