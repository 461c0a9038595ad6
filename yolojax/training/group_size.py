"""Chooses how many runs train together, from the number that can share a program and from the devices."""

import math

from yolojax.data.batches import STEPS_AT_ONE_SIZE
from yolojax.networks.cost import count_activations
from yolojax.records import Hardware
from yolojax.runtime.devices import count_bytes
from yolojax.training.input_pipeline import has_short_steps
from yolojax.training.plan import Plan

MAX_RUNS_PER_DEVICE = 16
MEMORY_FRACTION = 0.5  # Resident views need the rest.
STATE_COPIES = 4  # The stacked state, its update, a run's own copy, and gradients.
BATCH_COPIES = 4  # Prefetched, stacked by run, and stacked by step.
SHORT_STEP_FLOPS_PER_CORE = 2e9  # A longer forward pass keeps the cores busy by itself.
MAX_CONCURRENT_BYTES = 4 * 2**30
ASSIGNMENT_ARRAYS = 8  # Of objects × slots.


def choose_runs_per_program(plan: Plan, run_count: int, hardware: Hardware) -> int:
    """Returns the width of as few programs as can train `run_count` runs like `plan`, with the fewest idle indices.

    Sharing gains nothing on a CPU, nor for a step that fills an accelerator. With several training sizes, each run
    would need a call of its own.
    """
    if not hardware.is_accelerator or run_count == 1 or len(plan.training_sizes) > 1:
        return 1
    if not has_short_steps(plan.config, plan.step_spec.model):
        return 1
    runs_per_device = min(MAX_RUNS_PER_DEVICE, int(MEMORY_FRACTION * hardware.device_bytes / estimate_run_bytes(plan)))
    if not runs_per_device:
        return 1
    width = _balance_groups(run_count, runs_per_device * hardware.device_count)
    device_count = min(width, hardware.device_count)
    return math.ceil(width / device_count) * device_count


def choose_concurrent_run_count(plan: Plan, run_count: int, hardware: Hardware) -> int:
    """Returns how many of `run_count` runs like `plan` a CPU trains at a time, on threads. It changes no result."""
    if hardware.is_accelerator or hardware.device_count > 1 or min(run_count, hardware.core_count) == 1:
        return 1
    if not has_short_steps(plan.config, plan.step_spec.model, SHORT_STEP_FLOPS_PER_CORE * hardware.core_count):
        return 1
    limit = min(hardware.core_count + 1, MAX_RUNS_PER_DEVICE, MAX_CONCURRENT_BYTES // estimate_run_bytes(plan))
    return _balance_groups(run_count, max(1, limit))


def _balance_groups(run_count: int, max_size: int) -> int:
    return math.ceil(run_count / math.ceil(run_count / max_size))


def estimate_run_bytes(plan: Plan) -> int:
    """Returns the device memory that one more run adds to a program. It counts all activations as float32."""
    train, model = plan.config.train, plan.step_spec.model
    activations = count_activations(model.network, model.image_size, with_backbone=not train.caches_features)
    assignment = ASSIGNMENT_ARRAYS * plan.padding * len(plan.make_slots(plan.config.image_size).cell)
    batch_bytes = BATCH_COPIES * STEPS_AT_ONE_SIZE * count_bytes(plan.batch_shapes)
    return (
        4 * train.batch_size * (activations + assignment)
        + STATE_COPIES * count_bytes(plan.state_shapes[0])
        + batch_bytes
    )
