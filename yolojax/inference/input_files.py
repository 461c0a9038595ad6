"""Expands a path given to `predict` into image and video files, and reports every file that it excludes."""

import heapq
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import PIL.Image

from yolojax.data.decoding import FORMATS, HEIC_IS_UNREAD
from yolojax.data.images import SUFFIXES, UNREAD_SUFFIXES
from yolojax.data.videos import has_video_stream, is_video
from yolojax.errors import InputError
from yolojax.filesystem import PathLike

log = logging.getLogger(__name__)

MAX_LISTED_NAMES = 3  # For each suffix, in the warning about skipped files.


class InputFiles(NamedTuple):
    paths: list[str]  # Of images and videos, sorted.
    video_paths: set[str]
    errors: list[str]  # One message for each entry that cannot be accessed.


def list_input_files(path: str, output_directory: PathLike | None) -> InputFiles:
    """Lists the file `path`, or the images and videos at any depth of the directory `path`."""
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such file or folder.")
    if not os.path.isdir(path):
        return InputFiles([path], {path} if _detect_media_type(path) == "video" else set(), [])

    errors: list[str] = []
    files = sorted(_walk_files(path, output_directory, errors), key=Path)
    media_types = {file: None if Path(file).name.startswith(".") else _detect_media_type(file) for file in files}
    if skipped := [file for file in files if not media_types[file]]:
        names = _summarize_paths([os.path.relpath(file, path) for file in skipped])
        log.warning(
            "%s: skipped files that are hidden, or are not in a supported image or video format: %s.", path, names
        )
    paths = [file for file in files if media_types[file]]
    if not paths and not errors:
        raise InputError(f"{path}: holds no images or videos.")
    if supported := [file for file in paths if not file.lower().endswith(UNREAD_SUFFIXES)]:
        for file in sorted(set(paths) - set(supported)):
            log.warning("%s: is left out, since it %s.", file, HEIC_IS_UNREAD)
        paths = supported
    return InputFiles(paths, {file for file in paths if media_types[file] == "video"}, errors)


def _walk_files(root: str, output_directory: PathLike | None, errors: list[str]) -> Iterator[str]:
    """Follows symbolic links, and visits each directory once, by the path with the fewest links."""
    pending, visited = [(0, root)], {}
    real_root, real_output = Path(root).resolve(), output_directory and Path(output_directory)
    while pending:
        link_count, directory = heapq.heappop(pending)
        real_path = Path(directory).resolve()
        if real_path in visited:
            log.info("%s: is skipped, since it is the same directory as %s.", directory, visited[real_path])
        elif real_path in real_root.parents:
            log.warning("%s: is skipped, since it links to a parent of %s.", directory, root)
        elif real_path == real_output != real_root:
            log.info("%s: is skipped, since it is the output directory.", directory)
        else:
            visited[real_path] = directory
            try:
                paths = [os.path.join(directory, name) for name in os.listdir(directory)]
            except OSError as error:
                errors.append(f"{directory}: cannot be listed ({error.strerror}).")
                continue
            for path in paths:
                if os.path.isdir(path):
                    heapq.heappush(pending, (link_count + os.path.islink(path), path))
                elif os.path.isfile(path):
                    yield path
                elif os.path.exists(path) or os.path.basename(path).startswith("."):
                    log.warning("%s: is skipped, since it is not a regular file.", path)
                else:
                    errors.append(f"{path}: is a broken symbolic link, or cannot be accessed.")


def _detect_media_type(path: str) -> Literal["image", "video"] | None:
    """By the suffix of `path` if that is known, and otherwise by its content."""
    if is_video(path):
        return "video"
    if path.lower().endswith(SUFFIXES) or not os.path.isfile(path):  # Probing would consume the start of a pipe.
        return "image"
    try:
        with PIL.Image.open(path, formats=FORMATS) as image:
            return "video" if image.format == "GIF" and getattr(image, "is_animated", False) else "image"
    except Exception:  # Pillow's plugins raise many types.
        return "video" if has_video_stream(path) else None


def _summarize_paths(paths: Sequence[str]) -> str:
    """Groups `paths` by suffix, so that thousands of label files do not hide one unsupported image."""
    groups = defaultdict(list)
    for path in paths:
        groups[Path(path).suffix.lower()].append(path)
    return "; ".join(
        ", ".join(group[:MAX_LISTED_NAMES])
        + (f" and {len(group) - MAX_LISTED_NAMES} more" if len(group) > MAX_LISTED_NAMES else "")
        for group in groups.values()
    )
