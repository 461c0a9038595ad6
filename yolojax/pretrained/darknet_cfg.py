"""The text of a Darknet .cfg file. An option that is neither read nor known to affect only training is refused."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from yolojax.errors import InputError

LARGEST_CFG = 2**20
ALIASES = {"conv": "convolutional", "max": "maxpool", "conn": "connected", "network": "net"}
TRAINING_ONLY = frozenset(
    {"stopbackward", "onlyforward", "learning_rate", "smooth", "dont_update", "burnin_update", "train_only_bn"}
    | {"probability", "dropblock", "dropblock_size", "dropblock_size_abs", "jitter", "random", "resize", "max"}
    | {"ignore_thresh", "truth_thresh", "iou_thresh", "iou_thresh_kind", "iou_loss", "max_delta", "focal_loss"}
    | {"iou_normalizer", "cls_normalizer", "obj_normalizer", "delta_normalizer", "uc_normalizer", "label_smooth_eps"}
    | {"objectness_smooth", "counters_per_class", "show_details", "beta_nms", "bias_match", "rescore", "absolute"}
    | {"object_scale", "noobject_scale", "class_scale", "coord_scale", "thresh", "forced"}
)
NEUTRAL = {
    **dict.fromkeys(["new_coords", "xnor", "binary", "flipped", "antialiasing", "maxpool_depth", "reverse"], ("0",)),
    **dict.fromkeys(["dilation", "scale"], ("1", "1.0")),
    "coords": ("4",),
    "classfix": ("0", "1", "2"),  # At -1, Darknet drops the boxes whose objectness is below 0.5.
    "nms_kind": ("default", "greedynms"),
    "batch_normalize": ("0",),
}
"""Options that change the output, with the values at which they do not."""


@dataclass
class Section:
    kind: str
    place: str  # The file and line.
    options: dict[str, str] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: [{self.kind}] {message}.")

    def text(self, key: str, default: object = None) -> str:
        self._read.add(key)
        if key not in self.options and default is None:
            raise self.error(f"needs {key}")
        return self.options.get(key, str(default))

    def numbers(self, key: str, default: object = None) -> list[float]:
        text = self.text(key, default)
        try:
            numbers = [float(word) for word in text.split(",") if word.strip()]
        except ValueError:
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)):
            raise self.error(f"has {key}={text}, where numbers belong")
        return numbers

    def whole(self, key: str, default: int | None = None, least: int = 1, most: int = 2**20) -> int:
        number, *more = self.numbers(key, default)
        if more or number % 1 or not least <= number <= most:
            raise self.error(
                f"has {key}={self.text(key, default)}, where a whole number from {least} to {most} belongs"
            )
        return int(number)

    def refuse_unread(self) -> None:
        for key, value in self.options.items():
            if key not in self._read | TRAINING_ONLY and value not in NEUTRAL.get(key, ()):
                raise self.error(f"has {key}={value}, which is not supported")


def read_sections(path: Path) -> list[Section]:
    try:
        if path.stat().st_size > LARGEST_CFG:
            raise InputError(f"{path}: is over 1 MiB, and so no Darknet cfg. The cfg comes before the weights.")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()  # Comments are in any encoding.
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    sections: list[Section] = []
    for number, line in enumerate(lines, start=1):
        line = "".join(line.partition("#")[0].split())
        key, has_value, value = line.partition("=")
        if line.startswith("["):
            sections.append(Section(ALIASES.get(line.strip("[]"), line.strip("[]")), f"{path}:{number}"))
        elif has_value and sections and not line.startswith(";"):
            sections[-1].options.setdefault(key, value)  # Darknet takes the first.
        elif line and not line.startswith(";"):
            raise InputError(f"{path}:{number}: is neither a [section] nor an option of one.")
    if len(sections) < 2 or sections[0].kind != "net":
        raise InputError(f"{path}: must have a [net] section, and layers after it.")
    return sections
