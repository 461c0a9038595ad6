"""Finding a data set's files, also by the paths that its author's machine gave them. Nothing is ever written."""

import os
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from yolojax.data import images
from yolojax.data.decoding import UNSUPPORTED_PHOTO_FORMATS
from yolojax.data.limits import MOST_FOLDERS
from yolojax.data.splits import role
from yolojax.errors import InputError, Problem

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
LABEL_FOLDERS = ("labels", "label", "annotations", "annotation", "annots", "xmls", "xml")
UNSUPPORTED_SUFFIXES = (*images.UNREAD_SUFFIXES, *chain.from_iterable(UNSUPPORTED_PHOTO_FORMATS.values()))
IMAGE_SUFFIXES = (*images.SUFFIXES, ".jpe", ".mpo", ".dib", *UNSUPPORTED_SUFFIXES)


def is_image_name(name: str) -> bool:
    """Whether a data set's file of this name is an image, in a supported format or not."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def normalised(name: str) -> str:
    """For comparing names. macOS stores é as two characters, and tools that run in a browser write it as %C3%A9."""
    return unicodedata.normalize("NFC", unquote(name, errors="surrogateescape"))


class BadFileError(InputError):
    def __init__(self, file: str, message: str, line: int | None = None) -> None:
        self.problem = Problem(file, line, message)
        super().__init__(f"{self.problem}.")


class Listing(NamedTuple):
    files: list[str]
    folders: list[str]


class Files:
    """Lists each folder once. Hidden files, and anything but regular files, do not exist for it."""

    def __init__(self) -> None:
        self.listing = cache(_list)
        self.walk = cache(self._walk)
        self.by_stem = cache(self._by_stem)
        self.images_in = cache(self._images_in)

    def with_suffix(self, root: str, *suffixes: str) -> list[str]:
        """Files at any depth, the shallowest first."""
        return [
            os.path.join(folder, name)
            for folder in self.walk(root)
            for name in self.listing(folder).files
            if name.lower().endswith(suffixes)
        ]

    def _images_in(self, folder: str) -> dict[str, list[str]]:
        """By stem. A GIF, or an image in an unsupported format, yields to the image that it was converted to."""
        return {
            stem: [path for path in paths if not path.lower().endswith((".gif", *UNSUPPORTED_SUFFIXES))] or paths
            for stem, paths in self.by_stem(folder, IMAGE_SUFFIXES).items()
        }

    def label_folders(self, folder: str) -> list[str]:
        """Where the labels of a folder's images may be: in labels/ where it has images/, beside them, or below."""
        below = [os.path.join(folder, one) for one in self.listing(folder).folders if one.lower() in LABEL_FOLDERS]
        head, tail = folder, ""
        while os.path.basename(head):
            head, name = os.path.split(head)
            if name.lower() in IMAGE_FOLDERS:
                twins = [one for one in self.listing(head).folders if one.lower() in LABEL_FOLDERS]
                return [*(os.path.join(head, twin + tail) for twin in twins), folder, *below]
            tail = os.sep + name + tail
        return [folder, *below]

    def find_images(self, written: Sequence[str], bases: Sequence[str]) -> list[str]:
        """The file that each written path means, or where it should be. Paths of one folder stay together."""
        parts = [path.replace("\\", "/").rpartition("/")[::2] for path in written]
        names = defaultdict(list)
        for folder, name in parts:
            names[folder].append(name)
        homes = {folder: self._home(folder, listed, bases) for folder, listed in names.items()}
        return [self._image(homes[folder], name) or os.path.join(homes[folder], name) for folder, name in parts]

    def _home(self, written: str, names: Sequence[str], bases: Sequence[str]) -> str:
        def count_matches(directory: str) -> tuple[int, int]:
            """Counts the `names` that are images in `directory` or, if none is, those that are files of any type."""
            image_count = sum(bool(self._image(directory, name)) for name in names) if self.images_in(directory) else 0
            return image_count, 0 if image_count else len(name_set.intersection(self.listing(directory).files))

        name_set = set(names)
        spellings = dict.fromkeys([written, normalised(written)])
        folders = [one for path in spellings for one in _readings(path, bases, keep_roles=False) if os.path.isdir(one)]
        return max(
            folders or [os.path.normpath(os.path.join(bases[0], written))],
            key=count_matches,
        )

    def _image(self, folder: str, name: str) -> str | None:
        """By its name, or else by its stem if only one image has it."""
        by_stem, exact, name = self.images_in(folder), os.path.join(folder, name), normalised(name)
        found = by_stem.get(name.rpartition(".")[0] if is_image_name(name) else name, [])
        if len(found) == 1 or exact in found:
            return found[0] if len(found) == 1 else exact
        return next((path for path in found if normalised(os.path.basename(path)) == name), None)

    def _by_stem(self, folder: str, suffixes: tuple[str, ...]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.listing(folder).files:
            if name.lower().endswith(suffixes):
                found.setdefault(normalised(name.rpartition(".")[0]), []).append(os.path.join(folder, name))
        return found

    def _walk(self, root: str) -> list[str]:
        folders, waiting = [], deque([(root, [os.path.realpath(root)])])
        while waiting:
            folder, ancestors = waiting.popleft()
            folders.append(folder)
            if len(folders) > MOST_FOLDERS:
                raise InputError(f"{root}: holds more than {MOST_FOLDERS:,} folders. Name the data set's own.")
            for name in self.listing(folder).folders:
                path = os.path.join(folder, name)
                real = os.path.realpath(path)
                if not any(os.path.commonpath([real, one]) == real for one in ancestors):  # A link back up.
                    waiting.append((path, [*ancestors, real]))
        return folders


def find_path(written: str, bases: Sequence[str]) -> str | None:
    """The file or folder that an index file means. A missing val/images is never taken for images/."""
    return next(filter(os.path.exists, _readings(written.replace("\\", "/"), bases, keep_roles=True)), None)


def read_bytes(path: str, limit: int) -> bytes:
    try:
        if not os.path.isfile(path):
            raise BadFileError(path, "is not a file")
        if os.path.getsize(path) > limit:
            raise BadFileError(path, f"is larger than the {limit // 2**20:,} MiB that such a file may have")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise BadFileError(path, f"cannot be read ({error.strerror})") from None


def might_start_with(path: str, sign: bytes) -> bool:
    """Whether `sign` is among its first bytes. An empty or unreadable file might have been anything."""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(512)
        return sign in start or not start
    return True


def read_json[T](path: str, kind: type[T], format_name: str, limit: int) -> T:
    try:
        return msgspec.json.decode(read_text(path, limit), type=kind, strict=False)
    except RecursionError:
        raise BadFileError(path, "is nested too deeply") from None
    except msgspec.DecodeError as error:
        hint = "" if isinstance(error, msgspec.ValidationError) else ". JSON has no NaN, comments or last commas"
        raise BadFileError(path, f"is not readable as {format_name} ({error}){hint}") from error


def read_text(path: str, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadFileError(path, "is not UTF-8 text. Save it as UTF-8") from None


def read_lines(path: str, limit: int) -> list[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    lines = enumerate(read_text(path, limit).splitlines(), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def _readings(written: str, bases: Sequence[str], *, keep_roles: bool) -> list[str]:
    """A path as written, then with ever more of its start dropped, under each base."""
    if "\0" in written:
        return []
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    roles = [index for index, part in enumerate(parts) if role(part)]
    last_start = (roles[-1] if roles else max(0, len(parts) - 1)) if keep_roles else len(parts)
    tails = [parts[start:] for start in range(last_start + 1)]
    # Roboflow writes ../train/images for a folder beside its data.yaml, so that reading comes first.
    paths = [os.path.join(base, *tails[0]) for base in bases if not written.startswith("/")]
    paths += [os.path.join(base, written) for base in bases]
    paths += [os.path.join(base, *tail) for tail in tails[-64:] for base in bases]
    return list(dict.fromkeys(map(os.path.normpath, paths)))


def _list(folder: str) -> Listing:
    if not os.path.isdir(folder):
        return Listing([], [])
    try:
        with os.scandir(folder) as scan:
            seen = [one for one in scan if not one.name.startswith(".") and one.name not in ("__MACOSX", "lost+found")]
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}).") from None
    folders = {one.name for one in seen if one.is_dir()}
    # A broken link stays, to be reported as a missing file.
    files = [one.name for one in seen if one.is_file() or (one.is_symlink() and not os.path.exists(one.path))]
    return Listing(sorted(files), sorted(folders))
