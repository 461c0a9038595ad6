"""Backbones: images to feature maps at several strides."""

from yolojax.networks.backbones.base import Backbone
from yolojax.networks.backbones.classic import Darknet19, Darknet53, DarknetTiny, Extraction
from yolojax.networks.backbones.csp import CSP, AttentiveCSP
from yolojax.networks.backbones.darknet_graph import DarknetGraph
from yolojax.networks.backbones.dino import DINOv2, DINOv3
from yolojax.networks.backbones.mobilenet import MobileNetV3
from yolojax.networks.backbones.plain import Plain
from yolojax.networks.backbones.resnet import ResNet

__all__ = ["BACKBONES", "Backbone"]

BACKBONES = {
    "plain": Plain,
    "extraction": Extraction,
    "darknet19": Darknet19,
    "darknet53": Darknet53,
    "darknet_tiny": DarknetTiny,
    "csp": CSP,
    "attentive_csp": AttentiveCSP,
    "resnet": ResNet,
    "mobilenet_v3": MobileNetV3,
    "dinov2": DINOv2,
    "dinov3": DINOv3,
    "darknet_graph": DarknetGraph,
}
