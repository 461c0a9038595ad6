"""Which images a run trains on, and which it is scored on."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from yolojax.data.clips import DOMINANT_FRACTION, find_dominant_clip, get_frame_sort_key, is_in_detected_clip
from yolojax.data.copies import find_copies, group_copies
from yolojax.data.dataset import Dataset, Sample, Split
from yolojax.data.groups import group_mates
from yolojax.data.roles import role
from yolojax.errors import InputError, make_unknown_name_error

HELD_OUT = "held_out"
"""A split that every data set has: about a fifth of the training images, which are then not trained on."""

FOLD = re.compile(r"fold_(?P<number>\d{1,3})_of_(?P<count>\d{1,3})")
"""Likewise held out: one of several equal parts of the training images."""

SLICE = re.compile(r"(?P<name>.+)\[(?P<start>-?\d{1,18}%?)?:(?P<stop>-?\d{1,18}%?)?\]")
MOST_LISTED = 100


def role_in(path: str) -> str:
    """The last word of a path that names a role, or else nothing."""
    return next(filter(role, reversed(re.split(r"[\W_]+", path))), "")


def fold_name(number: int, count: int) -> str:
    return f"fold_{number}_of_{count}"


def remove_slices(expression: str) -> str:
    return "+".join(match["name"] if (match := SLICE.fullmatch(name)) else name for name in expression.split("+"))


def is_held_out(name: str | None) -> bool:
    return name == HELD_OUT or bool(FOLD.fullmatch(name or ""))


def choose_splits(dataset: Dataset, train_name: str | None, eval_name: str | None) -> tuple[Split, Split]:
    """The named splits. Unnamed, the evaluation split is the first usual one that is labelled and lists other files."""
    train = named_split(dataset, train_name or _usual_training_split(dataset))
    if eval_name is None:
        usual = (named_split(dataset, name) for name in with_roles(dataset, "val", "test"))
        apart = (one for one in usual if all(a.name != b.name for a, b in shared_images(train, one)))
        eval_name = next((split.name for split in apart if split.labelled or split.problems), HELD_OUT)
    if eval_name == HELD_OUT:
        return hold_out(train)
    if fold := FOLD.fullmatch(eval_name):
        return _hold_out_fold(train, int(fold["number"]), int(fold["count"]))
    return train, named_split(dataset, eval_name)


@lru_cache(maxsize=8)  # Every trial of a sweep asks for the same ones.
def named_split(dataset: Dataset, expression: str) -> Split:
    """A split by its name or its role, or an expression as TFDS writes them: `train+val`, `train[:10%]`, `all`.

    A slice takes all of a group and all of a photo's copies if it holds the first, and otherwise none.
    """
    if expression in dataset.readers:
        return dataset.readers[expression]()
    if "+" in expression or expression == "all":
        names = list(dataset.readers) if expression == "all" else expression.split("+")
        return join(expression, [named_split(dataset, name.strip()) for name in names])
    if match := SLICE.fullmatch(expression):
        whole = named_split(dataset, match["name"])
        start, stop = (_position(match[end], len(whole.samples)) for end in ("start", "stop"))
        firsts = range(len(whole.samples))[start:stop]
        indices = {index for unit in _list_units(whole) if unit[0] in firsts for index in unit}
        if firsts and not indices and (group := whole.samples[firsts[0]].group):
            raise InputError(
                f"{dataset.source}: split {expression!r} is empty, since a slice does not cut a group such as {group}."
                " Choose other bounds, or set data.group=none."
            )
        return _part(whole, expression, indices)
    alike = with_roles(dataset, role(expression)) if expression.isalpha() else []
    if len(alike) != 1:
        raise InputError(f"{dataset.source}: {make_unknown_name_error('split', expression, dataset.readers)}")
    return dataset.readers[alike[0]]()


def with_roles(dataset: Dataset, *roles: str | None) -> list[str]:
    return [name for wanted in roles for name in sorted(dataset.readers) if wanted and role(name) == wanted]


def join(name: str, splits: Sequence[Split]) -> Split:
    """An image that several of them hold counts once."""
    samples = {sample.name: sample for split in splits for sample in split.samples}
    problems = dict.fromkeys(problem for split in splits for problem in split.problems)
    return replace(
        splits[0],
        name=name,
        samples=list(samples.values()),
        problems=list(problems),
        excluded_images=list(dict.fromkeys(key for split in splits for key in split.excluded_images)),
        label_notes=list(dict.fromkeys(note for split in splits for note in split.label_notes)),
    )


@lru_cache(maxsize=64)
def hold_out(split: Split, apart_from: Split | None = None) -> tuple[Split, Split]:
    """Returns the rest of `split` and about a fifth of it, in whole units. Every seed and arm gets the same.

    The fifth shares no photo and no group with `apart_from`. Where that would leave under half of it, detected
    clips are exempt.
    """
    units, target_count = _order_units(split), max(1, len(split.samples) // 5)

    def select_indices(excluded: set[int]) -> set[int]:
        selected = set[int]()
        for unit in filter(excluded.isdisjoint, units):
            if len(selected) < target_count and len(selected) + len(unit) <= len(split.samples) / 2:
                selected.update(unit)
        return selected

    shared = {*find_copies(apart_from.marks, split.marks), *group_mates(apart_from, split)} if apart_from else set()
    held = select_indices(shared)
    if len(held) < target_count / 2:
        held = select_indices({index for index in shared if not is_in_detected_clip(split.samples[index])})
    if not held and not split.problems:
        raise InputError(f"Split {split.name!r} has too few different photos or groups to hold any out.")
    return _parted(split, HELD_OUT, held)


@lru_cache(maxsize=64)
def _hold_out_fold(split: Split, number: int, count: int) -> tuple[Split, Split]:
    """Returns the rest of `split` and fold `number`. Each unit, the largest first, joins the smallest fold.

    The folds of a dominant clip are consecutive ranges of its frames.
    """
    units, folds = _order_units(split), [set[int]() for _ in range(count)]
    if count < 2 or not 1 <= number <= count:
        raise InputError(f"There is no split {fold_name(number, count)}. Folds count from 1, and there are 2 or more.")
    if len(units) < count:
        raise InputError(
            f"Split {split.name!r} has {len(units)} different photos or groups, too few for {count} folds."
            " A clip's frames are one group; see data.group."
        )
    if find_dominant_clip(split.samples):
        for rank, unit in enumerate(reversed(units)):
            folds[rank * count // len(units)].update(unit)
    else:
        for unit in sorted(units, key=len, reverse=True):
            min(folds, key=len).update(unit)
    return _parted(split, fold_name(number, count), folds[number - 1])


def _order_units(split: Split) -> list[list[int]]:
    """Orders the units by a hash of their names, or those of a dominant clip from its last frame to its first."""
    units, names = _list_units(split), [sample.name for sample in split.samples]
    if find_dominant_clip(split.samples):
        return sorted(units, key=lambda unit: get_frame_sort_key(names[unit[0]]), reverse=True)
    return sorted(units, key=lambda unit: hashlib.sha256(ascii(names[unit[0]]).encode()).digest())


def _list_units(split: Split) -> list[list[int]]:
    """Returns the sample indices that a split keeps together: those of `photos_of`, unless one unit has nearly all.

    A dominant clip is then cut into its photos. Clips joined by look-alike frames, as of a fixed camera, are parted.
    """
    units = photos_of(split)
    if max(map(len, units), default=0) <= DOMINANT_FRACTION * len(split.samples):
        return units
    if clip := find_dominant_clip(split.samples):
        samples = [replace(sample, group="") if sample.group == clip else sample for sample in split.samples]
    else:
        samples = [
            replace(sample, checksum=sample.name, look=b"") if is_in_detected_clip(sample) else sample
            for sample in split.samples
        ]
    return photos_of(replace(split, samples=samples))


def _parted(split: Split, name: str, held: set[int]) -> tuple[Split, Split]:
    return _part(split, split.name, set(range(len(split.samples))) - held), _part(split, name, held)


@lru_cache(maxsize=64)
def photos_of(split: Split) -> list[list[int]]:
    """The positions of each photo's copies. A named group counts as one photo."""
    return group_copies(split.marks, [sample.group for sample in split.samples])


