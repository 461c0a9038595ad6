"""TensorFlow Datasets with boxes. TFDS describes and prepares a set; its records are read here without TensorFlow."""

import importlib.util
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from yolojax.data.dataset import Dataset, Id, ImageKey, Sample, Split
from yolojax.data.decoding import UnreadableImageError
from yolojax.data.formats.entries import Entry, Row, make_annotation, make_image_key, make_sample, pool
from yolojax.data.formats.files import Files, read_text
from yolojax.data.formats.shards import open_shard
from yolojax.data.images import Header, probe, read_pixels
from yolojax.data.limits import LARGEST_LABEL_FILE
from yolojax.errors import InputError, Problem
from yolojax.filesystem import fetch_local_copy, is_remote, resolve_path
from yolojax.records import Pixels

log = logging.getLogger(__name__)

FORMAT = "TFDS"
PREFIX = "tfds:"
INFO = "dataset_info.json"

# What the stock builders do to their sources, by their modules.
KEEP_ONE_BASED_CORNERS = ("tensorflow_datasets.object_detection.voc", "tensorflow_datasets.datasets.bccd")
COUNT_FROM_THE_BOTTOM = ("tensorflow_datasets.datasets.kitti", "tensorflow_datasets.object_detection.kitti")
RENUMBERS_COCO = "tensorflow_datasets.object_detection.coco"
COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class _Layout(NamedTuple):
    """Which features hold what, by their keys in a record."""

    image: str
    boxes: str
    box_format: str | None
    labels: str | None
    classes: tuple[str, ...]
    one_based: bool
    from_the_bottom: bool


def open_named(source: str) -> Dataset:
    """`tfds:voc/2007`, `tfds:FOLDER`, or several sets with the same classes, as in `tfds:voc/2007+voc/2012`."""
    names = [name.removeprefix(PREFIX) for name in source.split("+")]
    sets = {name: _read_prepared(_prepared_folder(name)) for name in names}
    first = sets[names[0]]
    if other := next((name for name, one in sets.items() if one.classes != first.classes), None):
        raise InputError(f"{source}: {names[0]} and {other} have different classes.")
    readers = pool({name: one.readers for name, one in sets.items()}) if len(sets) > 1 else first.readers
    whole = "+".join(os.path.abspath(name) if os.path.isdir(name) and _is_prepared(name) else name for name in names)
    return Dataset(PREFIX + whole, FORMAT, first.classes, readers)


def find(folder: str, files: Files) -> Dataset | None:
    prepared = [one for one in files.walk(folder) if _is_prepared(one)]
    if len(prepared) > 1:
        raise InputError(f"{folder}: holds several data sets. Name one of {', '.join(prepared)}.")
    return _read_prepared(prepared[0]) if prepared else None


def _is_prepared(folder: str) -> bool:
    exists = (lambda path: resolve_path(path).exists()) if is_remote(folder) else os.path.isfile
    return all(exists(os.path.join(folder, name)) for name in (INFO, "features.json"))


def _prepared_folder(name: str) -> str:
    """In TFDS_DATA_DIR, or ~/tensorflow_datasets. A stock set that is not there yet is downloaded and prepared."""
    if _is_prepared(name):
        return name
    import tensorflow_datasets as tfds

    try:
        return str(tfds.core.read_only_builder.builder_from_files(name).data_dir)
    except tfds.core.registered.DatasetNotFoundError, ValueError:
        pass
    if name.partition("/")[0].partition(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise InputError(f"{PREFIX}{name}: is not prepared in {tfds.core.constants.DATA_DIR}, and is no stock set.")
    if not importlib.util.find_spec("tensorflow"):
        raise InputError(
            f"{PREFIX}{name}: is not prepared yet, and preparing it needs TensorFlow. Install that with"
            " `pip install 'yolojax[tensorflow]'`, or put YOLOJAX_EXTRAS=tensorflow before ./launch.sh."
        )
    try:
        builder = tfds.builder(name, try_gcs=False, file_format="array_record")
        log.info("Downloading and preparing %s in %s.", name, builder.data_dir)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))  # ty: ignore[missing-argument]
    except Exception as error:  # A builder may raise anything.
        raise InputError(f"{PREFIX}{name}: cannot be prepared. {' '.join(str(error).split())[:500]}") from error
    return str(builder.data_dir)


