"""The arguments of the training step, for tests that call it directly."""

from yolojax.records import TrainBatch
from yolojax.training import step


def make_step_inputs(plan, weights):
    """Returns the constants and the initial state of `plan` with `weights`, and its first batch."""
    trainable, frozen = plan.step_spec.split_frozen(weights)
    constants = plan.make_constants(frozen)
    return (
        constants,
        step.initialize_state(plan.step_spec, constants, trainable),
        TrainBatch(*plan.make_batches().at(0), {}),
    )
