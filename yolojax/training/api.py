"""`yolojax.train`, which trains a run in its directory or resumes it exactly."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from yolojax.config.data_readers import open_data
from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import ConfigLike, load_requested_config, read_run_settings
from yolojax.data.dataset import Dataset
from yolojax.data.groups import describe_groups
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.inference import remarks
from yolojax.metrics.names import added_names
from yolojax.runtime.devices import require_usable_devices
from yolojax.store.run_directory import RunDirectory
from yolojax.training.callbacks import Callback, require_read_only_callbacks
from yolojax.training.initialization.hub_checkpoint import load_default_config
from yolojax.training.loop import run_training
from yolojax.training.monitors import WarningLogger
from yolojax.training.plan import Plan, plan_run
from yolojax.training.recorded_choices import describe_kept_choices, find_recorded_choices

log = logging.getLogger(__name__)


def train(
    config: ConfigLike | None = None,
    workdir: PathLike | None = None,
    *,
    data: Dataset | PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Trains or resumes the run in `workdir`, and returns its final metrics by name.

    Without a `config`, a run continues with its own, and a new one takes `quick` or that of an `init=hf:...`.
    `callbacks` only observe. A `dry_run` checks the config, the data and the components, and writes nothing.
    """
    if workdir is None:
        raise InputError("train needs a workdir.")
    require_read_only_callbacks(callbacks)
    run = RunDirectory(workdir)
    plan = _plan_standalone_run(config, run, data, overrides or {})
    for message in (*describe_kept_choices(plan.kept_choices), *describe_groups((plan.data.train, plan.data.eval))):
        log.info("%s", message)
    if dry_run:
        plan.identity.require_same_run(run)
        for warning in plan.warnings:
            log.warning("%s", warning)
        sizes = {"image_size": list(plan.config.image_size), "parameters": plan.step_spec.model.parameters}
        return {"steps": plan.steps, **sizes, "warnings": plan.warnings}

    summary = run_training(plan, run, [WarningLogger(plan.warnings), *callbacks])
    scoring, images_at_limit = summary["scoring"], summary["diagnostics"]["images_at_limit"]
    for warning in (limit_warnings := remarks.on_limit(scoring, images_at_limit)):
        log.warning("%s", warning)
    return {
        **summary["metrics"],
        "added_metrics": added_names(summary["metrics"]),
        "step": summary["step"],
        "weights_sha256": summary["weights_sha256"],
        "diagnostics": summary["diagnostics"],
        "split": plan.data.eval.name,
        "images": scoring["images"],
        "trained_on": scoring["trained_on"],
        "limits": remarks.named_limits(scoring, images_at_limit),
        "warnings": [*plan.warnings, *limit_warnings],
        "synthetic": plan.data.dataset.synthetic,
    }


def _plan_standalone_run(
    config: ConfigLike | None, run: RunDirectory, data: Dataset | PathLike | None, overrides: Mapping[str, Any]
) -> Plan:
    records = run.list_records()
    if records and not records[0].get("resumable", True):
        flags = shlex.join([f"--config={run.path}", f"--config.init={run.path}"])
        raise InputError(
            f"{run.path}: began under yolojax 0.3 or earlier, whose training this release cannot repeat. `evaluate`"
            f" scores it. To continue from its weights, train in a new workdir with: {flags}"
        )
    if config is None and records:
        log.info("Going on with the config that %s holds.", run.path)
        config = RequestedConfig.from_settings(read_run_settings(run))
    requested = load_requested_config(load_default_config(overrides) if config is None else config, overrides)
    require_usable_devices()
    choices = find_recorded_choices(requested, records, explicit_keys=overrides)
    return plan_run(requested, open_data(data or requested.data.source), run=run, choices=choices)
