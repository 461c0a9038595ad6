"""Logs a run to a single W&B run, however often it is resumed."""

import hashlib
import io
import json
import logging
import tempfile
import uuid
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from yolojax import filesystem
from yolojax.store import wandb_artifacts
from yolojax.store.run_directory import MetricsRow, RunDirectory
from yolojax.store.schemas import ExampleRecord, Summary
from yolojax.store.wandb_artifacts import import_wandb
from yolojax.study.wandb_logs import find_offline_logs
from yolojax.study.wandb_project import Project
from yolojax.training.callbacks import Callback, TrainStartEvent

log = logging.getLogger(__name__)

START_SECONDS, FINISH_SECONDS = 20, 60  # The timeouts that limit how long an outage delays a run.
MIN_UPLOAD_BYTES_PER_SECOND = 250_000  # A model's upload timeout grows with its size.
MAX_LABEL_LENGTH = 64  # W&B's limit for a job type.
MAX_NAME_LENGTH = 128  # W&B's limit for a run's name and a Report's title.
UPLOADS_FILE = "wandb-uploads.json"  # An UploadRecord for each ENTITY/PROJECT/ID.
REPLACEMENT_IDS_FILE = "wandb.json"  # By project, the id from an agent, or the new id of a run that was deleted.


class UploadRecord(TypedDict, total=False):
    last_step: int  # The last step sent to W&B. Unlike W&B's own logs, this record survives `wandb clean`.
    is_complete: bool  # Whether the last online upload finished.


@dataclass(frozen=True)
class StudyMetadata:
    """The study, arm, data set and fold of a run."""

    study: str
    study_id: str
    arm: str
    data: str
    fold: int | None


