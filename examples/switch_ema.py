"""Switch EMA (Li and others, 2024), as a callback: now and then, training goes on from the weights' average.

yolojax sweep --vary=train.callback=none,examples/switch_ema.py:SwitchEMA
"""

import optax

from yolojax.training.callbacks import Callback


class SwitchEMA(Callback):
    def __init__(self, every=100):
        self.edit_every = every

    def edit(self, state):
        return state._replace(weights=state.ema)

    def on_row(self, row, state):
        row["distance_to_ema"] = optax.tree.norm(optax.tree.sub(state.weights.params, state.ema.params))
