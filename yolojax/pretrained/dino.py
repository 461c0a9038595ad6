"""The weights of DINOv2 and DINOv3 as transformers saves them, from the model hub or a folder, without PyTorch."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from jaxtyping import Float

from yolojax.errors import InputError
from yolojax.pretrained.hub import MissingHubFileError, fetch
from yolojax.pretrained.pytorch import Arrays, as_weights, spell

PUBLISHED_PREFIX = "facebook/dinov2-"
IMAGENET_NORMALIZATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])  # What the backbone applies.


class Layout(NamedTuple):
    """How transformers stores one kind of model."""

    component: str
    options: dict[str, Any]  # The only supported values of those keys of its config.json that change the computation.
    patches: str
    block: str
    norm: str
    dense_layers: dict[str, str]


DINOV2 = Layout(
    "dinov2",
    {"hidden_act": "gelu", "layer_norm_eps": 1e-6, "num_channels": 3, "qkv_bias": True, "use_swiglu_ffn": False},
    "embeddings.patch_embeddings.projection",
    "encoder.layer",
    "layernorm",
    {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    | {"merge": "attention.output.dense", "widen": "mlp.fc1", "narrow": "mlp.fc2"},
)
DINOV3 = Layout(
    "dinov3",
    {"hidden_act": "gelu", "layer_norm_eps": 1e-5, "num_channels": 3},
    "embeddings.patch_embeddings",
    "layer",
    "norm",
    {name: f"attention.{name[0]}_proj" for name in ("query", "key", "value")}
    | {"merge": "attention.o_proj", "widen": "mlp.up_proj", "narrow": "mlp.down_proj"},
)
GATED_DINOV3 = DINOV3._replace(
    options=DINOV3.options | {"hidden_act": "silu"}, dense_layers=DINOV3.dense_layers | {"gate": "mlp.gate_proj"}
)
LAYOUTS = {"dinov2": DINOV2, "dinov2_with_registers": DINOV2, "dinov3_vit": DINOV3}


def read_dino(name: str) -> tuple[str, Arrays]:
    """Returns the backbone as a config would name it, and its weights. `name` is on the hub, or is a directory."""
    path = fetch(name, "config.json")
    try:
        description = {"model_type": None} | json.loads(path.read_bytes())
        layout = _select_layout(name, description)
        arguments: dict[str, Any] = {
            "depth": int(description["num_hidden_layers"]),
            "heads": int(description["num_attention_heads"]),
        }
        rope_theta = float(description.get("rope_theta", 100))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is not the config.json of a transformers model ({error}).") from None

    path = fetch(name, "model.safetensors")
    try:
        # A classifier holds the same weights under a prefix.
        tensors = {
            re.sub(r"^(dino\w+\.)?(model\.)?", "", key): array
            for key, array in safetensors.numpy.load_file(path).items()
        }
        arrays = _rename(tensors, layout, arguments["depth"])
        width, hidden = arrays["blocks.0.widen.kernel"].shape
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: does not hold the weights of a {description['model_type']} ({error}).") from None
    if not np.allclose(normalization := _read_normalization(name), IMAGENET_NORMALIZATION):
        arrays |= _fold_normalization(arrays, *normalization)
    arguments = {"width": width} | arguments | {"hidden": hidden, "patch": len(arrays["patches.kernel"])}
    register_count = len(arrays.get("registers", ()))
    if layout is DINOV2:
        arguments |= {"positions": int(len(arrays["positions"]) ** 0.5)} | (
            {"registers": register_count} if register_count else {}
        )
    else:
        arguments |= {"registers": register_count, "rope_theta": rope_theta, "gated": layout is GATED_DINOV3}
    return spell(layout.component, arguments), as_weights(arrays, "backbone.")


def _select_layout(name: str, description: Mapping[str, Any]) -> Layout:
    layout = LAYOUTS.get(description["model_type"])
    layout = GATED_DINOV3 if layout is DINOV3 and description.get("use_gated_mlp") else layout
    keys = (
        [key for key, value in layout.options.items() if description.get(key, value) != value]
        if layout
        else ["model_type"]
    )
    if description["model_type"] == "dinov2_with_registers" and description.get("num_register_tokens") == 0:
        keys.append("num_register_tokens")  # The backbone resizes positions as that type does only if it has some.
    if keys or not layout:
        raise InputError(
            f"hf:{name} has {keys[0]}={description[keys[0]]!r}. Only DINOv2 small, base and large, with or without"
            " registers, and DINOv3's ViTs can be loaded."
        )
    return layout


def _read_normalization(name: str) -> Float[np.ndarray, "2 3"]:
    """The mean and the standard deviation that the model's image processor applies, for pixel values in [0, 1]."""
    if name.startswith(PUBLISHED_PREFIX):  # Their values are known, so a cache without this file works offline.
        return IMAGENET_NORMALIZATION
    try:
        path = fetch(name, "preprocessor_config.json")
    except MissingHubFileError:
        return IMAGENET_NORMALIZATION
    if not path.exists():
        return IMAGENET_NORMALIZATION
    try:
        options = json.loads(path.read_bytes())
        defaults = dict(zip(("image_mean", "image_std"), IMAGENET_NORMALIZATION, strict=True))
        values = [options.get(key, default) for key, default in defaults.items()]
        mean, std = (np.broadcast_to(value, 3) for value in (values if options.get("do_normalize", True) else (0, 1)))
        white = 255 * (options.get("rescale_factor", 1 / 255) if options.get("do_rescale", True) else 1)
        if not (std > 0).all() or white <= 0:
            raise ValueError("image_std and rescale_factor must be positive")
        return np.array([mean, std], float) / white
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is not the configuration of an image processor ({error}).") from None


