"""Training methods: components that compute a batch's loss, and whose state is checkpointed with the run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from yolojax.detection.loss import AssignedImage, DetectionLoss, LossSums
from yolojax.detection.slots import Slots
from yolojax.models.model import ForwardResult, Images, Model, Outputs
from yolojax.networks.layers import Maps
from yolojax.networks.pure import Weights
from yolojax.records import MAIN, STATIC, TrainBatch
from yolojax.training.optimizers import Arrays


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedModel:
    """A model with weights that get no gradient. It is a pytree, so `load_frozen` can return it."""

    model: Model = field(metadata=STATIC)
    weights: Weights
    slots: Slots

    def __call__(self, images: Images) -> ForwardResult:
        """Runs the network in inference mode. The result's `slots` are valid only for `images` of their size."""
        return jax.lax.stop_gradient(self.model.run_inference_pass(self.weights, self.slots, images))


@dataclass(frozen=True)
class MethodSetup:
    """What a method can read before the first step."""

    rng: PRNGKeyArray  # It follows the run's seed.
    student: FixedModel  # The detector with its initial weights.
    trainable_weights: Weights  # Those of `student` that are not frozen.
    frozen: Any  # The result of `load_frozen`.


@dataclass(frozen=True)
class MethodInputs:
    """A method's inputs. Gradients flow via `outputs`, `features`, `params` and `run_student`."""

    step: Int[Array, ""]  # The number of completed steps.
    total_steps: Int[Array, ""]
    micro_batch_count: int  # `compute_loss` is called this many times in each step.
    rng: PRNGKeyArray  # New for each step and micro-batch.
    batch: TrainBatch
    slots: Slots
    outputs: dict[str, Outputs]  # The network's, by name.
    features: Maps  # The neck's maps that the heads read, by stride.
    backbone_features: Maps
    student: FixedModel  # The detector with its current weights.
    run_student: Callable[[TrainBatch], ForwardResult]  # A further pass in training mode, with gradients.
    ema: FixedModel  # The detector with the EMA of its weights.
    params: Arrays  # The current values of `init_params`.
    frozen: Any  # The result of `load_frozen`.
    loss: DetectionLoss

    def compute_detection_loss(self, **changes: Any) -> LossSums:
        """Returns the config's loss of this batch. `changes` replace fields of `loss`, such as `box_loss`."""
        loss, progress = replace(self.loss, **changes), self.step / self.total_steps
        return loss.of_batch(self.outputs, self.slots, self.batch.objects, progress)

    def assign_batch(self) -> AssignedImage:
        """Returns the predictions and the assignment of the main output, with a batch axis on every array."""

        def assign_image(outputs: dict[str, Array], slots: Slots, objects: Any) -> AssignedImage:
            predictions = self.loss.readout.read(outputs[MAIN], slots)
            return AssignedImage(outputs, slots, objects, predictions, self.loss.assign(slots, predictions, objects))

        slots_axis = None if self.slots.cell.ndim == 2 else 0
        return jax.vmap(assign_image, (0, slots_axis, 0))(self.outputs, self.slots, self.batch.objects)


class TrainingMethod:
    """The base of `train.method`, and the default method. Nothing that it holds is part of the trained detector."""

    def load_frozen(self) -> Any:
        """Returns a pytree of constant arrays, such as `load_teacher(run)`. They are part of the run's identity."""
        return None

    def init_params(self, setup: MethodSetup) -> Arrays:
        """Returns parameters by name, which the optimizer trains together with the detector's."""
        return {}

    def init_state(self, setup: MethodSetup) -> Any:
        """Returns the initial state, a pytree of arrays."""
        return None

    def compute_loss(self, inputs: MethodInputs, state: Any) -> tuple[LossSums, Any]:
        """Returns the loss of one micro-batch and the next state. It is traced, so it must not modify `self`."""
        return inputs.compute_detection_loss(), state


DEFAULT_METHOD = TrainingMethod()
