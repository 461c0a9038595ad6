"""The W&B project that runs and reports go to, and the trial of a W&B agent."""

import os
import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from yolojax.config.command_lines import format_command
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.store.wandb_artifacts import import_wandb, is_online


@dataclass(frozen=True)
class Project:
    """The W&B project at `path`, ENTITY/PROJECT. With `models`, each run's last checkpoint is uploaded too."""

    path: str
    models: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\\#?%:]+/[^/\\#?%:]+", self.path):
            raise InputError(f"--wandb is {self.path!r}, but must be ENTITY/PROJECT.")

    @property
    def address(self) -> dict[str, Any]:
        return dict(zip(("entity", "project"), self.path.split("/"), strict=True))

    def require_login(self) -> None:
        """Raises InputError if there is no API key. It does not contact the server, which may be down."""
        wandb = import_wandb()
        try:
            if is_online():
                wandb.login(verify=False)
        except wandb.errors.UsageError:
            login_command = format_command("login", program="wandb")
            raise InputError(f"--wandb needs a login: run `{login_command}`, or set WANDB_MODE=offline.") from None


@contextmanager
def wrap_publishing_errors(project: Project, report_directory: PathLike) -> Generator[None]:
    """Turns a failure to publish to `project` into one error, which says that `report_directory` has the report."""
    wandb = import_wandb()
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError  # It is no `wandb.errors.Error`.

    try:
        project.require_login()
        yield
    except (InputError, wandb.errors.Error, WandbApiFailedError, TimeoutError) as error:
        raise InputError(
            f"The local report is in {report_directory}, but publishing to W&B's {project.path} failed: {error}"
        ) from error


class AgentTrial(NamedTuple):
    """The run that `wandb agent` has started this process for."""

    project_path: str
    sweep_id: str
    run_id: str


def find_agent_trial() -> AgentTrial | None:
    entity, project, sweep_id, run_id = (
        os.environ.get(f"WANDB_{name}") for name in ("ENTITY", "PROJECT", "SWEEP_ID", "RUN_ID")
    )
    return AgentTrial(f"{entity}/{project}", sweep_id, run_id) if entity and project and sweep_id and run_id else None
