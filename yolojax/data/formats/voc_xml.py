"""One image's Pascal VOC annotation."""

import math

from yolojax.data.formats.entries import Box, Entry, Row, check_pixels, number_or_nan
from yolojax.data.formats.shapes import about, around_turned
from yolojax.data.formats.xml_tree import Element, find_text, parse_xml
from yolojax.data.limits import LARGEST_LABEL_FILE

FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_xml(entry: Entry, path: str) -> None:
    root = _parse(path)
    width, height = (number_or_nan(find_text(root, f"size/{side}")) for side in ("width", "height"))
    entry.stated_size = (int(width), int(height)) if math.isfinite(width + height) else None
    objects = root.findall("object") + root.findall("objects/object")  # Not their <part> children.
    for number, element in enumerate(objects, start=1):
        try:
            entry.rows.append(_read_object(element, f"object {number}"))
        except ValueError as error:
            entry.complain(f"object {number} {error}", element.sourceline)


def stated_image(path: str) -> str:
    return find_text(_parse(path), "filename") or ""


def _parse(path: str) -> Element:
    return parse_xml(path, "annotation", LARGEST_LABEL_FILE)


def _read_object(element: Element, where: str) -> Row:
    name = find_text(element, "name")
    if not name:
        raise ValueError("has no <name>")
    difficult = (find_text(element, "difficult") or "").lower()
    if difficult not in FLAGS:
        raise ValueError(f"has {difficult!r} in <difficult>, where 0 or 1 belongs")

    return Row(name, _read_box(element), element.sourceline, where, FLAGS[difficult])


def _read_box(element: Element) -> Box:
    if element.findall("robndbox") and not element.findall("bndbox"):  # From roLabelImg.
        x, y, width, height, angle = (_read_number(element, "robndbox", tag) for tag in ("cx", "cy", "w", "h", "angle"))
        return around_turned(about(x, y, width, height), math.degrees(angle))

    x1, y1, x2, y2 = corners = [_read_number(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    check_pixels(corners)
    if x2 < x1 or y2 < y1:
        raise ValueError("has a maximum below its minimum")
    of_cvat = {find_text(one, "name"): find_text(one, "value") for one in element.findall("attributes/attribute")}
    # VOC counts pixels from 1, and includes both ends.
    return around_turned((x1 - 1, y1 - 1, x2, y2), number_or_nan(of_cvat.get("rotation") or 0))


def _read_number(element: Element, parent: str, tag: str) -> float:
    text = find_text(element, f"{parent}/{tag}")
    if text is None:
        raise ValueError(f"has no <{tag}> in a <{parent}>")
    if not math.isfinite(number := number_or_nan(text)):
        raise ValueError(f"has {text[:40]!r} in <{tag}>, where a number belongs")
    return number
