"""From a config to a finished run. Start reading at loop.py."""

from yolojax.lazy import submodules

__getattr__ = submodules(__name__)
