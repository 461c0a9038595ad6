"""dinov2_features.json is transformers 5.27's answer in float64, from benchmarks/peer_answers.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import yolojax
from support.commands import CONFIG, call_json, refusal, rows_without_timings
from support.hub import downloaded
from yolojax.models import feature_cache
from yolojax.pretrained.dino import read_dino
from yolojax.pretrained.hub import fetch
from yolojax.training.callbacks import Callback

NAME = "facebook/dinov2-small"


ENCODE = """
import json, sys, numpy as np
from flax import nnx
from support import seeded
from yolojax.models.registry import BACKBONE
from yolojax.networks.pure import PureNetwork
from yolojax.pretrained.dino import read_dino
from yolojax.runtime.compilation import JittedFunction

backbone, arrays = read_dino(sys.argv[1])
network = PureNetwork(lambda: BACKBONE.get_constructor({"backbone": backbone}, {})(dtype="float32", rngs=nnx.Rngs(0)))
weights = network.shapes.replaced({key.removeprefix("backbone."): array for key, array in arrays.items()})
encode = JittedFunction(lambda *inputs: network.apply(*inputs, training=False, method="encode", cell=14)[0][14])
print(json.dumps(np.ravel(encode(weights, np.float32(seeded.image(70, 98) / 255)[None])).tolist()))
"""


@pytest.mark.slow
def test_float32_features_match_transformers(user_environment):
    """The bound depends on the order of the sums, so the program is compiled as a user's is."""
    command = [sys.executable, "-c", ENCODE, downloaded(NAME)]
    tokens = json.loads(subprocess.check_output(command, env=user_environment, cwd=Path(__file__).parents[1]))
    expected = json.loads(Path(__file__).with_name("dinov2_features.json").read_text())
    np.testing.assert_allclose(np.ravel(tokens)[::331], expected, atol=1e-4, rtol=0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The first two blocks of the real one, and a cache of its own."""
    tensors = safetensors.numpy.load_file(fetch(downloaded(NAME), "model.safetensors"))
    described = json.loads(fetch(NAME, "config.json").read_text()) | {"num_hidden_layers": 2}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "dinov2").mkdir()
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(described))
    return folder


class Crash(Callback):
    def on_row(self, row, state):
        if row["step"] > 50:
            raise KeyboardInterrupt


class StepAsTime(Callback):
    def on_row(self, row, state):
        row["seconds_per_step"] = row["step"]


@pytest.mark.slow
def test_a_frozen_backbone_runs_once_and_the_cache_never_shows_in_a_result(folder, shapes, tmp_path, monkeypatch):
    computed, encode = [], feature_cache._encode
    monkeypatch.setattr(feature_cache, "_encode", lambda *given, **more: computed.append(1) or encode(*given, **more))
    settings = {"backbone": f"hf:{folder}", "neck": "adapter", "train.frozen": "backbone", "train.cached_views": 60}

    def train(name, callbacks=(), **more):
        computed.clear()
        overrides = settings | {"train.precision": "bfloat16", "data.workers": 0, **more}
        return yolojax.train(CONFIG, tmp_path / name, data=shapes, overrides=overrides, callbacks=callbacks)

    result = train("cold")
    assert result["AP50"] > 0.8 and len(computed) == 2 * 35 + 13 + 1  # Two passes, the scored images, and the probe.
    other = train("seed", [StepAsTime()], **{"seed": 1, "train.eval_every": 0, "train.view_pool": 1})
    assert other["weights_sha256"] != result["weights_sha256"] and len(computed) == 1
    # Step 18 sees the last new view, so the times that count are those of the rows after step 21.
    assert other["diagnostics"]["step_ms"] == 1000 * np.median([*range(28, 120, 7), 120])

    with pytest.raises(KeyboardInterrupt):
        train("resumed", [Crash()])
    entries = sorted((tmp_path / "cache/yolojax/arrays").iterdir())
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    entries[1].write_bytes(b"\1" * entries[1].stat().st_size)
    for entry in entries[2:40]:
        entry.unlink()
    shutil.rmtree(folder)
    assert train("resumed")["weights_sha256"] == result["weights_sha256"] and len(computed) == 41
    assert rows_without_timings(tmp_path / "resumed") == rows_without_timings(tmp_path / "cold")
    assert yolojax.evaluate(tmp_path / "cold")["AP"] == result["AP"]

    image = yolojax.data.images.read_image(shapes / "JPEGImages/41.png")[:64, :64]
    expected = yolojax.load(tmp_path / "cold", precision="float32")(image, score=0.05)
    yolojax.export(tmp_path / "cold", tmp_path / "model.onnx", score=0.05)
    _, scores, _, valid = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": image[None]})
    assert valid.any()
    np.testing.assert_allclose(scores[valid], expected.scores, atol=1e-3)


@pytest.mark.slow
def test_it_can_be_trained_at_a_size_that_is_no_multiple_of_32(folder, shapes, tmp_path):
    flags = f"--config.backbone=hf:{folder}", "--config.image_size=80,48", "--config.train.steps=3"
    flags += ("--config.train.optimizer=adamw",)
    call_json("train", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={tmp_path / 'run'}", *flags)
    before, after = read_dino(str(folder))[1], yolojax.load(tmp_path / "run").weights.params
    assert all(np.abs(after[name] - array).max() > 0 for name, array in before.items())


def test_another_model_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    assert "has model_type='vit'" in refusal(
        "train", f"--workdir={tmp_path / 'run'}", f"--config.backbone=hf:{tmp_path}"
    )
