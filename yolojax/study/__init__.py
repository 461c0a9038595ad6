"""Studies: sweeps, their statistics and their reports. Nothing here knows of networks or boxes."""

import pkgutil

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, [module.name for module in pkgutil.iter_modules(__path__)])
