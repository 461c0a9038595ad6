"""How raw outputs become objectness or class scores, and the loss that goes with each way."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

Values = Float[Array, "*n classes"]


class Scoring(ABC):
    @abstractmethod
    def activate(self, outputs: Values) -> Values: ...

    def loss(self, outputs: Values, targets: Values) -> Float[Array, "*n"]:
        return jnp.square(self.activate(outputs) - targets).sum(-1)

    def output_for(self, score: float) -> float:
        return math.log(score / (1 - score))


@dataclass(frozen=True)
class SquaredSigmoid(Scoring):
    """YOLOv2's objectness."""

    def activate(self, outputs: Values) -> Values:
        return jax.nn.sigmoid(outputs)


@dataclass(frozen=True)
class Sigmoid(SquaredSigmoid):
    def loss(self, outputs: Values, targets: Values) -> Float[Array, "*n"]:
        return optax.sigmoid_binary_cross_entropy(outputs, targets).sum(-1)


@dataclass(frozen=True)
class Softmax(Scoring):
    """YOLOv2's classes. They sum to 1, so only objectness can say background."""

    def activate(self, outputs: Values) -> Values:
        return jax.nn.softmax(outputs)

    def loss(self, outputs: Values, targets: Values) -> Float[Array, "*n"]:
        return optax.softmax_cross_entropy(outputs, targets)


@dataclass(frozen=True)
class Linear(Scoring):
    """YOLOv1's."""

    def activate(self, outputs: Values) -> Values:
        return outputs

    def output_for(self, score: float) -> float:
        return score


SCORINGS = {"sigmoid": Sigmoid(), "squared_sigmoid": SquaredSigmoid(), "softmax": Softmax(), "linear": Linear()}
