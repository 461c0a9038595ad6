"""Simulated studies of equal detectors, scored with the real matching and AP, on long-tailed class counts.

python benchmarks/rare_classes.py [DATA_SETS]. The tests run a smaller number of the same studies.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from yolojax.data.dataset import annotate
from yolojax.metrics.scores import Scores
from yolojax.records import Annotation, Detections
from yolojax.study.analysis.contrasts import ComparisonSettings, compare_to_baseline
from yolojax.study.results import ArmResult, BlockResult, RunResult

IMAGE_COUNT, IMAGE_SIDE = 40, 400
POOL_SIZE = 8  # Scoring takes most of the time, so the studies on one data set draw their arms from one pool.
STUDIES_PER_DATA_SET = 40
CLASS_COUNTS = {
    "60, 30, 2, 1, 1, 1": (60, 30, 2, 1, 1, 1),
    "80, 1": (80, 1),
    "60, 5, 4, 3": (60, 5, 4, 3),
    "20 classes, 60/rank": tuple(60 // rank for rank in range(1, 21)),
    "40, then 15 single objects": (40, *[1] * 15),
    "30, 30, 30": (30, 30, 30),
}
DESIGNS = {
    "2 results files": (2, 1, "AP"),
    "2 arms, 3 seeds": (2, 3, "AP"),
    "4 × 3": (4, 3, "AP"),
    "2 × 3, AP50": (2, 3, "AP50"),
    "2 × 3, APm": (2, 3, "APm"),
}


def draw_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    corners = rng.uniform(0, IMAGE_SIDE - 130, (count, 2))
    return np.hstack([corners, corners + rng.uniform(40, 130, (count, 2))])


def draw_annotations(rng: np.random.Generator, class_counts: Sequence[int]) -> list[Annotation]:
    labels = np.repeat(np.arange(len(class_counts)), class_counts)
    images = rng.integers(IMAGE_COUNT, size=len(labels))
    return [annotate(draw_boxes(rng, (images == index).sum()), labels[images == index]) for index in range(IMAGE_COUNT)]


def detect_objects(
    rng: np.random.Generator, annotation: Annotation, skills: np.ndarray, class_count: int
) -> Detections:
    """An object with a higher entry of `skills` is detected more often, more exactly and with a higher score."""
    is_detected, sides = skills > -0.8, np.tile(annotation.boxes[:, 2:] - annotation.boxes[:, :2], 2)
    boxes = annotation.boxes + sides * 0.08 * np.exp(-skills[:, None] / 2) * rng.choice([-1, 1], sides.shape)
    false_count = rng.poisson(1)
    scores = np.append((1 / (1 + np.exp(-1 - skills)))[is_detected], rng.beta(1, 3, false_count))
    labels = np.append(annotation.labels[is_detected], rng.integers(class_count, size=false_count))
    boxes = np.vstack([boxes[is_detected], draw_boxes(rng, false_count)])
    return Detections(boxes, scores, labels).only(np.argsort(-scores))


def score_arm(
    rng: np.random.Generator, annotations: Sequence[Annotation], class_count: int, seed_count: int, gain: float = 0
) -> list[dict[str, Any]]:
    """Returns each seed's summary. The arm has a random effect on each object, and each seed adds a smaller one."""
    arm_skills = [gain + rng.normal(size=len(annotation.labels)) for annotation in annotations]
    classes, photos = list(map(str, range(class_count))), [[index] for index in range(IMAGE_COUNT)]
    summaries = []
    for _ in range(seed_count):
        detections = [
            detect_objects(rng, annotation, skills + 0.2 * rng.normal(size=len(skills)), class_count)
            for annotation, skills in zip(annotations, arm_skills, strict=True)
        ]
        summaries.append(Scores(annotations, detections, classes).summary(photos))
    return summaries


def make_arm(name: str, *summaries_by_set: Sequence[Any], settings: dict[str, str] | None = None) -> ArmResult:
    """Returns an arm without a directory. Each of `summaries_by_set` holds one data set's summaries, by seed."""
    no_directory: Any = None
    blocks = []
    for index, summaries in enumerate(summaries_by_set):
        record: Any = {"data": f"set{index}", "scoring": {"photos": IMAGE_COUNT}}
        runs = [RunResult(seed, name, no_directory, "finished", "", summary) for seed, summary in enumerate(summaries)]
        blocks.append(BlockResult(record, runs))
    return ArmResult(name, settings or {}, blocks)


def has_verdict(summaries_by_arm: Sequence[Sequence[Any]], metric: str) -> bool:
    arms = [make_arm(str(index), summaries) for index, summaries in enumerate(summaries_by_arm)]
    settings = ComparisonSettings(metric, seedless=len(summaries_by_arm[0]) == 1, estimate_required_seeds=False)
    return any(result["verdict"] in ("better", "worse") for result in compare_to_baseline(arms, settings, "0").values())


def remove_class_terms(summary: dict[str, Any]) -> dict[str, Any]:
    """Returns `summary` without class terms, so that only the bootstrap estimates the image variance."""
    return summary | {"class_terms": {}}


def simulate_data_set(
    class_counts: Sequence[int], designs: Sequence[tuple[int, int, str]], data_seed: int, pool_size: int = POOL_SIZE
) -> np.ndarray:
    """Returns, for each of `designs`, the fraction of studies with a verdict, with and without the class terms."""
    rng = np.random.default_rng(data_seed)
    annotations, max_seeds = draw_annotations(rng, class_counts), max(seed_count for _, seed_count, _ in designs)
    pool = [score_arm(rng, annotations, len(class_counts), max_seeds) for _ in range(pool_size)]

    def simulate_study(arm_count: int, seed_count: int, metric: str) -> tuple[bool, bool]:
        arms = [pool[index][:seed_count] for index in rng.choice(pool_size, arm_count, replace=False)]
        return has_verdict(arms, metric), has_verdict([list(map(remove_class_terms, arm)) for arm in arms], metric)

    return np.array([np.mean([simulate_study(*design) for _ in range(STUDIES_PER_DATA_SET)], 0) for design in designs])


def main(data_set_count: int) -> None:
    print(f"| {' | '.join(['Objects of each class', *DESIGNS])} |\n{'|---' * (1 + len(DESIGNS))}|")
    with ProcessPoolExecutor() as executor:
        for name, class_counts in CLASS_COUNTS.items():
            simulate = partial(simulate_data_set, class_counts, list(DESIGNS.values()))
            rates = np.mean(list(executor.map(simulate, range(data_set_count))), axis=0)
            cells = [f"{corrected:.1%} ({bootstrap:.1%})" for corrected, bootstrap in rates]
            print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
