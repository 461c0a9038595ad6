"""Writes tidecv's kinds of error for the tests' cases. Run it from the checkout, in the peers' Python."""

import json
import sys
from pathlib import Path

from tidecv import TIDE, Data

sys.path.append("tests")
from support.sloppy import sloppy_case

KINDS = {
    "Cls": "class",
    "Loc": "localization",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}


def gains(seed: int) -> dict[str, float]:
    labelled, found = Data("labelled"), Data("found")
    for image, (objects, detections) in enumerate(sloppy_case(seed)):
        for (left, top, right, bottom), label, crowd in zip(*objects, strict=True):
            add = labelled.add_ignore_region if crowd else labelled.add_ground_truth
            add(image, int(label), [left, top, right - left, bottom - top])
        labelled.add_image(image, str(image))
        for (left, top, right, bottom), score, label in zip(*detections, strict=True):
            found.add_detection(image, int(label), score, [left, top, right - left, bottom - top])
    errors = TIDE().evaluate(labelled, found).fix_main_errors()
    return {KINDS[kind.get_data_name]: round(gain / 100, 6) for kind, gain in errors.items()}


if __name__ == "__main__":
    Path("tests/diagnosis/tidecv.json").write_text(json.dumps(list(map(gains, range(6))), indent=1) + "\n")
