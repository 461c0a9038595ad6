"""What a distilled run reads besides its data set: the teacher, and the unlabelled images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from yolojax.config.components import Component
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.copies import Mark
from yolojax.data.dataset import Dataset, Sample, Split
from yolojax.errors import InputError
from yolojax.filesystem import resolve_path
from yolojax.models.builders import get_model_class, make_training_inputs
from yolojax.models.loading import StoredModel
from yolojax.training.distillation.method import Distill
from yolojax.training.distillation.teacher_features import TeacherFeatures, compute_teacher_features
from yolojax.training.distillation.unlabelled import add_pseudo_labels, read_unlabelled_images
from yolojax.training.initialization.source_run import SourceRun, load_source_run
from yolojax.training.resolution import Resolution


@dataclass(frozen=True)
class DistillationInputs:
    """The teacher runs only in `label_images` and `compute_features`, so that planning stays quick."""

    method: Distill
    teacher: SourceRun
    unlabelled: Split | None
    config: ResolvedConfig  # The student's.
    dataset: Dataset

    @property
    def training_images(self) -> list[Mark]:
        """The images that the student learns from besides its training split."""
        return [*self.teacher.training_images, *(self.unlabelled.marks if self.unlabelled else ())]

    @property
    def digest(self) -> str:
        """The SHA-256 of the teacher's weights and of the unlabelled images."""
        images = self.unlabelled.fingerprint if self.unlabelled else ""
        return hashlib.sha256((self.teacher.digest + images).encode()).hexdigest()

    def resolve_paths(self, spec: str) -> str:
        """Returns the method's canonical `spec` with paths that are valid from any directory."""
        component, unlabelled = Component.parse("train.method", spec), self.method.unlabelled
        paths = {"teacher": self.teacher.path, "unlabelled": unlabelled and str(resolve_path(unlabelled))}
        keywords = tuple((name, paths.get(name, value)) for name, value in component.keywords)
        return str(replace(component, keywords=keywords))

    def label_images(self) -> Sequence[Sample]:
        """Runs the teacher on the unlabelled images, and returns them or their tiles."""
        if not self.unlabelled:
            return ()
        arguments = self.teacher.stored, self.unlabelled.samples, self.dataset, self.method.score
        return make_training_inputs(self.config, add_pseudo_labels(*arguments))

    def compute_features(self, samples: Sequence[Sample]) -> TeacherFeatures:
        """Runs the teacher's backbone on `samples`."""
        return compute_teacher_features(self.teacher.stored, samples, self.config)


def load_distillation_inputs(method: Any, config: ResolvedConfig, resolution: Resolution) -> DistillationInputs | None:
    """Returns None for any other `method` than `distill`. Raises InputError if the teacher does not suit the run."""
    if not isinstance(method, Distill):
        return None
    data, unlabelled = resolution.data, None
    try:
        teacher = load_source_run(method.teacher, trust_code=config.trust_code)
        _validate_compatibility(method, config, teacher.stored, data.dataset)
        if method.unlabelled:
            splits = data.train, [data.eval, resolution.reported_split]
            unlabelled = read_unlabelled_images(str(resolve_path(method.unlabelled)), config.data, *splits)
    except InputError as error:
        raise InputError(f"train.method {config.train.method}: {error}") from error
    return DistillationInputs(method, teacher, unlabelled, config, data.dataset)


def _validate_compatibility(method: Distill, config: ResolvedConfig, teacher: StoredModel, dataset: Dataset) -> None:
    if not (get_model_class(config).has_backbone and teacher.model.has_backbone):
        raise InputError("a sliding window has no feature maps to distill.")
    if config.augment.extra:
        raise InputError("it is incompatible with augment.extra, which cannot be applied to the teacher's features.")
    if method.unlabelled and config.data.crops:
        raise InputError("`unlabelled` is incompatible with data.crops.")
    if method.unlabelled and (missing := [name for name in dataset.classes if name not in teacher.classes]):
        raise InputError(f"the teacher has no class {missing[0]!r}, so it cannot label the images of `unlabelled`.")
