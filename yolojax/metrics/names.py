"""What the metrics are called. It needs no NumPy or JAX."""

from collections.abc import Mapping
from typing import Any

PRECISIONS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "VOC07", "VOC12")
RECALLS = ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
ERRORS = ("class", "localization", "both", "duplicate", "background", "missed")
SIZES = {"small": "APs", "medium": "APm", "large": "APl"}


def added_names(metrics: Mapping[str, Any]) -> list[str]:
    """Those that only some runs have: of landmarks, of a model with one slot, or the user's own."""
    return [name for name, value in metrics.items() if name not in PRECISIONS + RECALLS and not isinstance(value, dict)]
