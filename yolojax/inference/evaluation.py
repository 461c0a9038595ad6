"""Scoring a run, or a file of detections, on a split."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from yolojax import filesystem
from yolojax.config.data_readers import open_data
from yolojax.config.keys import KEYS, DataConfig, validate_setting
from yolojax.config.user_code import read_code
from yolojax.data.cutting.crops import as_crops
from yolojax.data.dataset import Dataset, Split
from yolojax.data.groups import grouped
from yolojax.data.splits import (
    choose_splits,
    describe,
    is_held_out,
    named_split,
    photos_of,
    refuse_problems,
    remove_slices,
    role,
    with_roles,
)
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.inference import remarks
from yolojax.inference.classes import Matching, match_classes
from yolojax.inference.data_warnings import compute_data_warnings, list_recorded_images
from yolojax.inference.detector import Detector, SizeLike, load
from yolojax.inference.limits import count_at_limit, scoring_limits
from yolojax.inference.own_metric import METRIC, build_metric
from yolojax.inference.results_file import ResultsFile, check_destination, write_results
from yolojax.metrics.names import added_names
from yolojax.metrics.scores import Scores
from yolojax.models.feature_cache import open_cache
from yolojax.store.data_leakage import count_trained_on, read_training_images
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import FORMAT

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: Split
    scores: Scores
    scoring: dict[str, Any]
    images_at_limit: int = 0
    unmatched: tuple[Sequence[str], Sequence[str]] = (), ()  # The classes that only the run has, and only the data.
    cautions: Sequence[str] = ()  # Those of a run on these images, or what reading a results file showed.

    @property
    def photos(self) -> list[list[int]]:
        return photos_of(self.split)

    @property
    def data_warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.cautions, *self.split.label_warnings]))

    @property
    def warnings(self) -> list[str]:
        return [
            *remarks.on_scoring(self.scoring),
            *self.data_warnings,
            *remarks.on_limit(self.scoring, self.images_at_limit),
        ]

    def summary(self) -> dict[str, Any]:
        """What a comparison needs of a run's."""
        return self.scores.summary(self.photos) | {
            "scoring": self.scoring | {"data.eval_split": self.split.name, "photos": len(self.photos)},
            "cautions": self.data_warnings,
            "diagnostics": {"images_at_limit": self.images_at_limit},
        }


@dataclass(frozen=True, kw_only=True)
class RunEvaluation(Evaluation):
    detector: Detector
    matching: Matching


