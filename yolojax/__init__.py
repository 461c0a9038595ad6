"""YOLO detectors in JAX and Flax, where the grid, the anchors and the box parameterization are config values."""

import pkgutil
from typing import Any

import lazy_loader

# Imported on first use, so that `yolojax --help` and `yolojax compare` do not wait for JAX.
_EXPORTS = {
    "errors": ["InputError"],
    "config.loading": ["default_config", "load_config"],
    "data.memory": ["make_dataset"],
    "detection": ["course"],
    "training.api": ["train"],
    "inference.evaluation": ["evaluate"],
    "inference.prediction": ["predict"],
    "inference.detector": ["load"],
    "inference.importing": ["import_darknet", "import_ultralytics"],
    "inference.exporting": ["export"],
    "inspection.survey": ["inspect"],
    "checking.machine": ["check"],
    "study.experiment": ["Experiment"],
    "study.sweep": ["sweep"],
    "study.analysis.comparison": ["compare"],
    "reports.entry": ["report"],
}
_SUBMODULES = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "__main__"]
_load_attribute, __dir__, _ = lazy_loader.attach(__name__, _SUBMODULES, _EXPORTS)
__all__ = ["boxes", "nms", *(name for names in _EXPORTS.values() for name in names)]


def __getattr__(name: str) -> Any:
    if name != "__version__":
        return _load_attribute(name)
    from importlib import metadata

    return metadata.version("yolojax")
