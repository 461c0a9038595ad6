"""The schemas of the JSON files of runs and studies, in the current format. msgspec validates a file as it is read.

It drops the keys that a TypedDict does not declare, so a field that any released format stored must be declared.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
from etils import epath

from yolojax import filesystem
from yolojax.errors import InputError
from yolojax.store.sources import ModuleRecords, Source

FORMAT = 5
"""The version of the stored layout. tests/stored holds a sample of each released one, which must always open."""


class Environment(TypedDict):
    commit: str | None
    versions: dict[str, str]
    device: str


class WeightSourceRecord(TypedDict):
    """The weights that a run started from."""

    weights_sha256: str
    backbone: NotRequired[str]  # The component that a pretrained backbone's weights fit.
    revision: NotRequired[str]  # The commit of a model from the hub.


class FingerprintRecord(TypedDict):
    """What a run's components computed on fixed inputs when it began."""

    source: str  # The digest of yolojax's source and its libraries' versions.
    probes: dict[str, list[float]]


class RunRecord(TypedDict):
    """config.json."""

    yolojax_format: int
    id: str
    config: dict[str, Any]  # Every key, nested, with nothing left to a default or to the working directory.
    left_open: dict[str, Literal["auto"] | None]  # The keys that the user left to the data or the hardware.
    code: dict[str, str]  # The text of users' component files, by the key that names each.
    modules: NotRequired[ModuleRecords]  # The local modules that those files import. Formats up to 4 lack them.
    trunk: WeightSourceRecord | None
    init: WeightSourceRecord | None
    method_sha256: NotRequired[str | None]  # Of the frozen arrays of `train.method`.
    imported: WeightSourceRecord | None
    classes: list[str]
    landmarks: list[str]
    anchors: list[list[list[float]]]
    steps: int
    synthetic: NotRequired[bool]  # An imported run has no data.
    fingerprint: NotRequired[str]
    most_objects: int
    resumable: NotRequired[bool]  # False if it began under format 3 or earlier.
    behaviour: FingerprintRecord | None
    environments: list[Environment]


class Diagnostics(TypedDict, total=False):
    unreachable_share: float | None
    unassigned_share: float | None
    images_at_limit: int | None
    parameters: int
    flops: int
    step_ms: float | None
    images_per_second: float | None
    input_wait_share: float | None
    inference_ms: float
    group_size: int  # The number of runs that trained together, and so share one measurement of `step_ms`.


class ExampleRecord(TypedDict):
    """The detections and the ground truth of an image in a run's examples/."""

    name: str
    found: list[dict[str, Any]]
    truth: list[dict[str, Any]]


class Summary(TypedDict):
    """summary.json."""

    step: int
    weights_sha256: str
    scoring: dict[str, Any]
    metrics: dict[str, Any]
    diagnostics: Diagnostics
    examples: list[ExampleRecord]
    precision_curves: dict[str, list[float | None]]
    resampled: dict[str, list[float | None] | dict[str, list[float | None]]]  # Nested as `metrics` is.
    mistakes: list[int]  # Of each evaluation image, at the threshold with the best F1. Up to format 3 there are none.
    cautions: list[str]
    class_terms: NotRequired[dict[str, Any]]  # Nested as `metrics` is. Up to format 4 there are none.


class SplitScores(TypedDict):
    """A file in a run's scores/: what `Summary` has of the evaluation split, for another split."""

    split: str  # As the user named it.
    weights_sha256: str
    summary_scoring: dict[str, Any]  # The `scoring` of the run's summary at that time.
    scoring: dict[str, Any]
    metrics: dict[str, Any]
    images_at_limit: int
    precision_curves: dict[str, list[float | None]]
    resampled: dict[str, list[float | None] | dict[str, list[float | None]]]
    cautions: list[str]
    class_terms: dict[str, Any]


