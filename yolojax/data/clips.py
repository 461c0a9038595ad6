"""Detects video frames by their file names.

A name must state that it is a frame. A shared prefix and a counter do not: cameras number their photos that way.
"""

import re
from collections import Counter
from collections.abc import Sequence

from yolojax.data.dataset import Sample
from yolojax.data.roles import role

DOMINANT_FRACTION = 0.9  # If one clip holds more of a split's images, the others are too few to score on.

# The extension, with those that exporters fold into the stem, as in `NAME_jpeg_jpg.rf.HASH.jpg`.
IMAGE_SUFFIX = re.compile(r"(?:[._-](?:jpe?g|png|bmp|webp|tiff?|avif|gif))*(?:[.-]rf[.-][0-9a-z]{6,}[._]\w+)?$", re.I)
WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # Also inside camelCase.
VIDEO_EXTENSION = r"[._-](?i:mov|mp4|m4v|avi|mkv|webm|mpe?g|wmv|mts|flv)(?![A-Za-z\d])"
NUMBERED_CLIP = rf"{WORD_START}(?i:clip|video|vid|mvi|seq|sequence)[ ._-]?\d+"

# Each is matched against the path without its suffix. Group 1 is the part that a clip's frames share.
FRAME_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"(.*{WORD_START}(?i:(?:key)?frame|frm))[ ._-]?\d[^/]*$",  # clip00_frame000, reef/frame_0001
        rf"(.*{VIDEO_EXTENSION}).*\d",  # IMG_12_MOV-3, reef.mp4/0001
        rf"(.*{NUMBERED_CLIP}[^/]*/)(?:[^/]+/)?[^/]*\d$",  # video1/0001, seq_02/images/0001
        rf"(.*{NUMBERED_CLIP}[^/]*?[ ._-][A-Za-z]*)\d+$",  # video1_0001, clip3-f12
    )
]


def find_clip_name(image_name: str) -> str:
    """Returns the clip of the frame `image_name` as a wildcard such as `clip00_frame*`, or "" if it is no frame.

    Directories that name a split are omitted, so that a clip has the same name in every split.
    """
    *directories, file_name = image_name.split("/")
    path = "/".join([*(name for name in directories if not role(name)), IMAGE_SUFFIX.sub("", file_name, count=1)])
    return next((f"{match[1]}*" for pattern in FRAME_PATTERNS if (match := pattern.match(path))), "")


def strip_directories(group: str) -> str:
    """Returns a detected clip without the directories that do not name it, to find it outside its data set."""
    if not group.endswith("*"):
        return group
    *directories, file_name = group.split("/")
    is_named_by_directory = re.fullmatch(r"(frame)?[\W_]*", file_name, re.IGNORECASE)
    return "/".join([*(directories[-1:] if is_named_by_directory else ()), file_name])


def is_in_detected_clip(sample: Sample) -> bool:
    """Whether `sample.group` is a detected clip, as opposed to a match of the user's pattern."""
    return sample.group.endswith("*") and sample.group == find_clip_name(sample.name)


def find_dominant_clip(samples: Sequence[Sample]) -> str | None:
    """Returns the detected clip that holds over `DOMINANT_FRACTION` of `samples`. A split must cut such a clip."""
    for group, count in Counter(sample.group for sample in samples).most_common(1):
        first_sample = next(sample for sample in samples if sample.group == group)
        if count > DOMINANT_FRACTION * len(samples) and is_in_detected_clip(first_sample):
            return group
    return None


def get_frame_sort_key(image_name: str) -> list[str]:
    """Orders frames by their numbers, whether or not those are zero-padded."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", image_name)]
