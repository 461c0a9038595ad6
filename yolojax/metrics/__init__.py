"""Scoring detections against annotations, in the images' own pixels."""

from yolojax.lazy import submodules

__getattr__ = submodules(__name__)
