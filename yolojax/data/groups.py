"""Groups of images that are one piece of evidence, such as a video's frames, by their file names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache, partial

from yolojax.data.clips import find_clip_name
from yolojax.data.dataset import Dataset, Sample, Split

MAX_NAMED_GROUPS = 3


@lru_cache(maxsize=8)  # Every trial of a sweep asks for the same splits.
def grouped(dataset: Dataset, pattern: str | None) -> Dataset:
    """Returns `dataset` with each sample's `group` set. `pattern` is `auto`, a regular expression, or None."""
    if pattern is None:
        return dataset

    def read(reader: Callable[[], Split]) -> Split:
        return assign_groups(reader(), pattern)

    return replace(dataset, readers={name: cache(partial(read, reader)) for name, reader in dataset.readers.items()})


def assign_groups(split: Split, pattern: str | None) -> Split:
    groups = [_find_group(sample.name, pattern) for sample in split.samples] if pattern else []
    if not any(groups):
        return split
    samples = [replace(sample, group=group) for sample, group in zip(split.samples, groups, strict=True)]
    return replace(split, samples=samples)


def group_mates(known: Split, asked: Split) -> dict[int, Sample]:
    """For each position in `asked` whose group `known` has too, one of its images there."""
    mates = {one.group: one for one in known.samples if one.group}
    return {place: mates[one.group] for place, one in enumerate(asked.samples) if one.group in mates}


def count_group_images(split: Split) -> Counter[str]:
    """Returns the number of images that `split` has of each group."""
    return Counter(sample.group for sample in split.samples if sample.group)


def describe_groups(splits: Iterable[Split]) -> list[str]:
    """Returns a message that names the largest groups of `splits`, or none if no group has several images."""
    groups = {sample.name: sample.group for split in splits for sample in split.samples if sample.group}
    counts = {group: count for group, count in Counter(sorted(groups.values())).most_common() if count > 1}
    if not counts:
        return []
    listed = ", ".join(f"{group} ({counts[group]})" for group in list(counts)[:MAX_NAMED_GROUPS])
    return [
        f"By their names, {sum(counts.values())} images form {len(counts)} group(s), each of which counts once in an"
        f" interval: {listed}{', …' if len(counts) > MAX_NAMED_GROUPS else ''}. data.group sets that, and `inspect`"
        " lists them."
    ]


def _find_group(name: str, pattern: str) -> str:
    """Returns what `pattern` captures, or else its whole match. Only a pattern with a slash sees directories."""
    if pattern == "auto":
        return find_clip_name(name)
    match = re.search(pattern, name if "/" in pattern else name.rpartition("/")[2])
    return "/".join(match.groups("") or [match[0]]) if match else ""
