"""Options of Darknet, timm and transformers that change a model's output, but not the shapes of its weights."""

import json

import numpy as np
import pytest
import safetensors.numpy

from yolojax.errors import InputError
from yolojax.networks.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from yolojax.pretrained.darknet import read_darknet
from yolojax.pretrained.dino import read_dino
from yolojax.pretrained.timm import read_timm

REGION_CFG = (
    "[net]\nwidth=4\nheight=4\nchannels=3\n{}\n[maxpool]\n[convolutional]\nfilters=6\nactivation=linear\n"
    "[region]\nclasses=1\nsoftmax=1\nanchors=1,1\n{}"
)


def write_model(directory, config, tensors):
    (directory / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    return str(directory)


def write_resnet(directory, extra_names=(), **config):
    """A ResNet with one block, whose tensors have the right names but not the right shapes."""
    tensors = {name: np.ones(1, np.float32) for name in ("fc.weight", "bn1.num_batches_tracked", *extra_names)}
    for prefix, number in [("", 1), ("layer1.0.", 1), ("layer1.0.", 2)]:
        tensors[f"{prefix}conv{number}.weight"] = np.ones((1, 1, 3, 3), np.float32)
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{prefix}bn{number}.{name}"] = np.ones(1, np.float32)
    config |= {"architecture": "resnet18", "pretrained_cfg": {"mean": [0] * 3, "std": [1] * 3}}
    return write_model(directory, config, tensors)


def write_dinov2(directory):
    """A DINOv2 of width 4 with one block. Returns the weight and the bias of its patch embedding."""
    rng = np.random.default_rng(0)
    weight, bias = rng.standard_normal((4, 3, 2, 2), np.float32), rng.standard_normal(4, np.float32)
    attention = [
        f"attention.{name}" for name in ("attention.query", "attention.key", "attention.value", "output.dense")
    ]
    layers = [
        "layernorm",
        *(f"encoder.layer.0.{name}" for name in (*attention, "mlp.fc1", "mlp.fc2", "norm1", "norm2")),
    ]
    names = [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]
    names += [f"encoder.layer.0.layer_scale{number}.lambda1" for number in (1, 2)]
    names += ["embeddings.cls_token", "embeddings.position_embeddings"]
    tensors = {name: np.ones((4, 4), np.float32) for name in names}
    tensors["embeddings.patch_embeddings.projection.weight"] = weight
    tensors["embeddings.patch_embeddings.projection.bias"] = bias
    write_model(directory, {"model_type": "dinov2", "num_hidden_layers": 1, "num_attention_heads": 1}, tensors)
    return weight, bias


def test_darknet_classfix_that_drops_boxes_is_refused(tmp_path):
    (tmp_path / "net.cfg").write_text(REGION_CFG.format("", "classfix=-1"))
    with pytest.raises(InputError, match="classfix=-1, which is not supported"):
        read_darknet(tmp_path / "net.cfg")


def test_darknet_letter_box_resizes_bilinearly(tmp_path):
    (tmp_path / "net.cfg").write_text(REGION_CFG.format("letter_box=1", "classfix=0"))
    assert read_darknet(tmp_path / "net.cfg").settings["resize"] == "letterbox_bilinear"


def test_timm_classifier_tensors_are_ignored(tmp_path):
    assert len(read_timm(write_resnet(tmp_path))[1]) == 3 * 5


@pytest.mark.parametrize("name", ["layer1.0.se.fc1.weight", "conv1.bias"])
def test_timm_additional_backbone_tensor_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=f"holds {name}, which is no part"):
        read_timm(write_resnet(tmp_path, [name]))


def test_timm_changed_model_argument_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="output_stride in model_args"):
        read_timm(write_resnet(tmp_path, model_args={"output_stride": 8}))


@pytest.mark.parametrize(
    ("options", "preprocess"),
    [
        (None, lambda pixels: (pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD),
        ({"image_mean": [0.5, 0.6, 0.7], "image_std": 0.25}, lambda pixels: (pixels / 255 - (0.5, 0.6, 0.7)) / 0.25),
        ({"do_normalize": False, "rescale_factor": 0.01}, lambda pixels: pixels / 100),
    ],
)
def test_dinov2_patch_embedding_follows_the_image_processor(options, preprocess, tmp_path):
    weight, bias = write_dinov2(tmp_path)
    if options:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(options))
    arrays, pixels = read_dino(str(tmp_path))[1], np.random.default_rng(1).integers(0, 256, (2, 2, 3))
    backbone_input = (pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD
    actual = (
        np.einsum("hwi,hwio->o", backbone_input, arrays["backbone.patches.kernel"]) + arrays["backbone.patches.bias"]
    )
    np.testing.assert_allclose(actual, np.einsum("hwi,oihw->o", preprocess(pixels), weight) + bias, atol=1e-5)
