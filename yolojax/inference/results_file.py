"""COCO results files: a list of detections, each with the ids of its image and its class."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Int

from yolojax import filesystem
from yolojax.boxes import size
from yolojax.data.dataset import Split
from yolojax.data.formats.box_layouts import BoxLayout
from yolojax.errors import InputError, Problem
from yolojax.inference.results_classes import get_class_ids, resolve_category_ids, resolve_class_names
from yolojax.inference.results_evidence import Evidence, Probe, choose_probed_images, compute_evidence
from yolojax.inference.results_images import (
    EXCLUDED,
    STATED_NAME,
    ImageMapping,
    list_image_mappings,
    list_positional_mappings,
)
from yolojax.records import Detections

MAX_NORMALISED_VALUE = 2
BOX_FORMAT = f"COCO's `bbox` is {BoxLayout.XYWH}, in the image's own pixels"


class CocoDetection(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float
    file_name: Any = None  # Ultralytics adds it.
    category_name: Any = None  # SAHI adds it.


class ResultsFile:
    def __init__(self, path: filesystem.PathLike, data_problems: Sequence[Problem] = ()) -> None:
        """`data_problems` are those of the data set that belong to no split."""
        self._path, self._data_problems = path, data_problems
        content = filesystem.read_json(filesystem.resolve_path(path))
        listed = content.get("annotations", {}) if isinstance(content, dict) else content
        try:
            rows = msgspec.convert(listed, list[CocoDetection], strict=False)  # A tensor's class is written as 1.0.
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: is neither a run's folder nor COCO results ({error}).") from None
        self._bboxes = np.array([row.bbox for row in rows], float).reshape(-1, 4)
        self._scores = np.array([row.score for row in rows], float)
        is_valid = np.isfinite(self._bboxes).all(1) & np.isfinite(self._scores) & (self._bboxes[:, 2:] >= 0).all(1)
        if not is_valid.all():
            raise InputError(
                f"{path}: detection {is_valid.argmin()} has a negative size, or a number that is not finite."
            )

        self._rows_by_image: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            self._rows_by_image[str(row.image_id)].append(index)
        category_ids, first_rows, self._categories = np.unique(
            np.array([str(row.category_id) for row in rows], object), return_index=True, return_inverse=True
        )
        self._category_ids: list[str] = category_ids.tolist()

        file_names, class_names = (
            _read_index(content, "images", "file_name"),
            _read_index(content, "categories", "name"),
        )
        self._file_names = {
            image_id: _get_text(rows[indices[0]].file_name) or file_names.get(image_id)
            for image_id, indices in self._rows_by_image.items()
        }
        self._class_names = [
            _get_text(rows[index].category_name) or class_names.get(category_id, "")
            for category_id, index in zip(self._category_ids, first_rows, strict=True)
        ]
        self._get_mappings = cache(self._list_mappings)

    def own_split(self, splits: Sequence[Split]) -> Split:
        """The one that the file fills best. Some exports number the images of every split from 0."""

        def count_images(split: Split) -> int:
            return len(split.samples) + len(split.excluded_images)

        best = min(splits, key=lambda split: (len(self._find_absent_ids(split)), count_images(split)))
        self._require_images(best)
        rivals = [one for one in splits if count_images(one) == count_images(best) and not self._find_absent_ids(one)]
        if len({one.marks for one in rivals}) > 1 or 2 * len(self._rows_by_image) < len(best.samples):
            raise InputError(
                f"{self._path}: has detections for {len(self._rows_by_image)} images, which does not tell which split"
                f" it was made on. Give --split, such as {best.name}."
            )
        return best

    def detections(self, split: Split, classes: Sequence[str]) -> tuple[list[Detections], list[str]]:
        """Returns each sample's detections, and warnings about them. Those of excluded images are dropped."""
        self._require_images(split)
        try:
            image_rows, labels, warnings = self._resolve_ids(split, classes)
        except InputError as error:
            raise InputError(f"{self._path}: {error}.") from None
        corners = BoxLayout.XYWH.convert_to_corners(self._bboxes)
        if dropped_count := len(self._scores) - sum(map(len, image_rows)):
            warnings.append(f"{dropped_count} of its detections are of images with problems, which are not scored.")
        if empty_count := sum(not len(rows) for rows in image_rows):
            warnings.append(
                f"{empty_count} of the {len(image_rows)} images of {split.name!r} have no detection in the file."
            )
        return [Detections(corners[rows], self._scores[rows], labels[rows]) for rows in image_rows], warnings

    def _resolve_ids(
        self, split: Split, classes: Sequence[str]
    ) -> tuple[list[Int[np.ndarray, "_"]], Int[np.ndarray, "rows"], list[str]]:
        """Returns each sample's row indices, each row's label, and warnings. Raises if `bbox` is not COCO's."""
        mappings = self._keep_complete(self._get_mappings(split))
        positional = (
            [] if mappings[0].description == STATED_NAME else list_positional_mappings(self._rows_by_image, split)
        )
        all_mappings = self._keep_complete([*mappings, *positional])
        image_rows = [self._group_rows(mapping, len(split.samples)) for mapping in all_mappings]
        with_objects = [index for index, sample in enumerate(split.samples) if len(sample.annotation.labels)]
        with_rows = [index for index in with_objects if any(len(rows[index]) for rows in image_rows)]
        probed = choose_probed_images(split.samples, with_rows or with_objects)
        samples = [split.samples[index] for index in probed]
        probes = [Probe(samples, self._bboxes, [rows[index] for index in probed]) for rows in image_rows]

        if len(self._bboxes) and (self._bboxes[:, :2] + self._bboxes[:, 2:]).max() <= MAX_NORMALISED_VALUE:
            raise InputError(f"its boxes are fractions of the image. {BOX_FORMAT}")
        hits = [probe.match_rows() >= 0 for probe in probes]
        best = int(np.argmax([found.sum() for found in hits]))
        evidence = compute_evidence(hits[best], hits[0])
        chosen = best if evidence else 0
        mismatches = (probe.describe_box_mismatch(probes[chosen]) for probe in probes)
        if mismatch := next(filter(None, mismatches), None) or probes[chosen].describe_overflow():
            raise InputError(f"{mismatch}. {BOX_FORMAT}")
        if evidence == Evidence.SUGGESTIVE or chosen >= len(mappings):
            raise InputError(
                f"its image_id is ambiguous: its detections match {hits[0].sum()} sampled objects if that is"
                f" {mappings[0].description}, and {hits[best].sum()} if it is {all_mappings[best].description}."
                " Write each image's file name as its image_id"
            )
        warnings = [f"Its image_id does not fit the data's ids, and is read as {mappings[chosen].description}."] * (
            chosen > 0
        )

        if not (numbering := resolve_class_names(self._class_names, classes)):
            matched_categories = np.append(self._categories, -1)[probes[chosen].match_confident_rows(self._scores)]
            numbering, class_warnings = resolve_category_ids(
                self._category_ids, matched_categories, probes[chosen].labels, split, classes
            )
            warnings += class_warnings
        return image_rows[chosen], np.array(numbering, int)[self._categories], warnings

    def _list_mappings(self, split: Split) -> list[ImageMapping]:
        return list_image_mappings(self._file_names, split, [*self._data_problems, *split.problems])

    def _keep_complete(self, mappings: Sequence[ImageMapping]) -> list[ImageMapping]:
        """The distinct `mappings` that resolve every `image_id`, in their order."""
        complete: list[ImageMapping] = []
        for mapping in mappings:
            if len(mapping.indices) == len(self._rows_by_image) and all(
                mapping.indices != one.indices for one in complete
            ):
                complete.append(mapping)
        return complete

    def _group_rows(self, mapping: ImageMapping, sample_count: int) -> list[Int[np.ndarray, "_"]]:
        """Each sample's row indices, best first."""
        groups = [list[int]() for _ in range(sample_count)]
        for image_id, rows in self._rows_by_image.items():
            if (index := mapping.indices[image_id]) != EXCLUDED:
                groups[index] += rows
        return [np.array(rows, int)[np.argsort(-self._scores[rows], kind="stable")] for rows in groups]

    def _find_absent_ids(self, split: Split) -> set[str]:
        return min((self._rows_by_image.keys() - one.indices.keys() for one in self._get_mappings(split)), key=len)

    def _require_images(self, split: Split) -> None:
        if absent := self._find_absent_ids(split):
            file_name = self._file_names[min(absent)]
            raise InputError(
                f"{self._path}: {len(absent)} of its {len(self._rows_by_image)} images are not in split {split.name!r},"
                f" such as image_id {min(absent)}{f' ({file_name})' if file_name else ''}. An image_id must be the"
                " data's id, or the file's name or stem. If it is, give the --split that the file was made on."
            )


