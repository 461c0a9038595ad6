"""What the network's channels mean. Training and inference both read them through `Readout.read`."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.detection.landmarks import Landmarks, read_landmarks
from yolojax.detection.parameterizations import Parameterization
from yolojax.detection.scores import Scoring, Sigmoid
from yolojax.detection.slots import Slots

SIGMOID = Sigmoid()
LARGEST_BOX_OUTPUT = 1e4  # Keeps areas, and their gradients, inside float32.
INITIAL_SCORE = 0.01  # Nearly every slot is background; a start at 0.5 would swamp the first steps.


class Predictions(NamedTuple):
    box_outputs: Float[Array, "*batch slots width"]
    codes: Float[Array, "*batch slots 4"]
    boxes: Float[Array, "*batch slots 4"]
    objectness_logits: Float[Array, "*batch slots"] | None
    class_logits: Float[Array, "*batch slots classes"]
    scores: Float[Array, "*batch slots classes"]
    landmarks: Landmarks | None = None


@dataclass(frozen=True)
class Readout:
    """A slot's channels are the box's outputs, objectness if there is any, three for each landmark, and the classes."""

    parameterization: Parameterization
    classes: int
    objectness: bool = False
    objectness_scoring: Scoring = SIGMOID
    class_scoring: Scoring = SIGMOID
    landmarks: int = 0

    @property
    def channels(self) -> int:
        return self.parameterization.width + self.objectness + 3 * self.landmarks + self.classes

    def read(self, outputs: Float[Array, "*batch slots channels"], slots: Slots) -> Predictions:
        outputs = outputs.astype(jnp.float32)
        width = self.parameterization.width
        box_outputs = outputs[..., :width].clip(-LARGEST_BOX_OUTPUT, LARGEST_BOX_OUTPUT)
        codes = self.parameterization.activate(box_outputs)
        boxes = self.parameterization.decode(codes, slots)

        class_logits = outputs[..., -self.classes :]
        scores = self.class_scoring.activate(class_logits)
        objectness_logits = outputs[..., width] if self.objectness else None
        if objectness_logits is not None:
            scores *= self.objectness_scoring.activate(objectness_logits[..., None])
        landmarks = (
            read_landmarks(outputs[..., width + self.objectness : -self.classes], boxes) if self.landmarks else None
        )
        return Predictions(box_outputs, codes, boxes, objectness_logits, class_logits, scores.clip(min=0), landmarks)

    def initial_bias(self, slots: Slots) -> Float[Array, "slots channels"]:
        """The outputs of an untrained network: each slot's prior, with a low score."""
        logits = [self.objectness_scoring.output_for(INITIAL_SCORE)] * self.objectness + [0.0] * 3 * self.landmarks
        logits += [self.class_scoring.output_for(0.5 if self.objectness else INITIAL_SCORE)] * self.classes
        box_bias = self.parameterization.initial_bias(slots)
        return jnp.concatenate([box_bias, jnp.tile(jnp.array(logits), (len(box_bias), 1))], axis=-1)