@dataclass
class WandbLogger(Callback):
    """Logs a run's metrics and results to `project`. An error in a callback hook does not stop training."""

    project: Project
    name: str | None  # None keeps the name of a resumed run.
    metadata: StudyMetadata | None = None
    run_id: str | None = None  # That of a W&B agent's trial, which replaces the run's own.

    def on_start(self, start: TrainStartEvent) -> None:
        self._directory, self._run = start.folder, None
        if self.run_id:
            _replace_run_id(start.folder, self.project, self.run_id)
        with _log_and_suppress_errors():
            self._run = self.open(start.folder, start.rows, holds_lock=True)

    def on_row(self, row: MetricsRow, state: Any) -> None:
        if self._run:
            with _log_and_suppress_errors():
                self._log_row(self._run, row)

    def on_end(self) -> None:
        if self._run:
            with _log_and_suppress_errors():
                self.close(self._run, self._directory)

    def open(self, directory: RunDirectory, rows: Sequence[MetricsRow], *, holds_lock: bool = False) -> Any:
        """Starts or resumes the W&B run, and logs those of `rows` that it lacks.

        `holds_lock` says that no other process can be training the run in `directory`.
        """
        is_idle = holds_lock or directory.is_complete() or directory.read_failure()
        log_root = tempfile.gettempdir() if filesystem.is_remote(directory.path) else str(directory.path)
        logs = find_offline_logs(log_root, self.project.path, get_wandb_run_id(directory, self.project))
        self._offline_logs = [offline_log for offline_log in logs if is_idle or offline_log.is_complete]
        try:
            run = self._init_run(directory, log_root)
        except import_wandb().errors.CommError as error:
            if "previously created and deleted" not in str(error):
                raise
            log.info("%s was deleted in W&B, and is sent again as a new run.", self.name)
            _replace_run_id(directory, self.project, uuid.uuid4().hex[:16])
            run = self._init_run(directory, log_root)
        if (init := directory.read_record()["config"]["init"] or "").startswith(
            wandb_artifacts.PREFIX
        ) and not run.offline:
            with _log_and_suppress_errors():  # The artifact may have been deleted.
                run.use_artifact(init.removeprefix(wandb_artifacts.PREFIX))
        run.define_metric("*", step_metric="step")
        self._last_step = self._resume_offline(directory) if run.offline else run.summary.get("step", 0)
        for row in rows:
            self._log_row(run, row)
        return run

    def _resume_offline(self, directory: RunDirectory) -> int:
        """Returns the last step that the server has, or that `wandb sync` will send from an earlier offline log.

        `wandb sync` appends the rows of every log, so each row must be in only one.
        """
        steps = [offline_log.last_step for offline_log in self._offline_logs if offline_log.reaches_server]
        last_step = max([_read_upload(directory, self.project)["last_step"], *steps])
        _update_upload(directory, self.project, last_step=last_step)
        for offline_log in self._offline_logs:
            if not offline_log.is_complete:
                offline_log.exclude_from_sync()
        return last_step

    def _log_row(self, run: Any, row: MetricsRow) -> None:
        """Skips a `row` that W&B has. After a kill W&B may be ahead of the checkpoint, and rows repeat exactly."""
        if row["step"] > self._last_step:
            run.log({name: value for name, value in row.items() if value is not None})
            self._last_step = row["step"]

    def _init_run(self, directory: RunDirectory, log_root: str) -> Any:
        wandb, record, study = import_wandb(), directory.read_record(), self.metadata
        keys = {"study": study.study_id, "arm": study.arm, "data_set": study.data, "fold": study.fold} if study else {}
        return wandb.init(
            **self.project.address,
            id=get_wandb_run_id(directory, self.project),
            resume="allow",
            reinit="create_new",  # Otherwise W&B would return a run that the caller has open.
            name=self.name and shorten_name(self.name),
            group=study and study.study[:MAX_LABEL_LENGTH],
            job_type=study and study.arm[:MAX_LABEL_LENGTH],
            tags=["synthetic"] if record.get("synthetic") else [],
            config=record["config"] | keys,
            allow_val_change=True,
            dir=log_root,  # W&B's client creates `wandb/` in it, so it must be local.
            settings=wandb.Settings(
                init_timeout=START_SECONDS,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
                console="off",
                disable_git=True,
                save_code=False,
                silent=True,
            ),
        )

    def close(self, run: Any, directory: RunDirectory) -> None:
        """Logs the results in `directory` and finishes `run`. Raises if any data is not delivered."""
        if run.disabled:  # With WANDB_MODE=disabled nothing is delivered, so nothing may be recorded as such.
            run.finish()
            return
        summary, is_offline = directory.read_summary(), run.offline
        if not is_offline:  # The stamp is streamed, and may arrive even if files do not.
            _update_upload(directory, self.project, is_complete=False)
        try:
            if summary:
                run.log({"examples": _make_example_images(directory, summary["examples"])})
                run.summary.update(summary["metrics"] | summary["diagnostics"])
            run.summary.update({"failure": directory.read_failure(), "stamp": _compute_results_digest(directory)})
            if summary and self.project.models:
                _upload_model(run, directory, summary)
        finally:
            run.finish(exit_code=0 if directory.is_complete() else 1)
            if is_offline:
                _update_upload(directory, self.project, last_step=self._last_step)
            else:
                _update_upload(directory, self.project, last_step=self._last_step, is_complete=True)
                for offline_log in self._offline_logs:  # The server now has their rows.
                    offline_log.exclude_from_sync()


def get_wandb_run_id(directory: RunDirectory, project: Project) -> str:
    return _read_mapping(directory, REPLACEMENT_IDS_FILE).get(project.path) or directory.read_record()["id"]


def _replace_run_id(directory: RunDirectory, project: Project, run_id: str) -> None:
    run_ids = _read_mapping(directory, REPLACEMENT_IDS_FILE) | {project.path: run_id}
    filesystem.write_json(directory.path / REPLACEMENT_IDS_FILE, run_ids)


def is_up_to_date(directory: RunDirectory, project: Project, server_summary: Mapping[str, Any]) -> bool:
    """Returns whether the W&B run with `server_summary` has the results in `directory`, and the model if requested."""
    summary = directory.read_summary()
    lacks_model = summary and project.models and server_summary.get("model_sha256") != summary["weights_sha256"]
    has_results = server_summary.get("stamp") == _compute_results_digest(directory)
    return has_results and not lacks_model and _read_upload(directory, project)["is_complete"]


