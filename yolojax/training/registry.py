"""The registries of the components that only training has, and the table of all registries."""

from yolojax.config.components import ComponentRegistry
from yolojax.data.augment import Transform
from yolojax.detection.assigners import ASSIGNERS, Assigner
from yolojax.detection.box_losses import BOX_LOSSES, BoxLoss
from yolojax.detection.class_losses import CLASS_LOSSES, ClassLoss
from yolojax.detection.loss import ExtraLoss
from yolojax.inference.own_metric import METRIC
from yolojax.models.registry import MODEL_REGISTRIES
from yolojax.training.callbacks import Callback
from yolojax.training.distillation.method import Distill
from yolojax.training.method import TrainingMethod
from yolojax.training.optimizers import OPTIMIZERS, SCHEDULES, Optimizer, Schedule

ASSIGNER = ComponentRegistry("assigner", Assigner, ASSIGNERS)
BOX_LOSS = ComponentRegistry("box_loss", BoxLoss, BOX_LOSSES)
CLASS_LOSS = ComponentRegistry("class_loss", ClassLoss, CLASS_LOSSES)
EXTRA_LOSS = ComponentRegistry("loss.extra", ExtraLoss)
TRANSFORM = ComponentRegistry("augment.extra", Transform)
OPTIMIZER = ComponentRegistry("train.optimizer", Optimizer, OPTIMIZERS)
SCHEDULE = ComponentRegistry("train.schedule", Schedule, SCHEDULES)
METHOD = ComponentRegistry("train.method", TrainingMethod, {"distill": Distill})
CALLBACK = ComponentRegistry("train.callback", Callback)

TRAINING_REGISTRIES = ASSIGNER, BOX_LOSS, CLASS_LOSS, EXTRA_LOSS, TRANSFORM, OPTIMIZER, SCHEDULE, METHOD, CALLBACK
REGISTRIES = {registry.key: registry for registry in (*MODEL_REGISTRIES, *TRAINING_REGISTRIES, METRIC)}
