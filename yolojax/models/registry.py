"""The registries of a model's components. Loading a run needs the user code of these components only."""

from yolojax.config.components import ComponentRegistry
from yolojax.detection.parameterizations import PARAMETERIZATIONS, Parameterization
from yolojax.networks.backbones import BACKBONES, Backbone
from yolojax.networks.heads import HEADS, Head
from yolojax.networks.necks import NECKS, Neck
from yolojax.nms.suppressions import SUPPRESSIONS, Suppression

BACKBONE = ComponentRegistry("backbone", Backbone, BACKBONES)
NECK = ComponentRegistry("neck", Neck, NECKS)
HEAD = ComponentRegistry("head", Head, HEADS)
PARAMETERIZATION = ComponentRegistry("parameterization", Parameterization, PARAMETERIZATIONS)
NMS = ComponentRegistry("nms", Suppression, SUPPRESSIONS)

MODEL_REGISTRIES = BACKBONE, NECK, HEAD, PARAMETERIZATION, NMS
