"""Optimizers and learning-rate schedules. Their numbers are arguments of the step, so tuning them compiles nothing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from yolojax.records import STATIC
from yolojax.training.orthogonalization import orthogonalize_kernels

Arrays = dict[str, Array]
Scalar = Float[Array, ""]

EMBEDDING_PREFIXES = tuple(f"backbone.{name}" for name in ("patches.", "positions", "class_token", "registers"))


class Hyperparameters(NamedTuple):
    """The config's `train` keys of these names. Inside the step they are traced, so no Python `if` can test them."""

    steps: int
    learning_rate: float
    backbone_rate: float
    warmup: float
    final_rate: float
    milestones: tuple[float, ...]
    momentum: float
    weight_decay: float
    clip_norm: float
    layer_decay: float = 1.0

    @property
    def warmup_steps(self) -> Scalar:
        return jnp.maximum(1.0, self.warmup * self.steps)

    def progress(self, step: Array) -> Scalar:
        """From 0 at the end of the warm-up to 1 just after the last step."""
        return (step - self.warmup_steps) / (self.steps + 1 - self.warmup_steps)


class Schedule(ABC):
    @abstractmethod
    def __call__(self, step: Array, hyper: Hyperparameters) -> ArrayLike:
        """Returns the fraction of the peak rate at `step`, once the warm-up is over. The first step is 1."""


@dataclass(frozen=True)
class Linear(Schedule):
    def __call__(self, step: Array, hyper: Hyperparameters) -> ArrayLike:
        return optax.linear_schedule(1.0, hyper.final_rate, transition_steps=1)(hyper.progress(step))


@dataclass(frozen=True)
class Cosine(Schedule):
    def __call__(self, step: Array, hyper: Hyperparameters) -> ArrayLike:
        return optax.cosine_decay_schedule(1.0, decay_steps=1, alpha=hyper.final_rate)(hyper.progress(step))


@dataclass(frozen=True)
class Steps(Schedule):
    def __call__(self, step: Array, hyper: Hyperparameters) -> ArrayLike:
        """Optax's piecewise schedule takes no traced boundaries."""
        return 0.1 ** (step > jnp.array(hyper.milestones) * hyper.steps).sum()


class Optimizer(ABC):
    @abstractmethod
    def __call__(self, rate: optax.Schedule, hyper: Hyperparameters) -> optax.GradientTransformation:
        """Returns an optax transformation, which gets the trainable parameters by name and clipped gradients."""


@dataclass(frozen=True)
class AdamW(Optimizer):
    def __call__(self, rate: optax.Schedule, hyper: Hyperparameters) -> optax.GradientTransformation:
        return optax.adamw(rate, weight_decay=hyper.weight_decay, mask=kernels)


@dataclass(frozen=True)
class SGD(Optimizer):
    def __call__(self, rate: optax.Schedule, hyper: Hyperparameters) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(hyper.weight_decay, kernels)
        return optax.chain(decay, optax.sgd(rate, hyper.momentum, nesterov=True))


@dataclass(frozen=True)
class Muon(Optimizer):
    """Muon (Jordan and others, 2024) on convolution kernels, and Adam on the rest, the output layer included."""

    orthogonalization_dtype: ClassVar[str] = "float32"

    def __call__(self, rate: optax.Schedule, hyper: Hyperparameters) -> optax.GradientTransformation:
        # These are the stages of `optax.contrib.muon`, whose own iteration is a loop for each kernel.
        kernel_stages = optax.chain(
            optax.contrib.scale_by_muon(ns_steps=0, weight_dimension_numbers=_get_matrix_axes),  # ty: ignore[invalid-argument-type]
            optax.stateless(lambda updates, _: orthogonalize_kernels(updates, self.orthogonalization_dtype)),
            optax.add_decayed_weights(hyper.weight_decay),
            optax.scale_by_learning_rate(rate),
        )
        muon = optax.partition(
            {"muon": kernel_stages, "adam": optax.adamw(rate, weight_decay=0.0, nesterov=True)},
            lambda params: {name: "muon" if array.ndim == 4 else "adam" for name, array in params.items()},
        )

        def update(updates: Any, state: optax.OptState, params: Any = None, **extra_arguments: Any) -> Any:
            """Optax would decay the biases together with the dense kernels."""
            updates, state = cast(tuple[Arrays, optax.OptState], muon.update(updates, state, params))
            dense = [name for name, array in params.items() if array.ndim not in (0, 1, 4)]
            decay = rate(extra_arguments["step"]) * hyper.weight_decay
            return updates | {name: updates[name] - decay * params[name] for name in dense}, state

        return optax.GradientTransformationExtraArgs(muon.init, update)


@dataclass(frozen=True)
class Bfloat16Muon(Muon):
    """What `muon` stands for in a bfloat16 run on an accelerator."""

    orthogonalization_dtype: ClassVar[str] = "bfloat16"


SCHEDULES = {"linear": Linear, "cosine": Cosine, "steps": Steps}
OPTIMIZERS = {"muon": Muon, "adamw": AdamW, "sgd": SGD}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OptimizerWrapper:
    """Adds the warm-up, gradient clipping and the backbone's own rate to any optimizer."""

    optimizer: Optimizer = field(metadata=STATIC)
    schedule: Schedule = field(metadata=STATIC)
    hyper: Hyperparameters

    def compute_rate(self, completed_steps: ArrayLike) -> Scalar:
        step, hyper = jnp.add(completed_steps, 1), self.hyper
        return hyper.learning_rate * jnp.where(
            step < hyper.warmup_steps, step / hyper.warmup_steps, self.schedule(step, hyper)
        )

    def initialize_state(self, params: Arrays) -> optax.OptState:
        return self._build_transformation().init(params)

    def compute_updates(
        self, params: Arrays, gradients: Arrays, opt_state: optax.OptState, step: ArrayLike
    ) -> tuple[Arrays, optax.OptState]:
        """Returns what to add to `params`, and the next `opt_state`."""
        updates, opt_state = self._build_transformation().update(gradients, opt_state, params, step=step)
        exponents = count_later_blocks(gradients)
        factors = {
            name: self.hyper.backbone_rate * self.hyper.layer_decay ** exponents[name] if name in exponents else 1
            for name in gradients
        }
        return {name: factors[name] * cast(Arrays, updates)[name] for name in gradients}, opt_state

    def _build_transformation(self) -> optax.GradientTransformationExtraArgs:
        optimizer = self.optimizer(self.compute_rate, self.hyper)
        return optax.chain(optax.clip_by_global_norm(self.hyper.clip_norm), optimizer)


def count_later_blocks(names: Collection[str]) -> dict[str, int]:
    """Returns how many of the backbone's `blocks` follow each of its parameters. It is 0 outside them."""
    indices = {name: int(match[1]) for name in names if (match := re.match(r"backbone\.blocks\.(\d+)\.", name))}
    indices |= {name: -1 for name in names if name.startswith(EMBEDDING_PREFIXES)}
    last_index = max(indices.values(), default=0)
    return {name: last_index - indices.get(name, last_index) for name in names if name.startswith("backbone.")}


def kernels(params: Arrays) -> dict[str, bool]:
    """A mask for weight decay, which spares biases and BatchNorm's scales."""
    return {name: array.ndim > 1 for name, array in params.items()}


def _get_matrix_axes(kernels: Arrays) -> dict[str, optax.contrib.MuonDimensionNumbers]:
    return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3), kernels)
