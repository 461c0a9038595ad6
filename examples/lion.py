"""The Lion optimizer (Chen and others, 2023), and a schedule that holds its peak until near the end.

yolojax sweep --vary=train.optimizer=adamw,examples/lion.py:Lion --vary=train.schedule=linear,examples/lion.py:Hold
"""

from dataclasses import dataclass

import jax.numpy as jnp
import optax

from yolojax.training.optimizers import Optimizer, Schedule, kernels


@dataclass(frozen=True)
class Lion(Optimizer):
    """Each of its steps is of full size, so it takes a fraction of Adam's rate."""

    fraction: float = 0.3

    def __call__(self, rate, hyper):
        decay = hyper.weight_decay / self.fraction
        return optax.lion(lambda step: self.fraction * rate(step), weight_decay=decay, mask=kernels)


@dataclass(frozen=True)
class Hold(Schedule):
    cooldown: float = 0.2  # The share of the run in which the rate falls to zero.

    def __call__(self, step, hyper):
        return jnp.minimum(1, (1 - hyper.progress(step)) / self.cooldown)
