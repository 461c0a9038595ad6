"""timm's ResNets and MobileNetV3s, from the model hub or a folder, without PyTorch."""

import json
import re
from typing import Any

import safetensors.numpy

from yolojax.errors import InputError
from yolojax.pretrained.hub import fetch
from yolojax.pretrained.pytorch import NORM_NAMES, Arrays, ConvNames, as_weights, conv_blocks, spell

RESNET = re.compile(r"(?:wide_)?resne(?:t|xt)(?:18|26|34|50|101|152|200)d?(?:_2|_\d+x\d+d)?")
MOBILENET = re.compile(r"mobilenetv3_(?P<size>small|large)_(?P<percent>\d{3})")
IGNORED_TENSOR = re.compile(r"(fc|classifier|conv_head|head)\..*|.*\.num_batches_tracked")
SUPPORTED = "ResNet, ResNet-D, Wide ResNet, ResNeXt and MobileNetV3"
OF_THE_CLASSIFIER = {"in_chans", "num_classes", "global_pool", "drop_rate", "drop_path_rate"}  # Or shown by shapes.


def read_timm(name: str) -> tuple[str, Arrays]:
    """The backbone as a config would name it, and its weights. `name` is on the hub, or is a folder."""
    path = fetch(name, "config.json", owner="timm")
    try:
        described = json.loads(path.read_bytes())
        architecture = str(described["architecture"])
        colours = {key: tuple(map(float, described["pretrained_cfg"][key])) for key in ("mean", "std")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is not the config.json of a timm model ({error}).") from None
    resnet, mobilenet = RESNET.fullmatch(architecture), MOBILENET.fullmatch(architecture)
    if not (resnet or mobilenet):
        raise InputError(f"timm:{name} is a {architecture}. Only {SUPPORTED} can be loaded, as timm defines them.")
    if changed := set(described.get("model_args") or ()) - OF_THE_CLASSIFIER:
        raise InputError(
            f"timm:{name} changes {architecture} with {min(changed)} in model_args, which is not supported."
        )

    path = fetch(name, "model.safetensors", owner="timm")
    try:
        tensors = safetensors.numpy.load_file(path)
        if mobilenet:
            arguments = {"size": mobilenet["size"], "width": int(mobilenet["percent"]) / 100}
            backbone, names = spell("mobilenet_v3", arguments | colours), _mobilenet_blocks(tensors)
        else:
            backbone, names = spell("resnet", _resnet_arguments(tensors) | colours), _resnet_blocks(tensors)
        arrays = as_weights(conv_blocks(tensors, names), "backbone.")
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: does not hold the weights of a {architecture} ({error}).") from None
    if unused := _find_unused_tensors(tensors, names):
        raise InputError(f"{path}: holds {min(unused)}, which is no part of timm's {architecture}.")
    return backbone, arrays


def _find_unused_tensors(tensors: Arrays, names: ConvNames) -> set[str]:
    """The backbone's tensors that `conv_blocks` does not read, such as those of an added attention layer."""
    used = set()
    for conv, norm in names.values():
        used |= {f"{conv}.weight", *([f"{norm}.{key}" for key in NORM_NAMES] if norm else [f"{conv}.bias"])}
    return {key for key in tensors.keys() - used if not IGNORED_TENSOR.fullmatch(key)}


def _resnet_arguments(tensors: Arrays) -> dict[str, Any]:
    depths = [sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in tensors) for stage in "1234"]
    inner, each_group = tensors["layer1.0.conv2.weight"].shape[:2]
    return {
        "depths": tuple(depths),
        "inner": inner if "layer1.0.conv3.weight" in tensors else None,
        "groups": inner // each_group,
        "deep_stem": "conv1.0.weight" in tensors,
    }


def _resnet_blocks(tensors: Arrays) -> ConvNames:
    arguments = _resnet_arguments(tensors)
    deep = arguments["deep_stem"]
    stem = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")] if deep else [("conv1", "bn1")]
    blocks: dict[str, tuple[str, str | None]] = {f"stem.layers.{index}": pair for index, pair in enumerate(stem)}
    for stage, depth in enumerate(arguments["depths"]):
        for block in range(depth):
            ours, theirs = f"stages.{stage}.layers.{block}", f"layer{stage + 1}.{block}"
            for index in range(3 if arguments["inner"] else 2):
                blocks[f"{ours}.branch.layers.{index}"] = f"{theirs}.conv{index + 1}", f"{theirs}.bn{index + 1}"
            if f"{theirs}.downsample.1.weight" in tensors:
                blocks[f"{ours}.shortcut"] = f"{theirs}.downsample.{int(deep)}", f"{theirs}.downsample.{deep + 1}"
    return blocks


def _mobilenet_blocks(tensors: Arrays) -> ConvNames:
    *inverted, last = sorted({key.rsplit(".", 2)[0] for key in tensors if key.startswith("blocks.") and ".bn1." in key})
    blocks: dict[str, tuple[str, str | None]] = {"stem": ("conv_stem", "bn1"), "last": (f"{last}.conv", f"{last}.bn1")}
    for number, theirs in enumerate(inverted):
        names = ["conv_pw", "conv_dw", "conv_pwl"] if f"{theirs}.conv_pwl.weight" in tensors else ["conv_dw", "conv_pw"]
        ours, gated = f"blocks.{number}.branch.layers", f"{theirs}.se.conv_reduce.weight" in tensors
        for index, name in enumerate(names):  # The gate stands before the last.
            blocks[f"{ours}.{index + (gated and name == names[-1])}"] = f"{theirs}.{name}", f"{theirs}.bn{index + 1}"
        for index, name in enumerate(["conv_reduce", "conv_expand"] * gated):
            blocks[f"{ours}.{len(names) - 1}.layers.layers.{index}"] = f"{theirs}.se.{name}", None
    return blocks
