"""timm_features.json holds twelve evenly spaced values and the mean of each map, as timm 1.0.32 gave them."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
from flax import nnx

import yolojax
from support.commands import CONFIG, call_json, refusal
from support.hub import downloaded
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.models.registry import BACKBONE
from yolojax.networks.pure import PureNetwork
from yolojax.pretrained.timm import read_timm
from yolojax.training.plan import plan_run

EXPECTED = json.loads(Path(__file__).with_name("timm_features.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_the_features_are_timms(name):
    backbone, arrays = read_timm(downloaded(f"timm/{name}"))
    network = PureNetwork(
        lambda: BACKBONE.get_constructor({"backbone": backbone}, {})(dtype="float32", rngs=nnx.Rngs(0))
    )
    weights = network.shapes.replaced({key.removeprefix("backbone."): array for key, array in arrays.items()})
    image = np.random.RandomState(0).rand(1, 64, 96, 3).astype("f4")
    with jax.default_matmul_precision("highest"):
        maps, _ = jax.jit(lambda weights: network.apply(weights, image, training=False))(weights)
    for stride, expected in EXPECTED[name].items():
        values = np.ravel(maps[int(stride)])
        spaced = values[np.linspace(0, len(values) - 1, 12).astype(int)]
        np.testing.assert_allclose([*spaced, values.mean()], expected, atol=1e-4)


@pytest.mark.slow
def test_a_frozen_trunk_from_a_folder_stays_as_it_is_and_the_run_outlives_the_folder(shapes, tmp_path):
    name, folder, run = downloaded("timm/resnet18.a1_in1k").removeprefix("timm/"), tmp_path / "model", tmp_path / "run"
    _, arrays = read_timm(name)
    folder.mkdir()
    for file in ("config.json", "model.safetensors"):
        shutil.copyfile(huggingface_hub.try_to_load_from_cache(f"timm/{name}", file), folder / file)
    flags = f"--config.backbone=timm:{folder}", "--config.train.frozen=backbone", "--config.train.steps=80"
    words = "train", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={run}", *flags
    result = call_json(*words)
    assert result["AP50"] > 0.7 and call_json(*words, f"--config.backbone=timm:{name}") == result

    (folder / "config.json").write_text((folder / "config.json").read_text().replace('"resnet18"', '"resnetblur18"'))
    assert "is a resnetblur18" in refusal(*words, f"--config.backbone=timm:{folder.rename(tmp_path / 'other')}")
    weights = yolojax.load(run).weights
    assert all(
        np.allclose((weights.params | weights.batch_stats)[key], array, 0, 1e-30) for key, array in arrays.items()
    )


@pytest.mark.slow
def test_a_run_starts_from_another_with_a_new_head_and_a_slower_trunk(trained, shapes, tmp_path):
    source = shutil.copytree(trained[0], tmp_path / "source")
    overrides = {"backbone": f"run:{source}", "data.source": shapes, "parameterization": "dfl", "seed": 1}
    plan = plan_run(load_requested_config(CONFIG, overrides), open_dataset(str(shapes)))
    start, theirs = plan.initialize_weights().params, yolojax.load(source).weights.params
    assert {name.split(".")[0] for name in start if not np.array_equal(start[name], theirs[name])} == {"heads"}

    yolojax.train(CONFIG, tmp_path / "run", overrides=overrides | {"train.backbone_rate": 0.01})
    end = yolojax.load(tmp_path / "run").weights.params
    backbone, neck = (
        np.abs(end[name] - start[name]).mean()
        for name in ("backbone.stem.conv.kernel", "neck.projections.0.conv.kernel")
    )
    assert 0 < 10 * backbone < neck

    words = "sweep", f"--config={CONFIG}", f"--data={shapes}", f"--config.backbone=run:{source}", "--dry-run"
    assert "train.inherit_neck=false" in refusal(*words, "--vary=neck_width=16,24")
    shutil.rmtree(source)
    yolojax.train(CONFIG, source, overrides={"data.source": shapes, "seed": 2})
    with pytest.raises(yolojax.InputError, match=r"the weights of run:.* have changed"):
        yolojax.train(CONFIG, tmp_path / "run", overrides=overrides | {"train.backbone_rate": 0.01})
    with pytest.raises(yolojax.InputError, match="Did you mean 'backbone'"):
        yolojax.train(CONFIG, tmp_path / "other", overrides=overrides | {"train.frozen": "bakbone"})
