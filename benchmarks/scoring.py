"""Times scoring at the size of COCO's validation split: python benchmarks/scoring.py [CLASS_COUNT ...]"""

import sys
import time

import numpy as np

from yolojax.data.dataset import annotate
from yolojax.metrics.scores import Scores
from yolojax.records import Annotation, Detections

IMAGE_COUNT, MEAN_OBJECT_COUNT, DETECTION_COUNT = 5_000, 7, 100


def generate_image(rng: np.random.Generator, class_count: int) -> tuple[Annotation, Detections]:
    """Each detection lies near an object or a corner, and three in ten have that object's class."""
    corners = rng.uniform(0, 400, (rng.poisson(MEAN_OBJECT_COUNT), 2))
    boxes = np.hstack([corners, corners + rng.uniform(8, 150, corners.shape)])
    annotation = annotate(boxes, rng.integers(class_count, size=len(boxes)))
    nearest = rng.integers(len(boxes) + 1, size=DETECTION_COUNT)
    detected_boxes = np.vstack([boxes, (0, 0, 50, 50)])[nearest] + rng.uniform(-4, 4, (DETECTION_COUNT, 4))
    labels = np.where(
        rng.random(DETECTION_COUNT) < 0.3,
        np.append(annotation.labels, 0)[nearest],
        rng.integers(class_count, size=DETECTION_COUNT),
    )
    return annotation, Detections(detected_boxes, np.sort(rng.random(DETECTION_COUNT))[::-1], labels)


def time_scoring(class_count: int) -> None:
    rng = np.random.default_rng(0)
    annotations, detections = zip(*(generate_image(rng, class_count) for _ in range(IMAGE_COUNT)), strict=True)
    start_time = time.perf_counter()
    scores = Scores(annotations, detections, list(map(str, range(class_count))))
    print(f"{class_count} classes: AP {scores.metrics['AP']:.3f} after {time.perf_counter() - start_time:.1f} s")
    scores.summary([[index] for index in range(IMAGE_COUNT)])
    print(f"  with the 200 resamples that end a run: {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    for argument in sys.argv[1:] or (80, 1200):
        time_scoring(int(argument))
