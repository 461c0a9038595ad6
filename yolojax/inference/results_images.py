"""The ways in which the `image_id` values of a results file may refer to a split's images."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from yolojax.data.dataset import ImageKey, Split
from yolojax.data.formats.files import is_image_name, normalised
from yolojax.errors import Problem

EXCLUDED = -1
STATED_NAME = "the stated file_name"


class ImageMapping(NamedTuple):
    description: str
    indices: Mapping[str, int]  # For each `image_id` that it resolves, the index of the sample, or `EXCLUDED`.


def list_image_mappings(
    file_names: Mapping[str, str | None], split: Split, problems: Iterable[Problem]
) -> list[ImageMapping]:
    """The mappings by id and by name, the most conventional first.

    `file_names` has each `image_id`, with the file name that the results file states for it, if any. An image that
    one of `problems` names is `EXCLUDED`.
    """
    keys = _list_image_keys(split)
    problem_stems = {_get_stem(problem.file) for problem in problems}

    def resolve(references: Mapping[str, str], image_names: Sequence[str]) -> dict[str, int]:
        counts = Counter(image_names)
        table = {name: index for index, name in enumerate(image_names) if counts[name] == 1}
        indices = {image_id: table[name] for image_id, name in references.items() if name in table}
        return {image_id: index if index < len(split.samples) else EXCLUDED for image_id, index in indices.items()}

    def resolve_names(references: Mapping[str, str], normalise: Callable[[str], str]) -> dict[str, int]:
        names = {image_id: normalise(name) for image_id, name in references.items()}
        return resolve(names, [normalise(key.name) for key in keys])

    normalisers = _normalise_path, _get_base_name, _get_stem, _get_numeric_stem
    stated_names = {image_id: name for image_id, name in file_names.items() if name}
    if stated_names and len(stated_names) == len(file_names):
        indices = max((resolve_names(stated_names, normalise) for normalise in normalisers), key=len)
        # The ids decide only if the stated names are of this split, but several of its images share one.
        stems = {_get_stem(key.name) for key in keys}
        if len(indices) == len(file_names) or not stems.issuperset(map(_get_stem, stated_names.values())):
            missing = {one: EXCLUDED for one, name in stated_names.items() if _get_stem(name) in problem_stems}
            return [ImageMapping(STATED_NAME, missing | indices)]

    image_ids = {image_id: image_id for image_id in file_names}
    mappings = [ImageMapping("the data's image id", resolve(image_ids, [str(key.id) for key in keys]))]
    mappings += [ImageMapping("the file's name or stem", resolve_names(image_ids, one)) for one in normalisers]
    # A label file whose image is missing has no id, so only its stem identifies it.
    known = {image_id for mapping in mappings for image_id in mapping.indices}
    missing = {image_id: EXCLUDED for image_id in image_ids.keys() - known if _get_stem(image_id) in problem_stems}
    return [mapping._replace(indices={**mapping.indices, **missing}) for mapping in mappings]


def list_positional_mappings(image_ids: Iterable[str], split: Split) -> list[ImageMapping]:
    """The mappings of a tool that numbers the images itself, in one of their likely orders."""
    keys, image_ids = _list_image_keys(split), list(image_ids)
    sort_keys = {
        "name": [(0, key.name) for key in keys],
        "id": [(len(str(key.id)), str(key.id)) for key in keys],
        "numeric name": [(len(key.name), key.name) for key in keys],
    }
    mappings = []
    for order, values in sort_keys.items():
        ordered = sorted(range(len(keys)), key=values.__getitem__)
        for start in (0, 1):
            table = {
                str(rank): one if one < len(split.samples) else EXCLUDED for rank, one in enumerate(ordered, start)
            }
            indices = {image_id: table[image_id] for image_id in image_ids if image_id in table}
            mappings.append(ImageMapping(f"the image's position from {start} in {order} order", indices))
    return mappings


def _list_image_keys(split: Split) -> list[ImageKey]:
    return [*(ImageKey(sample.name, sample.id) for sample in split.samples), *split.excluded_images]


def _normalise_path(path: str) -> str:
    return normalised(path).replace("\\", "/")


def _get_base_name(path: str) -> str:
    return posixpath.basename(_normalise_path(path))


def _get_stem(path: str) -> str:
    """A stem may contain dots, so only the suffix of an image or a label file is removed."""
    name = _get_base_name(path)
    return name.rpartition(".")[0] if is_image_name(name) or name.endswith((".txt", ".xml", ".json")) else name


def _get_numeric_stem(path: str) -> str:
    """Tools that read a stem as a number drop its leading zeros."""
    stem = _get_stem(path)
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem
