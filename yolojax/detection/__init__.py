"""The detection mathematics: pure JAX on fixed shapes.

Read in this order: slots, parameterizations, scores, outputs, assigners, box_losses, class_losses, loss, anchors.
The earlier methods add landmarks, windows and course.
"""

import pkgutil

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, [module.name for module in pkgutil.iter_modules(__path__)])
