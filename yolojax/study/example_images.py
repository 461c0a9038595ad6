"""The evaluation images on which a study's arms differ most. A sweep stores them, so a report needs no data."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from yolojax import filesystem
from yolojax.data.images import encode_jpeg
from yolojax.data.pixel_range import to_bytes
from yolojax.drawing import resized, scaled
from yolojax.inference.results import truth_as_json
from yolojax.store.schemas import ExampleImage
from yolojax.study.arms import Arm
from yolojax.study.results import EXAMPLE_IMAGES_FILE, RunResult, Study, list_blocks
from yolojax.training.plan import Plan
from yolojax.training.summary import EXAMPLE_COUNT, EXAMPLE_SIDE

BlockKey = tuple[str, int | None]  # The data set and the fold.
ErrorCounts = list[tuple[RunResult, list[int]]]  # Each of an arm's runs, with its error count in each image.


class ImageCandidate(NamedTuple):
    spread: float
    image_index: int
    plan: Plan
    error_counts: dict[str, ErrorCounts]  # By arm.


def store_example_images(study: Study, arms: Sequence[Arm]) -> None:
    """Stores each data set's images with the widest spread of error counts, with each arm's detections."""
    plans = {(arm.select_candidate().get_trial(0).data, arm.block.fold): arm.select_candidate().plan for arm in arms}
    read_json = cache(filesystem.read_json)
    pictures: list[ExampleImage] = []
    for data, candidates in _list_candidates(study, plans).items():
        for _, index, plan, error_counts in sorted(candidates, key=lambda candidate: -candidate.spread)[:EXAMPLE_COUNT]:
            sample, dataset = plan.data.eval.samples[index], plan.data.dataset
            image, factor = resized(to_bytes(sample.read(), plan.config.pixel_range), EXAMPLE_SIDE)
            filesystem.write_bytes(study.path / (file := f"differing-images/{len(pictures)}.jpg"), encode_jpeg(image))
            runs = {arm: _select_typical_run(counts, index) for arm, counts in error_counts.items()}
            boxes = {arm: scaled(read_json(run.directory.detections_file)[index], factor) for arm, run in runs.items()}
            ground_truth = scaled(truth_as_json(sample.annotation, dataset.classes, dataset.landmarks), factor)
            pictures.append(ExampleImage(data=data, name=sample.name, file=file, truth=ground_truth, found=boxes))
    if pictures:
        filesystem.write_json(study.path / EXAMPLE_IMAGES_FILE, pictures, indent=None)


def _list_candidates(study: Study, plans: dict[BlockKey, Plan]) -> dict[str, list[ImageCandidate]]:
    """Returns the evaluation images of all folds, by data set."""
    blocks: dict[BlockKey, dict[str, ErrorCounts]] = defaultdict(dict)
    for arm, block in list_blocks(study.arms):
        runs = [run for run in block.runs if run.directory.detections_file.exists()]
        if error_counts := [(run, run.summary["mistakes"]) for run in runs if run.summary and run.summary["mistakes"]]:
            blocks[block.record["data"], block.record["fold"]][arm.name] = error_counts
        elif any(run.summary for run in block.runs):  # Format 3 has no counts. The report shows the runs' examples.
            return {}

    candidates: dict[str, list[ImageCandidate]] = defaultdict(list)
    for (data, fold), by_arm in blocks.items():
        plan = plans[data, fold]
        means = np.array([np.mean([counts for _, counts in runs], axis=0) for runs in by_arm.values()])
        object_counts = np.array([len(sample.annotation.labels) for sample in plan.data.eval.samples])
        # Unnormalized counts would always select the most crowded images. A single arm shows its worst images.
        spreads = (np.ptp(means, axis=0) if len(by_arm) > 1 else means[0]) / np.sqrt(object_counts + 1)
        candidates[data] += [ImageCandidate(spread, index, plan, by_arm) for index, spread in enumerate(spreads)]
    return candidates


def _select_typical_run(error_counts: ErrorCounts, image_index: int) -> RunResult:
    """Returns the run whose error count in the image `image_index` is nearest to the mean."""
    counts = np.array([by_image[image_index] for _, by_image in error_counts])
    return error_counts[int(np.abs(counts - counts.mean()).argmin())][0]
