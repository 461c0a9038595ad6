"""From parsed flags to the Python functions. Each command returns its result, and how to show it."""

import hashlib
import logging
import os
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yolojax
from yolojax.cli import catalogue, display, next_steps
from yolojax.config.keys import KEYS
from yolojax.config.loading import is_run
from yolojax.config.schema import KeyScope
from yolojax.config.validators import parse_literal
from yolojax.errors import InputError
from yolojax.filesystem import get_data_name, is_remote, resolve_path
from yolojax.progress import report_progress
from yolojax.study.wandb_logger import Project, WandbLogger
from yolojax.study.wandb_project import find_agent_trial
from yolojax.training.callbacks import Callback

log = logging.getLogger(__name__)

Outcome = tuple[Any, Callable[[Any], None]]


def train(arguments: Namespace) -> Outcome:
    overrides = _overrides(arguments)
    # A default workdir stands for its command, so only a workdir that is named brings its own config.
    config = arguments.config or (None if arguments.workdir or _has_hub_init(arguments) else "quick")
    workdir = arguments.workdir or _default_workdir(
        str(config or Path(overrides["init"].partition("@")[0]).stem),
        overrides,
        [str(resolve_path(config))] if config and is_run(config) else [],
    )
    if agent := find_agent_trial():
        workdir = os.path.join(arguments.workdir or os.path.join("runs", agent.sweep_id), agent.run_id)
        arguments.wandb = agent.project_path
    if arguments.dry_run:
        result = _load_function("train")(config, workdir, overrides=overrides, dry_run=True)
        return result | {"workdir": workdir}, _show_dry_run
    callbacks: list[Callback] = [display.ProgressBar()]
    if project := _project(arguments):
        project.require_login()
        callbacks.append(
            WandbLogger(project, None, run_id=agent.run_id) if agent else WandbLogger(project, Path(workdir).name)
        )
    if arguments.profile:
        from yolojax.training.profiling import Profiler

        callbacks.append(Profiler())
    if arguments.distributed is not None:
        from yolojax.runtime.distributed import join_hosts

        join_hosts(arguments.distributed)
    result = _load_function("train")(config, workdir, overrides=overrides, callbacks=callbacks)
    return result | {"workdir": workdir}, display.add_next_steps(display.metrics, next_steps.suggest_after_train)


def sweep(arguments: Namespace) -> Outcome:
    from yolojax.study.experiment import Experiment, load_experiment

    if find_agent_trial():
        raise InputError("`wandb agent` gives a command one W&B run, and a sweep has many. Let it call `train`.")
    axes = [key for key, _ in arguments.vary + arguments.tune]
    if twice := [key for key in axes if axes.count(key) > 1]:
        raise InputError(f"{twice[0]} is an axis twice. List its values once, as KEY=A,B.")
    named = load_experiment(arguments.experiment) if arguments.experiment else Experiment()
    if _has_hub_init(arguments) and not (arguments.experiment or arguments.config):
        from yolojax.training.initialization.hub_checkpoint import load_default_config

        named = Experiment(config=load_default_config(arguments.overrides))
    experiment = replace(
        named,
        config=arguments.config or named.config,
        vary={**named.vary, **{key: named.select_axis_values(key, values) for key, values in arguments.vary}},
        tune={**named.tune, **dict(arguments.tune)},
        overrides={key: value for key, value in named.overrides.items() if key not in axes},
    )
    overrides = _overrides(arguments)
    name = (arguments.experiment or "-".join(experiment.vary or experiment.tune) or "sweep").removesuffix(".py")
    workdir = arguments.workdir or _default_workdir(
        "-".join([name, *map(get_data_name, arguments.data_sets)]),
        overrides,
        [arguments.config] if arguments.config else [],
    )
    goes_on = arguments.workdir and not (arguments.experiment or arguments.config or axes)
    result = _load_function("sweep")(
        None if goes_on else experiment,
        workdir,
        overrides=overrides,
        data=arguments.data_sets,
        **_options(arguments, "seeds", "folds", "until", "trials"),
        runner=_runner(arguments, workdir),
        callbacks=[display.ProgressBar()],
        wandb=_project(arguments),
        dry_run=arguments.dry_run,
        command=shlex.join(["yolojax", *arguments.words]),
    )
    show_comparison = display.add_next_steps(
        display.comparison, partial(next_steps.suggest_after_sweep, arguments=arguments)
    )
    return result | {"workdir": workdir}, display.outline if arguments.dry_run else show_comparison


def compare(arguments: Namespace) -> Outcome:
    options = _options(arguments, "metric", "baseline", "margin", "data", "split", "overrides", "trust_code")
    return yolojax.compare(arguments.study, **options), display.comparison


def report(arguments: Namespace) -> Outcome:
    options = _options(arguments, "metric", "baseline", "margin", "data", "split", "overrides", "trust_code")
    return yolojax.report(
        arguments.study, wandb=_project(arguments), columns=arguments.columns, **options
    ), display.places


def evaluate(arguments: Namespace) -> Outcome:
    options = _options(arguments, "image_size", "overrides", "save_detections", "trust_code")
    return _load_function("evaluate")(arguments.run, arguments.data, arguments.split, **options), display.metrics


