"""The look that all plots share."""

from typing import Any

STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a name is no formula.
    "svg.fonttype": "none",  # The viewer's fonts know more scripts than matplotlib's.
    "svg.hashsalt": "yolojax",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
