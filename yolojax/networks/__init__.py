"""Flax NNX networks: images in, one row of raw outputs for each slot out."""

import pkgutil

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, [module.name for module in pkgutil.iter_modules(__path__)])
