"""DINOv2 with registers and DINOv3. benchmarks/peer_answers.py wrote transformers' answers for seeded weights."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from support import seeded
from yolojax.errors import InputError
from yolojax.models.registry import BACKBONE
from yolojax.networks.pure import PureNetwork
from yolojax.pretrained.dino import read_dino

ANSWERS = json.loads(Path(__file__).with_name("random_vit_answers.json").read_text())


def write_model(directory, answer, **config_changes):
    tensors = {name: seeded.tensor(name, shape) for name, shape in answer["shapes"].items()}
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(answer["config"] | config_changes))
    return str(directory)


@pytest.mark.parametrize("name", ANSWERS)
def test_last_tokens_match_transformers(name, tmp_path):
    backbone, arrays = read_dino(write_model(tmp_path, ANSWERS[name]))
    constructor = BACKBONE.get_constructor({"backbone": backbone}, {})
    network = PureNetwork(lambda: constructor(dtype="float32", rngs=nnx.Rngs(0)))
    arrays = {key.removeprefix("backbone."): array for key, array in arrays.items()}
    assert {key: array.shape for key, array in arrays.items()} == jax.tree.map(np.shape, network.shapes.by_name)
    patch = ANSWERS[name]["config"]["patch_size"]
    encode = jax.jit(lambda *inputs: network.apply(*inputs, training=False, method="encode", cell=patch)[0][patch])
    tokens = encode(network.shapes.replaced(arrays), np.float32(seeded.image(3 * patch, 7 * patch) / 255)[None])
    np.testing.assert_allclose(np.ravel(tokens[..., -32:])[::7], ANSWERS[name]["tokens"], atol=1e-4, rtol=0)


def test_unsupported_activation_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="hidden_act='relu'"):
        read_dino(write_model(tmp_path, ANSWERS["gated"], hidden_act="relu"))
