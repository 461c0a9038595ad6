"""One image's YOLO labels: a class and a box, or a class and a polygon, on each line, in fractions of the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from yolojax.data.formats.box_layouts import BoxLayout
from yolojax.data.formats.entries import Entry, Row, number_or_nan
from yolojax.data.formats.files import read_lines
from yolojax.data.formats.shapes import about, around_points
from yolojax.data.formats.yolo_polygons import other_reading
from yolojax.data.limits import LARGEST_LABEL_FILE, MOST_BOXES, MOST_CLASSES

LARGEST_FRACTION = 1.5  # A box may reach a little outside its image. Far more than that is pixels.
POLYGON = "the polygon"
FILES_JUDGED = 200


@dataclass(frozen=True)
class TextReader:
    names: dict[int, str] | None  # In order. Without them, a class is called by its number.
    keypoint_numbers: int = 0  # That follow each box in a pose set, and are not a polygon.

    def __call__(self, entry: Entry, path: str) -> None:
        entry.in_fractions = True
        for number, line in read_lines(path, LARGEST_LABEL_FILE)[: MOST_BOXES + 1]:
            try:
                entry.rows.append(self._row(line.split(), number))
            except ValueError as error:
                entry.complain(str(error), number)
        if all(row.where != POLYGON for row in entry.rows):
            entry.box_layout = BoxLayout.CENTRE

    def _row(self, words: list[str], line: int) -> Row:
        if len(words) in (15, 16) and math.isnan(number_or_nan(words[0])):
            raise ValueError("is a row of KITTI text, which is not read. Convert the labels to YOLO text or COCO JSON")
        label, *values = map(_number, words)
        if self.keypoint_numbers and len(values) != 4:
            if len(values) != 4 + self.keypoint_numbers:
                raise ValueError(f"has {len(words)} numbers, where kpt_shape makes {5 + self.keypoint_numbers}")
            values = values[:4]
        is_odd = len(values) != 4 and (len(values) < 6 or len(values) % 2)
        is_large = max(map(abs, values), default=0) > LARGEST_FRACTION
        if (
            (is_odd or is_large)
            and max(values[:4], default=0) <= LARGEST_FRACTION
            and (why := other_reading([[label, *values]]))
        ):
            raise ValueError(why)
        if is_odd:
            hint = ". Leave out any score or track id" * (len(values) == 5)
            raise ValueError(f"has {len(words)} numbers, where a class and a box make 5, and a polygon 7, 9, …{hint}")
        if is_large:
            raise ValueError(f"has {max(values, key=abs):g}: pixel values, where fractions of the image belong")
        known = range(MOST_CLASSES) if self.names is None else self.names
        if label % 1 or int(label) not in known:
            raise ValueError(
                f"has the unknown class {label:g}; the classes are {next(iter(known))} to {next(reversed(known))}"
            )

        name = str(int(label)) if self.names is None else self.names[int(label)]
        if len(values) == 4:
            return Row(name, about(*values), line)
        return Row(name, around_points(values[::2], values[1::2]), line, POLYGON)


def question_polygons(entries: Sequence[Entry]) -> None:
    """Makes it a problem if what was read as polygons is something else."""
    polygons = [
        (entry, lines) for entry in entries if (lines := [row.line for row in entry.rows if row.where == POLYGON])
    ]
    rows = []
    for entry, lines in polygons[:: 1 + len(polygons) // FILES_JUDGED]:
        text = dict(read_lines(str(entry.label_file), LARGEST_LABEL_FILE))
        rows += [list(map(float, text[line or 0].split())) for line in lines]
    for entry, lines in polygons if (why := other_reading(rows)) else ():
        entry.complain(str(why), lines[0])


def _number(word: str) -> float:
    if not math.isfinite(number := number_or_nan(word)):
        raise ValueError(f"has {word[:40]!r}, where a number belongs")
    return number