class CheckpointDigests(TypedDict):
    """The SHA-256 of each item of a checkpoint, and of the frozen weights that it refers to."""

    average: str
    training: NotRequired[str]  # An imported run has only the EMA.
    # Up to format 4 it is absent, and the items hold the frozen weights. The pattern keeps it from naming a path.
    frozen: NotRequired[Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")] | None]


class Failure(TypedDict):
    """failure.json."""

    status: str
    message: str


class _Setup(TypedDict):
    varied: dict[str, str]
    tuned: dict[str, str]
    settings: dict[str, Any]


class SetupRecord(_Setup):
    """An arm at one combination of the tuned values, with the settings and the code to train it."""

    code: dict[str, Source]


class StoredSetup(_Setup):
    """A `SetupRecord` in study.json, which holds code as a run's record does."""

    code: dict[str, str]
    modules: NotRequired[ModuleRecords]


class InterimAnalysis(TypedDict):
    """A number of seeds at which a study gives verdicts. Each such look adds a chance of a false verdict."""

    seeds: int
    share: float  # Of the study's error rate.
    for_all: bool  # Or only for the arms that are still undecided.
    taken: bool  # Before the last sweep began.


class RunEntry(TypedDict):
    seed: int
    name: str
    folder: str  # Relative to the study.


class TuningRecord(TypedDict):
    settings: dict[str, str]
    AP: float | None
    length_divisor: NotRequired[int]  # The trial trained for the arm's length divided by this. Up to format 4 it is 1.
    run: NotRequired[RunEntry]  # Up to format 4 it is absent.
    failure: Failure | None


class ArmRecord(TypedDict):
    """An arm on one data set, or on one fold of it."""

    name: str
    settings: dict[str, str]
    data: str
    synthetic: bool
    fold: int | None
    tuned: dict[str, str]
    tuning: list[TuningRecord]
    scoring: dict[str, Any]
    cautions: list[str]
    runs: list[RunEntry]


class Manifest(TypedDict):
    """study.json."""

    yolojax_format: int
    id: str
    command: str | None
    files: dict[str, str]
    resumable: NotRequired[bool]  # As in `RunRecord`.
    seeds: int
    sources: list[str]  # Of several data sets. A single one is in the setups' settings.
    folds: int | None
    until: float | None
    trials: NotRequired[int | None]  # Set if the setups were sampled, and are tuned by successive halving.
    looks: list[InterimAnalysis]
    arms: list[ArmRecord]  # By data set, then by fold.
    setups: list[StoredSetup]  # Up to format 3 there are none.
    left_out: list[str]


class ExampleImage(TypedDict):
    """One entry of a study's differing-images/boxes.json. Its boxes are in the pixels of `file`."""

    data: str
    name: str
    file: Annotated[str, msgspec.Meta(pattern=r"^differing-images/\d+\.jpg$")]  # Never a file outside the study.
    truth: list[dict[str, Any]]
    found: dict[str, list[dict[str, Any]]]  # By arm.


def read_validated[Schema](
    path: epath.Path, schema: type[Schema], migrate: Callable[[Any], Any] = lambda content: content
) -> Schema:
    content = filesystem.read_json(path)
    try:
        return msgspec.convert(migrate(content), schema)
    except (msgspec.ValidationError, LookupError, TypeError) as error:
        raise InputError(f"{path}: is damaged ({type(error).__name__}: {error}).") from None


def read_versioned[Schema](
    path: epath.Path, description: str, schema: type[Schema], migrate: Callable[[Any], Any]
) -> Schema:
    """Reads config.json or study.json, and checks its format. `description` is `run` or `study`, for error messages."""

    def check_and_migrate(content: Any) -> Any:
        if not isinstance(content, dict) or not isinstance(version := content.get("yolojax_format"), int):
            raise InputError(f"{path}: was not written by yolojax.")
        if version > FORMAT:
            raise InputError(f"{path}: has format {version}. Upgrade yolojax, which reads up to {FORMAT}.")
        return migrate(content)

    if not path.exists():
        raise InputError(f"{path.parent}: is not a {description}. It has no {path.name}.")
    return read_validated(path, schema, check_and_migrate)
