"""Each assigner against plain loops that follow its paper."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.geometry import objects_of, plain_iou, predictions_of, random_boxes
from yolojax.boxes import ciou
from yolojax.detection.assigners import Midpoint, Neighbours, OneToOne, Responsible, SimOTA, TaskAligned
from yolojax.detection.slots import Level, make_slots

LEVELS = [Level((8, 8), ((6, 9), (16, 10))), Level((2, 2), ((30, 34),))]
SLOTS = make_slots((64, 64), LEVELS)
PLACES = [
    (column, row, 64 / columns, anchor)
    for (columns, rows), anchors in LEVELS
    for row, column, anchor in itertools.product(range(rows), range(columns), anchors)
]


def middle_and_size(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]


def own_cells(box):
    x, y, _, _ = middle_and_size(box)
    return [slot for slot, (i, j, stride, _) in enumerate(PLACES) if (i, j) == (x // stride, y // stride)]


def midpoint(box, guesses, alignment):
    return [
        max(own_cells(box), key=lambda slot: plain_iou((0, 0, *middle_and_size(box)[2:]), (0, 0, *PLACES[slot][3])))
    ]


def responsible(box, guesses, alignment):
    best = max(own_cells(box), key=lambda slot: plain_iou(box, guesses[slot]))
    if plain_iou(box, guesses[best]) > 0:
        return [best]
    return [
        min(
            own_cells(box), key=lambda s: np.linalg.norm(np.subtract(middle_and_size(box), middle_and_size(guesses[s])))
        )
    ]


def neighbours(box, guesses, alignment):
    x, y, width, height = middle_and_size(box)
    claimed = []
    for slot, (column, row, stride, (w, h)) in enumerate(PLACES):
        (i, fx), (j, fy) = divmod(x / stride, 1), divmod(y / stride, 1)
        cells = [(i, j), (i - 1 if fx < 0.5 else i + 1, j), (i, j - 1 if fy < 0.5 else j + 1)]
        if (column, row) in cells and max(width / w, w / width, height / h, h / height) < 4:
            claimed.append(slot)
    return claimed


def task_aligned(box, guesses, alignment):
    x, y, width, height = middle_and_size(box)
    inside = [
        slot
        for slot, (i, j, stride, _) in enumerate(PLACES)
        if abs((i + 0.5) * stride - x) < max(width, 16) / 2 and abs((j + 0.5) * stride - y) < max(height, 16) / 2
    ]
    return sorted(sorted({*inside, *own_cells(box)}), key=lambda slot: -alignment[slot])[:10]


CASES = [
    (Midpoint(), midpoint),
    (Responsible(), responsible),
    (Neighbours(), neighbours),
    (TaskAligned(min_side=16), task_aligned),
]


@pytest.mark.parametrize(("assigner", "claims"), CASES, ids=[claims.__name__ for _, claims in CASES])
def test_matches_plain_loops(assigner, claims):
    assign, contests = jax.jit(assigner), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        boxes, labels = random_boxes(rng, 12), rng.integers(0, 3, 12)
        guesses = np.tile(SLOTS.centre, 2) + random_boxes(rng, len(PLACES), extent=14, sides=(2, 24)) - 7
        scores = rng.random((len(PLACES), 3))
        result = jax.device_get(
            assign(SLOTS, predictions_of(guesses, scores), objects_of(boxes, labels, 16, ignored=[11]))
        )

        overlap = np.array(ciou(jnp.array(boxes)[:, None], jnp.array(guesses))).clip(min=0).astype(float)
        alignment = scores[:, labels].T ** 0.5 * overlap**6
        claimants = {}
        for index, box in enumerate(boxes[:11]):
            for slot in claims(box, guesses, alignment[index]):
                claimants.setdefault(slot, []).append(index)
        owners = {
            slot: max(rivals, key=lambda index: plain_iou(boxes[index], guesses[slot]))
            for slot, rivals in claimants.items()
        }
        contests += sum(len(rivals) > 1 for rivals in claimants.values())
        assert {slot: result.owner[slot] for slot in np.flatnonzero(result.positive)} == owners

        for slot, owner in owners.items():
            won = [other for other in owners if owners[other] == owner]
            expected = {
                midpoint: 1,
                responsible: plain_iou(boxes[owner], guesses[slot]),
                neighbours: overlap[owner, slot],
                task_aligned: alignment[owner, slot]
                * overlap[owner, won].max()
                / (alignment[owner, won].max() + 1e-30),
            }
            assert result.quality[slot] == pytest.approx(expected[claims], abs=1e-4)
            best = max(result.quality[won])
            assert result.weight[slot] == pytest.approx(
                result.quality[slot] / best if claims is task_aligned and best else 1, abs=1e-4
            )
        close = {slot for slot, guess in enumerate(guesses) if any(plain_iou(box, guess) > 0.5 for box in boxes[:11])}
        assert set(np.flatnonzero(result.ignored)) == (close - set(owners) if claims is midpoint else set())
    assert contests > 5


def scene(seed):
    rng = np.random.default_rng(seed)
    boxes, labels = random_boxes(rng, 6, sides=(10, 30)), rng.integers(0, 3, 6)
    guesses = np.tile(SLOTS.centre, 2) + random_boxes(rng, len(PLACES), extent=8, sides=(10, 30)) - 4
    scores = rng.random((len(PLACES), 3))
    return boxes, labels, guesses, scores, (SLOTS, predictions_of(guesses, scores), objects_of(boxes, labels))


@pytest.mark.parametrize("seed", range(5))
def test_sim_ota_matches_plain_loops(seed):
    boxes, labels, guesses, scores, given = scene(seed)
    near = [
        [
            slot
            for slot, (i, j, s, _) in enumerate(PLACES)
            if max(abs((i + 0.5) * s - x), abs((j + 0.5) * s - y)) < 1.5 * s
        ]
        for x, y, _, _ in map(middle_and_size, boxes)
    ]
    claimants = {}
    for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        overlaps = {slot: plain_iou(box, guesses[slot]) for slots in near for slot in slots}
        chances = np.where(np.arange(3) == label, scores**0.5, 1 - scores**0.5)
        costs = {slot: -np.log(chances[slot]).sum() - 3 * np.log(overlaps[slot] + 1e-8) for slot in near[index]}
        for slot in sorted(costs, key=costs.get)[: max(1, int(sum(sorted(overlaps.values())[-10:])))]:
            claimants.setdefault(slot, []).append((overlaps[slot], index))
    result = jax.jit(SimOTA())(*given)
    assert np.flatnonzero(result.positive).tolist() == sorted(claimants) and len(claimants) > 12
    for slot, rivals in claimants.items():
        assert (result.quality[slot], result.owner[slot]) == pytest.approx(max(rivals), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_one_to_one_keeps_each_objects_best_aligned_slot(seed):
    boxes, labels, guesses, scores, given = scene(seed)
    many, one = jax.jit(TaskAligned(top_k=7))(*given), jax.jit(OneToOne())(*given)
    alignment = scores[:, labels].T ** 0.5 * np.array(ciou(jnp.array(boxes)[:, None], jnp.array(guesses))) ** 6
    won = [np.flatnonzero(many.positive & (many.owner == index)) for index in range(6)]
    best = {slots[alignment[index, slots].argmax()]: index for index, slots in enumerate(won) if len(slots)}
    assert {slot: one.owner[slot] for slot in np.flatnonzero(one.positive)} == best


@pytest.mark.parametrize(("point", "cell"), [((16, 24), (2, 3)), ((64, 64), (7, 7)), ((0, 0), (0, 0))])
def test_a_midpoint_on_a_line_or_the_border_has_exactly_one_cell(point, cell):
    predictions = predictions_of(np.zeros((len(PLACES), 4)), np.zeros((len(PLACES), 1)))
    result = Midpoint()(SLOTS, predictions, objects_of([np.tile(point, 2) + np.array([-3, -4, 3, 4])]))
    assert SLOTS.cell[result.positive].tolist() == [list(cell)]
