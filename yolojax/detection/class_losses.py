"""Class losses, for classes that are scored by a sigmoid: how wrong each slot is about each class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

ByClass = Float[Array, "slots classes"]
Marks = Bool[Array, "slots classes"]


class ClassLoss(ABC):
    @abstractmethod
    def __call__(self, logits: ByClass, targets: ByClass, is_own: Marks) -> ByClass:
        """`is_own` marks each positive slot's own class. There the target is from 0 to 1, and elsewhere 0."""


@dataclass(frozen=True)
class BCE(ClassLoss):
    """Binary cross-entropy."""

    def __call__(self, logits: ByClass, targets: ByClass, is_own: Marks) -> ByClass:
        return optax.sigmoid_binary_cross_entropy(logits, targets)


@dataclass(frozen=True)
class Focal(ClassLoss):
    """The focal loss (Lin and others, 2017): BCE, scaled down where the prediction is already right."""

    gamma: float = 2.0
    alpha: float = 0.25

    def __post_init__(self) -> None:
        _check_range(self.gamma, self.alpha)

    def __call__(self, logits: ByClass, targets: ByClass, is_own: Marks) -> ByClass:
        wrong = targets * jax.nn.sigmoid(-logits) + (1 - targets) * jax.nn.sigmoid(logits)
        balance = targets * self.alpha + (1 - targets) * (1 - self.alpha)
        return wrong.clip(min=1e-12) ** self.gamma * balance * BCE()(logits, targets, is_own)


@dataclass(frozen=True)
class Varifocal(ClassLoss):
    """The varifocal loss (Zhang and others, 2021): a positive counts by its target, and only the rest are focal."""

    gamma: float = 2.0
    alpha: float = 0.75

    def __post_init__(self) -> None:
        _check_range(self.gamma, self.alpha)

    def __call__(self, logits: ByClass, targets: ByClass, is_own: Marks) -> ByClass:
        elsewhere = self.alpha * jnp.exp(self.gamma * jax.nn.log_sigmoid(logits))
        return jnp.where(is_own, targets, elsewhere) * BCE()(logits, targets, is_own)


CLASS_LOSSES = {"bce": BCE, "focal": Focal, "varifocal": Varifocal}


def _check_range(gamma: float, alpha: float) -> None:
    if gamma < 0 or not 0 < alpha <= 1:
        raise ValueError("it needs gamma >= 0, and 0 < alpha <= 1")