def _read_prepared(folder: str) -> Dataset:
    import tensorflow_datasets as tfds

    try:
        for name in (INFO, "features.json"):
            text = read_text(fetch_local_copy(os.path.join(folder, name)), LARGEST_LABEL_FILE)
            json.loads(text, object_hook=_refuse_custom_features)
        builder = tfds.builder_from_directory(folder)
        layout = _find_layout(dict(_leaves(builder.info.features, "")), builder.__module__)
        shards = {name: list(map(str, split.filepaths)) for name, split in builder.info.splits.items()}
    except Exception as error:  # TFDS raises many kinds for a damaged description.
        raise InputError(f"{folder}: cannot be read as a TFDS set with boxes. {error}") from error
    is_coco = builder.__module__ == RENUMBERS_COCO and len(layout.classes) == len(COCO_IDS)
    class_ids = dict(zip(layout.classes, COCO_IDS, strict=True)) if is_coco else {}
    readers = {name: cache(partial(_read_split, name, paths, layout, class_ids)) for name, paths in shards.items()}
    return Dataset(folder, FORMAT, layout.classes, readers)


def _refuse_custom_features(described: dict[str, Any]) -> dict[str, Any]:
    """TFDS imports the module of any feature class that a folder names."""
    for key in ("pythonClassName", "python_class_name", "type"):
        if "." in str(described.get(key, "")) and not str(described[key]).startswith("tensorflow_datasets.core."):
            raise ValueError(f"It needs the code of {described[key]}, and no code that data names is run.")
    if isinstance(described.get("json"), str):
        json.loads(described["json"], object_hook=_refuse_custom_features)
    return described


def _leaves(feature: Any, key: str) -> Iterator[tuple[str, Any]]:
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.Sequence):
        yield from _leaves(feature.feature, key)
    elif isinstance(feature, tfds.features.FeaturesDict):
        for name, inner in feature.items():
            yield from _leaves(inner, f"{key}/{name}".lstrip("/"))
    else:
        yield key, feature


def _find_layout(features: Mapping[str, Any], module: str) -> _Layout:
    def pick(kind: str, group: str | None, usual: Sequence[str]) -> str | None:
        keys = [key for key, one in features.items() if type(one).__name__ == kind]
        keys = [key for key in keys if group in (None, key.rpartition("/")[0])]
        chosen = [key for name in usual for key in keys if name in (key, key.rpartition("/")[2])][:1] or keys
        if len(chosen) > 1:
            raise ValueError(f"It has several features of the kind {kind}: {', '.join(keys)}.")
        return chosen[0] if chosen else None

    image, boxes = pick("Image", None, ["image"]), pick("BBoxFeature", None, ["objects/bbox", "bobjects/bbox"])
    if image is None or boxes is None:
        raise ValueError("It needs an Image and a BBoxFeature.")
    box_format = getattr(features[boxes].bbox_format, "name", None)
    labels = pick("ClassLabel", boxes.rpartition("/")[0], ["label", "category", "class", "type"])
    classes = tuple(features[labels].names) if labels else ("object",)
    quirks = module.startswith(KEEP_ONE_BASED_CORNERS), module.startswith(COUNT_FROM_THE_BOTTOM)
    return _Layout(image, boxes, box_format, labels, classes, *quirks)


