"""Formats that are not read, and what to do about each."""

import os
from collections.abc import Sequence

from yolojax.data.decoding import UNSUPPORTED, UNSUPPORTED_AUXILIARY_FORMATS

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
CONVERT = "Convert it to COCO JSON or YOLO text"
UNSTATED = f"which does not say how its boxes are written. {CONVERT}"
ADVICE = {
    ("metadata.jsonl", "metadata.csv", ".parquet", ".arrow"): f"is part of a Hugging Face data set, {UNSTATED}",
    (".csv", ".tsv", ".xlsx"): f"is a table, such as CSV, {UNSTATED}",
    ARCHIVES: "is an archive. Unpack it, and name the folder",
    (".tfrecord", ".record"): f"holds TFRecords that TFDS did not prepare. {CONVERT}",
    ("createml.json", "_annotations.txt"): f"is an export for CreateML or Keras. {CONVERT}",
    **{suffixes: UNSUPPORTED.format(name) for name, suffixes in UNSUPPORTED_AUXILIARY_FORMATS.items()},
}


def explain(paths: Sequence[str]) -> str:
    """Why the likeliest of these files is of no use, as a sentence, or else nothing."""
    found = (
        f"{path} {advice}."
        for endings, advice in ADVICE.items()
        for path in paths
        if os.path.basename(path).lower().endswith(endings)
    )
    return next(found, "")
