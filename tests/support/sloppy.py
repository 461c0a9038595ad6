"""A seeded detector that makes every kind of error. It needs only NumPy, so that tidecv's Python can import it."""

import numpy as np

CLASSES = 4


def sloppy_case(seed, images=40):
    """For each image, the objects' boxes, labels and crowd flags, and the detections' boxes, scores and labels."""
    rng, case = np.random.default_rng(seed), []

    def anywhere(count):
        corners = rng.uniform(0, 300, (count, 2))
        return np.hstack([corners, corners + rng.uniform(20, 120, (count, 2))])

    for count in rng.integers(0, 9, images):
        boxes, labels = anywhere(count), rng.integers(0, CLASSES, count)
        seen = np.repeat(np.arange(count), rng.integers(0, 4, count) * (labels != seed))  # One class may be all missed.
        sides = np.tile(boxes[seen, 2:] - boxes[seen, :2], 2)
        guesses = boxes[seen] + sides * rng.uniform(-0.45, 0.45, sides.shape) * rng.random((len(seen), 1))
        guesses = np.vstack([guesses, anywhere(rng.integers(0, 4))])
        said = rng.integers(0, CLASSES, len(guesses))
        said[: len(seen)] = np.where(rng.random(len(seen)) < 0.75, labels[seen], said[: len(seen)])
        case.append(((boxes, labels, rng.random(count) < 0.1), (guesses, np.sort(rng.random(len(said)))[::-1], said)))
    return case