def evaluate(
    run: PathLike,
    data: PathLike | Dataset | None = None,
    split: str | None = None,
    *,
    image_size: SizeLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    save_detections: PathLike | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Scores a run's last checkpoint, by default on its own evaluation split. Nothing in the run changes.

    `run` may also be a COCO results file from any tool, which needs `data`.
    """
    done: Evaluation
    if not filesystem.resolve_path(run).is_file():
        done = score_run(
            run,
            data,
            split,
            image_size=image_size,
            overrides=overrides,
            save_detections=save_detections,
            trust_code=trust_code,
        )
    elif save_detections or image_size or (overrides or {}).keys() - {"data.skip_bad"}:
        raise InputError(
            f"{run}: is scored as it is. It takes no --save-detections or --image-size, and no key but data.skip_bad."
        )
    else:
        done = score_results(run, data, split, overrides=overrides)
    scoring, at_limit = done.scoring, done.images_at_limit
    for warning in done.warnings:
        log.warning("%s", warning)
    return done.scores.metrics | {
        "added_metrics": added_names(done.scores.metrics),
        "threshold": done.scores.operating.threshold,
        "rows": done.scores.class_rows(),
        "split": done.split.name,
        "trained_on": scoring["trained_on"],
        "limits": remarks.named_limits(scoring, at_limit),
        "warnings": done.warnings,
        "images": scoring["images"],
        "synthetic": done.dataset.synthetic,
        "unmatched": dict(zip(("run", "data"), map(list, done.unmatched), strict=True)),
    }


def score_results(
    file: PathLike,
    data: PathLike | Dataset | None,
    split: Split | str | None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores the COCO results in `file`. Of `overrides`, only `data.skip_bad` is read."""
    skip_bad = validate_setting("data.skip_bad", (overrides or {}).get("data.skip_bad", False))
    if not data:
        raise InputError(f"{file}: is a file, and so is taken for COCO results. Give --data to score it on.")
    dataset = open_data(data)
    results = ResultsFile(file, dataset.problems)
    if not isinstance(split, Split):
        dataset = grouped(dataset, KEYS["data.group"].default)
        if not split:
            usual = with_roles(dataset, "val", "test") or list(dataset.readers)
            candidates = [named_split(dataset, name) for name in usual]
            try:
                split = results.own_split(candidates)
            except InputError:
                if not skip_bad:  # A label file that cannot be read hides its images.
                    refuse_problems(dataset, [candidate for candidate in candidates if not candidate.samples])
                raise
        else:
            split = choose_splits(dataset, None, split)[1] if is_held_out(split) else named_split(dataset, split)
        if not skip_bad:
            refuse_problems(dataset, [split])
    if not split.labelled:
        raise InputError(f"{dataset.source}: split {split.name!r} has no labels to score.")
    found, cautions = results.detections(split, dataset.classes)
    scoring: dict[str, Any] = scoring_limits(None, split.samples, ())
    scoring |= {"eval.max_detections": None, "images": len(found), "trained_on": None}
    scores = Scores([sample.annotation for sample in split.samples], found, dataset.classes)
    return Evaluation(dataset, split, scores, scoring, cautions=cautions)


def score_run(
    run: PathLike,
    data: PathLike | Dataset | None,
    split: str | None,
    *,
    image_size: SizeLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    save_detections: PathLike | None = None,
    trust_code: bool = False,
) -> RunEvaluation:
    detector = load(run, overrides=overrides, trust_code=trust_code, image_size=image_size)
    if save_detections:
        check_destination(save_detections)

    if not data and "data.source" not in (overrides or {}) and RunDirectory(run).read_record()["imported"]:
        raise InputError(f"{run}: was imported, and has no data of its own. Give --data.")

    folder = RunDirectory(run)
    dataset, chosen = open_scored_split(detector, folder, data, split, overrides)
    if not chosen.labelled and not save_detections:
        raise InputError(
            f"{dataset.source}: split {chosen.name!r} has no labels to score. `evaluate` can write its detections,"
            " with --save-detections=FILE."
        )
    metric = build_metric(detector.config, read_code(detector.config, {}, [METRIC.key]), chosen.samples[0])
    log.info("Detecting in %s.", describe(chosen))
    scoring = scoring_limits(detector.config.eval.max_detections, chosen.samples, dataset.landmarks)
    scoring |= {"images": len(chosen.samples), "trained_on": count_trained_on(read_training_images(folder), chosen)}
    if not chosen.labelled:
        scoring["eval.max_detections"] = detector.config.eval.max_detections or detector.room

    matching = match_classes(detector.classes, dataset.classes)
    detector = replace(detector, cache=open_cache(detector.config, detector.model, detector.weights))
    detected = detector.detect_split(chosen.samples, scoring["eval.max_detections"])
    at_limit = count_at_limit(chosen.samples, detected, scoring["eval.max_detections"])
    found = list(map(matching.renumber, detected))
    if save_detections:
        write_results(save_detections, found, chosen, dataset.classes)
        log.info("The detections are in %s.", save_detections)
    scores = detector.score(chosen.samples, found, dataset, metric)
    unmatched = matching.only_detected, matching.only_labelled
    cautions = None if overrides or image_size else _read_current_cautions(folder, chosen)
    if cautions is None:
        cautions = compute_data_warnings(folder, detector, dataset, chosen)
    shared = dataset, chosen, scores, scoring, at_limit, unmatched, cautions
    return RunEvaluation(*shared, detector=detector, matching=matching)


def open_scored_split(
    detector: Detector,
    run: RunDirectory,
    data: PathLike | Dataset | None,
    split: str | None,
    overrides: Mapping[str, Any] | None = None,
) -> tuple[Dataset, Split]:
    """Returns the data and the split that `score_run` scores `detector`, which is loaded from `run`, on."""
    own = detector.config.data
    dataset = grouped(_open_for(detector, data or own.source), own.group)
    name = split or (own.eval_split if not data or "data.eval_split" in (overrides or {}) else None)
    chosen = _find_recorded_split(dataset, own, name or own.eval_split, run)
    chosen = chosen or _as_seen(own, named_split(dataset, name or _usual_split(dataset, own.eval_split)))
    if not own.skip_bad:
        refuse_problems(dataset, [chosen])
    if not chosen.samples:
        raise InputError(f"{dataset.source}: split {chosen.name!r} has no images.")
    return dataset, chosen


def _read_current_cautions(run: RunDirectory, split: Split) -> list[str] | None:
    """The stored warnings, if this format computed them for `split`. That saves reading all training images."""
    summary = run.read_summary()
    if not summary or filesystem.read_json(run.record_file)["yolojax_format"] != FORMAT:
        return None
    scored = summary["scoring"]["data.eval_split"], summary["scoring"]["fingerprint"]
    return summary["cautions"] if scored == (split.name, split.fingerprint) else None


def _open_for(detector: Detector, source: PathLike | Dataset) -> Dataset:
    """With its landmarks, if they are the run's."""
    dataset = open_data(source)
    if not detector.landmarks:
        return dataset
    if (posed := dataset.read_landmarks()) and posed.landmarks == detector.landmarks:
        return posed
    log.warning(
        "The data lacks the run's landmarks, in their order, so only boxes are scored: %s.", list(detector.landmarks)
    )
    return dataset


def _as_seen(options: DataConfig, split: Split) -> Split:
    return as_crops(split) if options.crops else split


def _find_recorded_split(dataset: Dataset, options: DataConfig, name: str | None, run: RunDirectory) -> Split | None:
    """Returns the images that `run` recorded for the held-out or sliced split `name`, if `dataset` has them all."""
    image_names = list_recorded_images(run, name, has_crops=options.crops)
    if not (name and image_names and (is_held_out(name) or remove_slices(name) != name)):
        return None
    try:
        parent = named_split(dataset, remove_slices(str(options.train_split) if is_held_out(name) else name))
    except InputError:
        return None
    samples = {sample.name: sample for sample in parent.samples}
    if not set(image_names) <= samples.keys():
        return None
    return _as_seen(options, replace(parent, name=name, samples=[samples[image] for image in image_names]))


def _usual_split(dataset: Dataset, preferred: str | None) -> str:
    only = list(dataset.readers) if len(dataset.readers) == 1 else []
    names = [preferred or "", *with_roles(dataset, role(preferred or ""), "val", "test"), *only]
    return next((name for name in names if name in dataset.readers), preferred or "val")