def _read_index(content: Any, section: str, key: str) -> dict[str, str]:
    """For results that are stored as a whole COCO file, the `key` of each id in its `section`."""
    items = content.get(section) if isinstance(content, dict) else None
    return {
        str(item.get("id")): _get_text(item.get(key))
        for item in (items if isinstance(items, list) else ())
        if isinstance(item, dict)
    }


def _get_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def check_destination(path: filesystem.PathLike) -> None:
    """Earlier detections may be replaced. Labels may not."""
    place = filesystem.resolve_path(path)
    if place.exists() and (place.is_dir() or not place.read_bytes().startswith((b'[{"image_id"', b"[]"))):
        raise InputError(f"{path}: exists, and does not hold detections. Choose another file.")


def write_results(path: filesystem.PathLike, found: Sequence[Detections], split: Split, classes: Sequence[str]) -> None:
    ids, image_ids = get_class_ids(split, classes), [sample.id for sample in split.samples]
    if len(set(image_ids)) < len(image_ids):  # Files of one name in several folders.
        image_ids = [sample.name for sample in split.samples]
    rows = [
        {"image_id": image, "category_id": ids[label], **_fields(one, index)}
        for image, one in zip(image_ids, found, strict=True)
        for index, label in enumerate(one.labels.tolist())
        if ids[label] is not None
    ]
    filesystem.write_json(filesystem.resolve_path(path), rows, indent=None)


def _fields(found: Detections, index: int) -> dict[str, Any]:
    box = found.boxes[index]
    fields = {"bbox": [*box[:2].tolist(), *size(box).tolist()], "score": found.scores[index].item()}
    return fields | ({} if found.landmarks is None else {"keypoints": found.landmarks[index].ravel().tolist()})