@lru_cache(maxsize=8)
def shared_images(first: Split, second: Split) -> list[tuple[Sample, Sample]]:
    """The images of `second` whose photo `first` also holds."""
    copies = find_copies(first.marks, second.marks)
    return [(first.samples[other], second.samples[own]) for own, other in copies.items()]


def refuse_problems(dataset: Dataset, splits: Iterable[Split]) -> None:
    problems = [*dataset.problems, *dict.fromkeys(problem for split in splits for problem in split.problems)]
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems[:MOST_LISTED])
        command = shlex.join(["yolojax", "inspect", f"--data={dataset.source}"])
        more = f"\n  … `{command}` lists them all." if len(problems) > MOST_LISTED else ""
        raise InputError(
            f"{dataset.source} has {len(problems)} problem(s). Fix them, or leave their images out with"
            f" --config.data.skip_bad=true:{lines}{more}"
        )


def describe(split: Split) -> str:
    origin = ", a fifth of the training split" if split.name == HELD_OUT else ""
    skipped = f"; those with its {len(split.problems)} problem(s) are left out" if split.problems else ""
    return f"{split.name} ({len(split.samples)} images{origin}{skipped})"


def _part(split: Split, name: str, places: set[int]) -> Split:
    return replace(split, name=name, samples=[split.samples[place] for place in sorted(places)])


def _usual_training_split(dataset: Dataset) -> str:
    candidates = with_roles(dataset, "train") or with_roles(dataset, "trainval")
    if not candidates and len(dataset.readers) == 1:
        return next(iter(dataset.readers))
    if len(candidates) != 1 and "train" not in candidates:
        raise InputError(f"{dataset.source}: set data.train_split to one of {', '.join(dataset.readers)}.")
    return "train" if "train" in candidates else candidates[0]


def _position(text: str | None, count: int) -> int | None:
    if text is None:
        return None
    return round(int(text[:-1]) * count / 100) if text.endswith("%") else int(text)