def inspect(arguments: Namespace) -> Outcome:
    overrides = arguments.overrides | ({"trust_code": True} if arguments.trust_code else {})
    options = _options(arguments, "boxes", "out")
    result = _load_function("inspect")(arguments.data, arguments.config, overrides=overrides, **options)
    return result, display.inspection


def predict(arguments: Namespace) -> Outcome:
    out = arguments.out or (None if arguments.json else "predictions")
    options = _options(
        arguments, "score", "iou", "max_detections", "classes", "image_size", "overrides", "precision", "trust_code"
    )
    result = _load_function("predict")(arguments.run, arguments.inputs, out, **options)
    if out:
        log.info("The drawn images and their boxes are in %s.", out)
    return result, display.detections


def import_weights(arguments: Namespace) -> Outcome:
    network, weights = arguments.network, arguments.weights
    workdir = arguments.workdir or f"runs/{Path(weights or network).name.removesuffix('.weights').removesuffix('.pt')}"
    if weights and arguments.image_size:
        raise InputError("--image-size goes with a .pt. For a Darknet network, set width and height in its .cfg.")
    if weights:
        result = _load_function("import_darknet")(
            network, weights, workdir, names=arguments.names, layers=arguments.layers
        )
    elif arguments.names or arguments.layers or network.endswith((".cfg", ".weights")):
        raise InputError(
            "A Darknet network needs both files, as NET.cfg NET.weights. A .pt takes no --names or --layers."
        )
    else:
        result = _load_function("import_ultralytics")(network, workdir, image_size=arguments.image_size)
    return result | {"workdir": workdir}, display.add_next_steps(display.imported, next_steps.suggest_after_import)


def export(arguments: Namespace) -> Outcome:
    options = _options(
        arguments, "score", "iou", "max_detections", "batch_size", "image_size", "float16", "overrides", "trust_code"
    )
    return _load_function("export")(arguments.run, arguments.out, **options) | {"file": arguments.out}, display.exported


def check(_: Namespace) -> Outcome:
    return _load_function("check")(), display.machine


def config(arguments: Namespace) -> Outcome:
    return catalogue.shown_config(arguments.name, arguments.overrides), display.config


def list_names(_: Namespace) -> Outcome:
    return catalogue.everything_named(), display.catalogue


COMMANDS = {
    one.__name__: one for one in (train, sweep, compare, report, evaluate, inspect, predict, export, check, config)
}
COMMANDS |= {"import": import_weights, "list": list_names}


def _show_dry_run(result: dict[str, Any]) -> None:
    width, height = result["image_size"]
    print(f"All checks passed: {result['parameters']:,} parameters at {width}×{height}, for {result['steps']:,} steps.")


def _load_function(name: str) -> Any:
    """Returns the public function `name`, whose module imports JAX."""
    with report_progress("Loading libraries"):
        return getattr(yolojax, name)


def _has_hub_init(arguments: Namespace) -> bool:
    return arguments.overrides.get("init", "").startswith("hf:")


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _overrides(arguments: Namespace) -> dict[str, Any]:
    flags = {"data.source": arguments.data, "trust_code": arguments.trust_code or None}
    return arguments.overrides | {key: value for key, value in flags.items() if value is not None}


def _default_workdir(name: str, overrides: dict[str, Any], more: Iterable[str] = ()) -> str:
    """The same command finds the same folder, and one that trains differently gets its own."""
    changes = sorted(item for item in overrides.items() if item[0] in KEYS and KEYS[item[0]].scope is KeyScope.TRAINING)
    told_apart = [*changes, *more]
    parts = [Path(name).name.removesuffix(".py")]
    parts += [get_data_name(str(overrides["data.source"]))] if "data.source" in overrides else []
    parts += [hashlib.sha256(ascii(told_apart).encode()).hexdigest()[:6]] if told_apart else []
    return f"runs/{'-'.join(parts)}"


def _project(arguments: Namespace) -> Project | None:
    if arguments.wandb is None and arguments.wandb_models:
        raise InputError("--wandb-models needs --wandb=ENTITY/PROJECT.")
    return None if arguments.wandb is None else Project(arguments.wandb, arguments.wandb_models)


def _runner(arguments: Namespace, workdir: str) -> Any:
    if arguments.slurm is None and (arguments.jobs or 1) == 1:
        return None
    import jax

    from yolojax.study.jobs import Jobs
    from yolojax.study.slurm import Slurm

    jax.config.update("jax_platforms", "cpu")  # This process only checks the arms. The accelerators are the trials'.
    logging.getLogger("jax._src.xla_bridge").disabled = True  # On a login node, its CUDA plugin logs a traceback.
    if arguments.slurm is None:
        return Jobs(arguments.jobs)
    options = {name: parse_literal(value) for name, _, value in (one.partition("=") for one in arguments.slurm if one)}
    options |= {"array_parallelism": arguments.jobs} if arguments.jobs else {}
    logs = Path("slurm", workdir.partition("://")[2]) if is_remote(workdir) else Path(workdir).expanduser() / "slurm"
    return Slurm(logs, options)