def _read_split(name: str, shards: Sequence[str], layout: _Layout, class_ids: Mapping[str, Id]) -> Split:
    """Labels and pixels share a record, so this reads the whole split once."""
    samples: dict[str, Sample] = {}
    problems: list[Problem] = []
    excluded_images: list[ImageKey] = []
    labels = {known: index for index, known in enumerate(layout.classes)}
    for path in shards:
        try:
            shard = open_shard(path)
            for index, record in enumerate(shard):
                entry, place = Entry(f"{path}#{index}"), f"{name}/{len(samples) + len(problems)}"
                entry.id = next((one for one in _values(record, "image/id") if isinstance(one, int)), None)
                file_names = [value for value in _values(record, "image/filename") if isinstance(value, bytes)]
                stated = b"".join(file_names).decode(errors="replace")
                sample_name = stated if stated and stated not in samples else place
                try:
                    header = probe(_values(record, layout.image)[0])
                    _read_labels(entry, record, header, layout)
                except UnreadableImageError as error:
                    entry.complain(str(error))
                except (ValueError, IndexError) as error:
                    entry.complain(f"its features do not fit together ({error})")
                else:
                    if annotation := make_annotation(entry, header, labels):
                        read = partial(_read_image, shard, index, layout.image)
                        samples[sample_name] = make_sample(entry, sample_name, header, annotation, read)
                problems += entry.problems
                excluded_images += [make_image_key(entry, sample_name)] if entry.problems else []
        except InputError as error:
            problems.append(Problem(path, None, str(error).removeprefix(f"{path}: ")))
    return Split(name, list(samples.values()), problems, class_ids, excluded_images=excluded_images)


def _read_labels(entry: Entry, record: Any, header: Header, layout: _Layout) -> None:
    boxes = np.array(_values(record, layout.boxes), float).reshape(-1, 2, 2)
    box_format = layout.box_format or "REL_YXYX"  # The only one up to TFDS 4.9.3, which does not state it.
    if not layout.box_format and (boxes > 1).any():
        raise ValueError(f"{layout.boxes} does not say how its boxes are written")
    boxes = boxes[..., ::-1] if box_format.endswith("YXYX") else boxes
    if box_format.endswith("WH"):
        boxes[:, 1] += boxes[:, 0]
    if box_format.startswith("REL"):
        boxes = (boxes * header.stored_size).round(3)  # TFDS ignores EXIF. Rounding undoes the division in float32.
    boxes[:, 0] -= layout.one_based
    if layout.from_the_bottom:
        boxes[..., 1] = header.stored_size[1] - boxes[:, ::-1, 1]

    def column(*names: str) -> list[Any]:
        found = (_values(record, "/".join([*layout.boxes.split("/")[:-1], name])) for name in names)
        return next(filter(None, found), [0] * len(boxes))

    labels = _values(record, layout.labels) if layout.labels else [0] * len(boxes)
    corners = header.upright(boxes.reshape(-1, 4)) if header.orientation != 1 else boxes.reshape(-1, 4)
    # Open Images has -1 where it is not known whether a box is of a group.
    columns = labels, corners.tolist(), column("is_difficult"), column("is_crowd", "is_group_of"), column("area")
    for number, (label, box, difficult, crowd, area) in enumerate(zip(*columns, strict=True), start=1):
        if label in range(len(layout.classes)):
            entry.rows.append(
                Row(layout.classes[label], tuple(box), None, f"box {number}", bool(difficult), crowd > 0, area or None)
            )
        else:
            entry.complain(f"box {number} has the unknown class {label}")
    if "neg_category_ids" in record:  # The `lvis` builder.
        entry.negative_classes, entry.non_exhaustive_classes = (
            [layout.classes[label] for label in _values(record, key)]
            for key in ("neg_category_ids", "not_exhaustive_category_ids")
        )


def _read_image(shard: Any, index: int, key: str) -> Pixels:
    try:
        return read_pixels(_values(shard[index], key)[0], probed=True)
    except UnreadableImageError as error:
        raise InputError(f"{shard.path}#{index}: {error}.") from None


def _values(record: Any, key: str) -> list[Any]:
    kind = record[key].WhichOneof("kind") if key in record else None
    return list(getattr(record[key], kind).value) if kind else []
