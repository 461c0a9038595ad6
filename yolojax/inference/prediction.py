"""Detecting in images, folders and videos."""

import logging
import os
import zlib
from collections import deque
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import PIL.Image
from etils import epath

from yolojax import filesystem
from yolojax.config.keys import validate_setting
from yolojax.data.images import ImageLike, encode_jpeg, reader_of
from yolojax.data.video_writer import open_video_writer
from yolojax.data.videos import VideoFrame, VideoReader
from yolojax.drawing import draw
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.inference.detector import Detector, SizeLike, load_for_use
from yolojax.inference.input_files import list_input_files
from yolojax.inference.partial_results import PartialResultsError
from yolojax.inference.results import Result, Results
from yolojax.records import Pixels
from yolojax.thresholds import IOU, SCORE

log = logging.getLogger(__name__)

RESULTS = "predictions.json"
LONGEST_NAME = 255  # In bytes, on common file systems.

Limits = tuple[float, float, int | None]


def predict(
    run: PathLike,
    inputs: ImageLike | Sequence[ImageLike],
    out: PathLike | None = None,
    *,
    score: float = SCORE,
    iou: float = IOU,
    max_detections: int | None = None,
    classes: Sequence[str] | str | None = None,
    image_size: SizeLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    precision: str | None = None,
    trust_code: bool = False,
) -> Results:
    """Each image's detections by its path as given, a video's frame as PATH#N, and an array or a PIL image as image-N.

    With `out`, it draws and saves them. If some files are unreadable or damaged, it processes and saves all the rest,
    and then raises `PartialResultsError`, which holds those results.
    """
    output_directory = filesystem.resolve_path(out) if out else None
    sources: dict[str, Any] = {}
    video_paths: set[str] = set()
    errors: list[str] = []
    for index, source in enumerate([inputs] if _is_one(inputs) else inputs):  # ty: ignore[invalid-argument-type]
        if isinstance(source, str | os.PathLike):
            files = list_input_files(os.fspath(source), output_directory)
            sources |= {path: path for path in files.paths}
            video_paths |= files.video_paths
            errors += files.errors
        else:
            sources[f"image-{index}"] = source
    drawings = (
        _choose_drawing_paths(list(sources), video_paths, output_directory) if output_directory and sources else {}
    )
    image_names = [name for name in sources if name not in video_paths]
    readers = [reader_of(sources[name]) for name in image_names]
    detector = load_for_use(run, overrides, trust_code=trust_code, precision=precision, image_size=image_size)
    detector = detector if classes is None else detector.select_classes(classes)
    limits = (
        validate_setting("eval.score", score),
        validate_setting("eval.iou", iou),
        validate_setting("eval.max_detections", max_detections),
    )
    results_by_source: dict[str, dict[str, Result]] = {name: {} for name in sources}

    for index, image, result in detector.detect_each(readers, *limits, lambda error: errors.append(str(error))):
        name = image_names[index]
        results_by_source[name][name] = result
        if drawings:
            filesystem.write_bytes(drawings[name], encode_jpeg(draw(image, result)))
    for video in (VideoReader(name) for name in sources if name in video_paths):
        try:
            for name, result in _detect_frames(detector, video, drawings.get(video.path), limits):
                results_by_source[video.path][name] = result
        except InputError as error:
            errors.append(str(error))
        errors += [f"{video.path}: {message}." for message in video.errors]
        for message in video.warnings:
            log.warning("%s: %s.", video.path, message)

    results = Results(item for source_results in results_by_source.values() for item in source_results.items())
    if errors and not results:
        raise InputError("\n".join(errors))
    if output_directory:
        filesystem.write_json(output_directory / RESULTS, results)
    if errors:
        raise PartialResultsError(errors, results, out)
    return results


def _is_one(inputs: Any) -> bool:
    return isinstance(inputs, str | os.PathLike | PIL.Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)


def _detect_frames(
    detector: Detector, video: VideoReader, drawing_path: epath.Path | None, limits: Limits
) -> Iterator[tuple[str, Result]]:
    """Yields each intact frame's name and result, and draws the frames into `drawing_path`."""
    pending_frames: deque[VideoFrame] = deque()

    def read_pixels() -> Iterator[Pixels]:
        for frame in video.read_frames():
            pending_frames.append(frame)
            yield frame.pixels

    with open_video_writer(drawing_path) if drawing_path else nullcontext() as write_frame:
        for image, detections in detector.detect_stream(read_pixels(), detector.config.eval.batch_size, *limits):
            frame = pending_frames.popleft()
            result = detector.result(detections, partial(video.read_frame, frame.number))
            if write_frame:
                write_frame(frame._replace(pixels=draw(image, result)))
            yield f"{video.path}#{frame.number}", result


def _choose_drawing_paths(
    paths: Sequence[str], video_paths: Container[str], output_directory: epath.Path
) -> dict[str, epath.Path]:
    """Mirrors the directories of `paths` in `output_directory`, so that equal file names do not collide."""
    absolute = {path: Path(os.path.abspath(path)) for path in paths}
    root, inputs = os.path.commonpath([path.parent for path in absolute.values()]), set(absolute.values())
    drawings = {}
    for name, path in absolute.items():
        suffix, renamed = ".mp4" if name in video_paths else ".jpg", path
        while renamed.suffix != suffix or (renamed != path and renamed in inputs):
            renamed = renamed.with_name(renamed.name + suffix)
        drawings[name] = filesystem.resolve_path(output_directory / _shortened(renamed).relative_to(root))
    if clashes := set(map(str, drawings.values())) & set(map(os.path.realpath, inputs)):
        raise InputError(
            f"Drawing into {output_directory} would overwrite the input {min(clashes)}. Choose another folder."
        )
    return drawings


def _shortened(path: Path) -> Path:
    """A name that its added suffix has made too long ends in a hash instead."""
    if len(name := os.fsencode(path.name)) <= LONGEST_NAME:
        return path
    return path.with_name(f"{name[: LONGEST_NAME - 16].decode(errors='ignore')}-{zlib.crc32(name):08x}{path.suffix}")
