"""Readers, augmentation and batches. Nothing here knows of grids or anchors."""

import pkgutil

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, [module.name for module in pkgutil.iter_modules(__path__)])