def _fold_normalization(arrays: Arrays, mean: Float[np.ndarray, "3"], std: Float[np.ndarray, "3"]) -> Arrays:
    """A patch embedding that gives, for ImageNet-normalized pixels, what the stored one gives for `mean` and `std`."""
    kernel, (imagenet_mean, imagenet_std) = arrays["patches.kernel"], IMAGENET_NORMALIZATION
    offset = np.einsum("hwio,i->o", kernel, (imagenet_mean - mean) / std)
    return {"patches.kernel": kernel * (imagenet_std / std)[:, None], "patches.bias": arrays["patches.bias"] + offset}


def _rename(tensors: Arrays, layout: Layout, depth: int) -> Arrays:
    arrays = {
        "patches.kernel": tensors[f"{layout.patches}.weight"].transpose(2, 3, 1, 0),
        "patches.bias": tensors[f"{layout.patches}.bias"],
        "class_token": tensors["embeddings.cls_token"].ravel(),
    }
    if layout is DINOV2:
        arrays["positions"] = tensors["embeddings.position_embeddings"][0]
    if (registers := tensors.get("embeddings.register_tokens")) is not None and registers.size:
        arrays["registers"] = registers[0]
    layers = [("norm", "scale", layout.norm)]
    for index in range(depth):
        ours, theirs = f"blocks.{index}", f"{layout.block}.{index}"
        layers += [(f"{ours}.{own}", "kernel", f"{theirs}.{other}") for own, other in layout.dense_layers.items()]
        for number, half in enumerate(("attention", "mlp"), 1):
            layers.append((f"{ours}.{half}_norm", "scale", f"{theirs}.norm{number}"))
            arrays[f"{ours}.{half}_scale"] = tensors[f"{theirs}.layer_scale{number}.lambda1"]
    for ours, weight_name, theirs in layers:
        weight, bias_name = tensors[f"{theirs}.weight"], f"{theirs}.bias"
        # DINOv3 may leave out the bias of any dense layer.
        bias = tensors[bias_name] if layout is DINOV2 else tensors.get(bias_name, np.zeros(len(weight)))
        arrays |= {f"{ours}.{weight_name}": weight.T, f"{ours}.bias": bias}
    return arrays
