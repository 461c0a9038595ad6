"""A run's identity: its training keys, its images and labels, and its code. A directory holds only one."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from yolojax import filesystem
from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig, filter_by_scope, validate_setting
from yolojax.config.loading import get_recorded_settings
from yolojax.config.schema import KeyScope, Settings
from yolojax.config.user_code import compute_code_digests, compute_stored_digests, is_same_scoring
from yolojax.data.copies import Mark
from yolojax.data.dataset import Split, most_objects
from yolojax.detection.slots import Anchors
from yolojax.errors import InputError
from yolojax.inference.limits import scoring_limits
from yolojax.models import fingerprint
from yolojax.models.provenance import describe_environment
from yolojax.store import data_leakage
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import FORMAT, RunRecord, Summary, WeightSourceRecord
from yolojax.store.sources import serialize_modules, serialize_texts
from yolojax.training.registry import REGISTRIES
from yolojax.training.run_data import RunData


@dataclass(frozen=True)
class Identity:
    settings: Settings  # Resolved, with canonical component specs and with paths that are valid from any directory.
    auto_keys: Settings  # The requested values of the keys that were left to the data or the hardware.
    code: Code
    pretrained: WeightSourceRecord | None
    init: WeightSourceRecord | None
    method_digest: str | None  # Of the weights and images that `train.method` loads.
    data: RunData
    training_images: tuple[Mark, ...]  # With those of the weights that it starts from.
    anchors: tuple[Anchors, ...]
    steps: int
    compute_fingerprints: Callable[[], fingerprint.Fingerprints]

    @cached_property
    def scoring(self) -> Settings:
        """All that decides a score, beside the weights."""
        split, landmarks = self.data.eval, self.data.dataset.landmarks
        return filter_by_scope(self.settings, KeyScope.INFERENCE) | {
            **scoring_limits(self.settings["eval.max_detections"], split.samples, landmarks),
            "images": len(split.samples),
            "photos": len(self.data.eval_groups),
            "trained_on": data_leakage.count_trained_on(self.training_images, split),
            "fingerprint": split.fingerprint,
            "code": filter_by_scope(self.code_digests, KeyScope.INFERENCE),
        }

    @cached_property
    def code_digests(self) -> dict[str, str]:
        backbone = (self.pretrained or self.settings)["backbone"]
        return compute_code_digests(self.code, self.settings | {"backbone": backbone})

    def require_same_run(self, run: RunDirectory) -> None:
        """Raises InputError unless `run` is empty or has this identity."""
        if run.contains_run() and (differences := self.list_differences(run)):
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise InputError(f"{run.path} holds a different run. Choose another workdir, or undo:{listed}")

    def read_current_summary(self, run: RunDirectory) -> Summary | None:
        """Returns the summary of `run` if it has finished, and was scored as it would be now."""
        summary = run.read_summary()
        return summary if summary and is_same_scoring(run, summary["scoring"], self.scoring) else None

    def write(self, run: RunDirectory) -> None:
        """Records this identity in `run`, which must have passed `require_same_run`."""
        previous = run.read_record() if run.contains_run() else None
        dataset, splits = self.data.dataset, (self.data.train, self.data.eval)
        environment, environments = describe_environment(), previous["environments"] if previous else []
        record = RunRecord(
            yolojax_format=FORMAT,
            id=previous["id"] if previous else uuid.uuid4().hex[:16],
            config=RequestedConfig.from_settings(self.settings).to_dict(),
            left_open=(self._find_unchanged_auto_keys(previous) if previous else {}) | self.auto_keys,
            code=serialize_texts(self.code),
            modules=serialize_modules(self.code),
            trunk=self.pretrained,
            init=self.init,
            method_sha256=self.method_digest,
            imported=None,
            classes=list(dataset.classes),
            landmarks=list(dataset.landmarks),
            anchors=filesystem.round_trip_json(self.anchors),
            steps=self.steps,
            synthetic=dataset.synthetic,
            fingerprint=self.data.train.fingerprint,
            most_objects=most_objects([sample for split in splits for sample in split.samples]),
            # The first is kept, so that small changes cannot accumulate unnoticed.
            behaviour=(previous and previous["behaviour"])
            or {"source": fingerprint.compute_source_digest(), "probes": self.compute_fingerprints()},
            environments=environments + ([] if environment in environments else [environment]),
        )
        filesystem.write_json(run.record_file, record)
        filesystem.write_json(run.digests_file, {split.name: split.digests for split in splits})
        checksums = {split.name: split.checksums for split in splits}
        images = {"checksums": checksums, "trained_on": data_leakage.serialize_images(self.training_images)}
        filesystem.write_json(run.images_file, images, indent=None)

    def list_differences(self, run: RunDirectory) -> list[str]:
        """Returns a description of each way in which the identity of `run` differs from this one."""
        record = run.read_record()
        if record["imported"]:
            return [f"it was imported. To start from it, set init={run.path} or backbone=run:{run.path}"]
        differences = [
            *(self._compare_settings(record) or self._compare_code(record)),
            *self._compare_data(record, run),
        ]
        if not differences and record["fingerprint"] != self.data.train.fingerprint:
            differences.append("the training images or their labels have changed")
        if not differences and validate_setting("anchors", record["anchors"]) != self.anchors:
            differences.append(f"anchors: were fitted as {record['anchors']}, and now fit as {self.anchors}")
        return differences or fingerprint.find_changed_components(
            record["behaviour"], self.code, self.compute_fingerprints
        )

    def _compare_settings(self, record: RunRecord) -> list[str]:
        stored, current = get_recorded_settings(record), filter_by_scope(self.settings, KeyScope.TRAINING)
        for key in (REGISTRIES.keys() & current.keys()) - ({"backbone"} if record["trunk"] else set()):
            # A later release may have given the component more arguments. Stored code is not run to find out.
            source = self.code.get(key) if key in record["code"] else None
            if stored[key] and record["code"].get(key) == (source and source.text):
                stored[key] = REGISTRIES[key].canonicalize_spec(stored[key], source)
        changed_weights = []
        for key, old, new in (("backbone", record["trunk"], self.pretrained), ("init", record["init"], self.init)):
            if old and new and old["weights_sha256"] == new["weights_sha256"]:
                del current[key]  # Its weights are the same, wherever they are now.
            elif new and current[key] == stored[key]:
                changed_weights.append(f"{key}: the weights of {current[key]} have changed")
        if record.get("method_sha256") != self.method_digest and stored["train.method"] == current["train.method"]:
            changed_weights.append("train.method: the weights or images that it loads have changed")
        changed_keys = [
            f"{key}: was {stored[key]!r}, is now {new!r}" for key, new in current.items() if stored[key] != new
        ]
        return changed_keys + changed_weights

    def _compare_code(self, record: RunRecord) -> list[str]:
        """Compares syntax, since a fingerprint misses what its inputs do not reach, such as a network's gradients."""
        stored = compute_stored_digests(record, self.code)
        return [
            f"{key}: the code in its file has changed, or a module that it imports has"
            for key, digest in filter_by_scope(self.code_digests, KeyScope.TRAINING).items()
            if stored.get(key) != digest
        ]

    def _compare_data(self, record: RunRecord, run: RunDirectory) -> list[str]:
        dataset = self.data.dataset
        names = ("classes", record["classes"], dataset.classes), ("landmarks", record["landmarks"], dataset.landmarks)
        differences = [f"{field}: were {old}, are now {list(new)}" for field, old, new in names if old != list(new)]
        digests, checksums = run.read_digests(), run.read_images()["checksums"]
        for split in (self.data.train, self.data.eval):
            if split.name in digests and (
                change := _describe_change(digests[split.name], checksums.get(split.name, {}), split)
            ):
                differences.append(f"split {split.name!r}: {change}")
        return differences

    def _find_unchanged_auto_keys(self, previous: RunRecord) -> Settings:
        """A resume from the stored config specifies the keys that the first start left unspecified."""
        stored = get_recorded_settings(previous)
        return {key: value for key, value in previous["left_open"].items() if stored[key] == self.settings[key]}


def _describe_change(old_digests: Mapping[str, str], old_checksums: Mapping[str, str], split: Split) -> str:
    digests = split.digests
    new_pixels = {name for name, checksum in split.checksums.items() if old_checksums.get(name, checksum) != checksum}
    groups = {
        "with changed labels or pixels": [
            name
            for name in digests
            if name in old_digests and (old_digests[name] != digests[name] or name in new_pixels)
        ],
        "added": [name for name in digests if name not in old_digests],
        "removed": [name for name in old_digests if name not in digests],
    }
    return "; ".join(
        f"{len(names)} image(s) {change} ({', '.join(names[:3])}{', …' if len(names) > 3 else ''})"
        for change, names in groups.items()
        if names
    )