def shorten_name(name: str) -> str:
    """Elides the middle of a `name` over MAX_NAME_LENGTH, since its end has a run's seed or a title's data set."""
    half_length = (MAX_NAME_LENGTH - 1) // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:half_length]}…{name[-half_length:]}"


def _compute_results_digest(directory: RunDirectory) -> str:
    return compute_digest([directory.read_summary(), directory.read_failure(), len(directory.read_metrics())])


def _read_mapping(directory: RunDirectory, file_name: str) -> dict[str, Any]:
    return filesystem.read_json(path) if (path := directory.path / file_name).exists() else {}


def _read_upload(directory: RunDirectory, project: Project) -> UploadRecord:
    key = f"{project.path}/{get_wandb_run_id(directory, project)}"
    return _read_mapping(directory, UPLOADS_FILE).get(key, UploadRecord(last_step=0, is_complete=True))


def _update_upload(directory: RunDirectory, project: Project, **changes: Unpack[UploadRecord]) -> None:
    upload = {f"{project.path}/{get_wandb_run_id(directory, project)}": _read_upload(directory, project) | changes}
    filesystem.write_json(directory.path / UPLOADS_FILE, _read_mapping(directory, UPLOADS_FILE) | upload)


def compute_digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _upload_model(run: Any, directory: RunDirectory, summary: Summary) -> None:
    """Logs the last checkpoint, and sets `model_sha256` in the summary of `run` once the server has confirmed it."""
    artifact = _build_model_artifact(directory, summary["step"])
    timeout = FINISH_SECONDS + artifact.size // MIN_UPLOAD_BYTES_PER_SECOND
    run.log_artifact(artifact)
    if run.offline:
        return
    errors = import_wandb().errors
    try:
        artifact.wait(timeout)
    except (ValueError, errors.Error) as error:
        raise errors.CommError(f"the model of {directory.path} was not uploaded: {error}") from error
    run.summary.update({"model_sha256": summary["weights_sha256"]})


def _make_example_images(directory: RunDirectory, examples: list[ExampleRecord]) -> list[Any]:
    import PIL.Image

    paths = {directory.examples / f"{index}.jpg": example for index, example in enumerate(examples)}
    images = [(PIL.Image.open(io.BytesIO(path.read_bytes())), paths[path]) for path in paths if path.exists()]
    return make_wandb_images(images, directory)


def make_wandb_images(images: Sequence[tuple[Any, Mapping[str, Any]]], directory: RunDirectory) -> list[Any]:
    """Converts `images`, pairs of a PIL image and its stored `name`, `truth` and `found`, to W&B images with boxes."""
    wandb, class_names = import_wandb(), dict(enumerate(directory.read_record()["classes"]))

    def make_overlay(boxes: list[dict[str, Any]]) -> dict[str, Any]:
        box_data = [
            {
                "position": dict(zip(("minX", "minY", "maxX", "maxY"), box["box"], strict=True)),
                "domain": "pixel",
                "class_id": box["class_id"],
                "box_caption": box["class_name"],
                "scores": {"score": box["score"]},
            }
            for box in boxes
        ]
        return {"box_data": box_data, "class_labels": class_names}

    # W&B requires equal image sizes. Padding on the right and at the bottom moves no box.
    padded_box = 0, 0, *(max(sides) for sides in zip(*(image.size for image, _ in images), strict=True))
    wandb_images = []
    for image, example in images:
        boxes = {"predictions": make_overlay(example["found"]), "ground_truth": make_overlay(example["truth"])}
        wandb_images.append(wandb.Image(image.crop(padded_box), caption=example["name"], boxes=boxes, file_type="jpg"))
    return wandb_images


def _build_model_artifact(run_directory: RunDirectory, step: int) -> Any:
    """Returns an artifact that `yolojax.load` opens once it is downloaded."""
    artifact = import_wandb().Artifact(f"model-{run_directory.read_record()['id']}", type="model")
    for name, path in run_directory.list_model_files(step).items():
        with artifact.new_file(name, "wb") as file:  # W&B cannot read a bucket by itself.
            file.write(path.read_bytes())
    return artifact


@contextmanager
def _log_and_suppress_errors() -> Generator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed, and the run goes on without it: %s", error)
