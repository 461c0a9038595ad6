"""summary.json: all that comparisons and reports need from a finished run."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolojax import filesystem
from yolojax.data.dataset import Sample
from yolojax.data.images import encode_jpeg
from yolojax.drawing import draw, resized, scaled
from yolojax.inference.detector import Detector
from yolojax.inference.results import as_json, truth_as_json
from yolojax.metrics.scores import Scores
from yolojax.progress import report_progress
from yolojax.runtime.devices import is_writer
from yolojax.store.run_directory import MetricsRow, RunDirectory
from yolojax.store.schemas import ExampleRecord, Summary
from yolojax.store.state import hash_weights
from yolojax.thresholds import IOU, SCORE
from yolojax.training.monitors import ScoredDetector
from yolojax.training.plan import Plan

EXAMPLE_COUNT = 4
EXAMPLE_SIDE = 640


@report_progress("Resampling the scores")
def write_summary(
    run: RunDirectory,
    plan: Plan,
    result: ScoredDetector,
    rows: Sequence[MetricsRow],
    inference_seconds: float,
    group_size: int,
) -> Summary:
    """Writes the summary of `result`, the last step's EMA. No checkpoint is ever selected by its score."""
    (detector, scores, images_at_limit), identity, samples = result, plan.identity, plan.data.eval.samples
    score_summary = scores.summary(plan.data.eval_groups)
    inputs = detector.inputs_of(samples)  # With tiles, an image costs several.
    timed_rows = _select_steady_rows(rows, plan)
    step_times = [row["seconds_per_step"] for row in timed_rows]
    waits = [row["input_wait_seconds_per_step"] for row in timed_rows]
    has_fixed_slots = detector.model.has_fixed_slots  # Slots that are sampled around the objects miss none.
    summary: Summary = {
        "step": identity.steps,
        "weights_sha256": hash_weights(detector.weights),
        "scoring": identity.scoring,
        "metrics": score_summary["metrics"],
        "diagnostics": {
            "unreachable_share": _compute_fraction(rows, "unreachable", denominator="positives")
            if has_fixed_slots
            else None,
            "unassigned_share": _compute_fraction(rows, "unassigned", denominator="objects")
            if has_fixed_slots
            else None,
            "images_at_limit": images_at_limit,
            "parameters": detector.model.parameters,
            "flops": detector.model.flops * len(inputs) // len(samples),
            "step_ms": 1000 * statistics.median(step_times) if step_times else None,
            "images_per_second": detector.config.train.batch_size / statistics.median(step_times)
            if step_times
            else None,
            "input_wait_share": sum(waits) / sum(step_times) if step_times and None not in waits else None,
            "inference_ms": 1000 * inference_seconds,
            "group_size": group_size,
        },
        "examples": _write_examples(run, detector, samples),
        "precision_curves": scores.precision_curves(),
        "resampled": score_summary["resampled"],
        "class_terms": score_summary["class_terms"],
        "mistakes": scores.operating.mistakes(len(samples)).tolist(),
        "cautions": plan.data_warnings,
    }
    if is_writer():
        filesystem.write_json(run.detections_file, _serialize_kept_detections(detector, scores), indent=None)
        filesystem.write_json(run.summary_file, summary)
    return summary


def _select_steady_rows(rows: Sequence[MetricsRow], plan: Plan) -> list[MetricsRow]:
    """Returns the rows whose times compare between arms: those after the feature cache has been filled."""
    views, batch_size = plan.augmentation.views_of(len(plan.inputs)), plan.config.train.batch_size
    starts = [0, *(row["step"] for row in rows)]
    return [
        row for start, row in zip(starts, rows, strict=False) if start * batch_size >= views and row["seconds_per_step"]
    ]


def _compute_fraction(rows: Sequence[MetricsRow], numerator: str, denominator: str) -> float:
    return sum(row[numerator] for row in rows) / max(1, sum(row[denominator] for row in rows))


def _write_examples(run: RunDirectory, detector: Detector, samples: Sequence[Sample]) -> list[ExampleRecord]:
    """Stores the same few of `samples` in every run, bare and drawn, and returns their boxes in the stored pixels."""
    selected, examples = samples[:: -(-len(samples) // EXAMPLE_COUNT)], []
    # Filled up to the batch that scoring has compiled.
    images = (sample.read() for sample in selected)
    stream = detector.detect_stream(images, len(samples), SCORE, IOU, detector.config.eval.max_detections)
    for index, (sample, (image, detections)) in enumerate(zip(selected, stream, strict=True)):
        thumbnail, factor = resized(image, EXAMPLE_SIDE)
        names = detector.classes, detector.landmarks
        boxes, annotations = (
            scaled(as_json(detections, *names), factor),
            scaled(truth_as_json(sample.annotation, *names), factor),
        )
        if is_writer():
            filesystem.write_bytes(run.examples / f"{index}.jpg", encode_jpeg(thumbnail))
            filesystem.write_bytes(run.examples / f"{index}-drawn.jpg", encode_jpeg(draw(thumbnail, boxes)))
        examples.append({"name": sample.name, "found": boxes, "truth": annotations})
    return examples


def _serialize_kept_detections(detector: Detector, scores: Scores) -> list[list[dict[str, Any]]]:
    """Returns each image's detections above the threshold with the best F1."""
    kept = (detections.only(detections.scores > np.float64(scores.operating.threshold)) for detections in scores.found)
    return [scaled(as_json(detections, detector.classes, detector.landmarks), 1) for detections in kept]
