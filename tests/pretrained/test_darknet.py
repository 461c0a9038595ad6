"""Imported networks, against what Darknet itself gave."""

import json
import math
import re
import shutil

import jax
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal
from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import load_requested_config
from yolojax.models.builders import build_levels, build_model, choose_anchors
from yolojax.models.resolution import resolve_defaults
from yolojax.networks.backbones.darknet_graph import reorg
from yolojax.pretrained.darknet import read_darknet


def assert_same_detections(found, expected, side):
    """Darknet does not clip its boxes."""
    inside = [one | {"box": np.clip(one["box"], 0, side)} for one in expected]
    inside = [one for one in inside if (one["box"][2:] > one["box"][:2]).all()]
    assert len(found) == len(inside) > 0
    for one in inside:
        assert any(
            other["class_id"] == one["class_id"]
            and abs(other["score"] - one["score"]) < 0.001
            and np.abs(other["box"] - one["box"]).max() < 0.1
            for other in found
        ), one


def model_of(config, classes):
    return build_model(config, {}, classes, build_levels(config, choose_anchors(config, [])))


@pytest.mark.parametrize("name", ["mini-v1", "mini-v2", "mini-v4"])
def test_every_box_before_nms_is_darknets(shared, tmp_path, name):
    folder, own = shared / "darknet/mini", shutil.copytree(shared / "darknet/mini", tmp_path / "own")
    call_json("import", own / f"{name}.cfg", own / f"{name}.weights", f"--workdir={tmp_path / 'run'}")
    shutil.rmtree(own)
    (found,) = yolojax.predict(tmp_path / "run", folder / "dog-64.png", score=0, iou=1, max_detections=1000).values()
    assert_same_detections(found, json.loads((folder / f"{name}.json").read_text())["dog-64.png"], 64)


@pytest.mark.slow
def test_yolo_fastest_gives_darknets_detections_and_its_ap(shared, fastest):
    folder = shared / "darknet/yolo-fastest"
    found = call_json("predict", fastest, folder)
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert_same_detections(found[str(folder / name)], expected, 320)

    limits = "--config.eval.score=0.005", "--config.eval.iou=0.45", "--config.eval.max_detections=100"
    result = call_json("evaluate", fastest, f"--data={shared / 'coco-tiny'}", *limits)
    assert (result["AP"], result["AP50"]) == pytest.approx((0.152, 0.318), abs=0.01)
    assert result["unmatched"] == {"run": [], "data": []} and "Give --data" in refusal("evaluate", fastest)


@pytest.mark.slow
def test_every_published_cfg_builds(shared):
    for path in sorted(shared.glob("darknet/cfg/*.cfg")):
        network = read_darknet(path)
        model = model_of(resolve_defaults(RequestedConfig.from_settings(network.settings)), network.classes)
        images = jax.ShapeDtypeStruct((1, *network.image), "uint8")
        outputs = jax.eval_shape(model.compute_outputs, model.network.shapes, None, images)
        shared_classes = 20 * 49 * (outputs.shape[1] // 49 - 1) if "yolov1" in path.name else 0
        assert outputs.size - shared_classes == sum(math.prod(network.nodes[head].shape) for head in network.heads)


@pytest.mark.parametrize(
    ("config", "cfg"), [("yolov2", "yolov2-voc"), ("yolov3", "yolov3"), ("yolov3_tiny", "yolov3-tiny")]
)
def test_our_own_networks_have_the_parameters_of_their_cfgs(shared, config, cfg):
    network = read_darknet(shared / f"darknet/cfg/{cfg}.cfg")
    convolutions = [node.arguments for node in network.nodes if node.section.kind == "convolutional"]
    expected = sum(inputs * out * size**2 + out * (1 + norm) for inputs, out, size, _, _, _, norm, _ in convolutions)
    assert model_of(resolve_defaults(load_requested_config(config)), network.classes).parameters == expected


def test_darknet53s_trunk_ends_after_its_last_residual_sum(shared):
    assert "(8, 36), (16, 61), (32, 74))" in read_darknet(shared / "darknet/cfg/yolov3.cfg", 74).settings["backbone"]


def test_reorg_on_its_test_vector():
    planes = np.arange(16).reshape(1, 4, 2, 2).transpose(0, 2, 3, 1)
    assert reorg(planes).ravel().tolist() == [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]


def test_a_local_and_a_hidden_connected_layer_against_plain_loops(tmp_path):
    layers = "[local]\nsize=3\npad=1\nfilters=2\nactivation=linear\n[connected]\noutput=4\nactivation=relu\n"
    end = "[connected]\noutput=6\nactivation=linear\n[detection]\nclasses=1\nside=1\nsqrt=1"
    (tmp_path / "n.cfg").write_text("[net]\nwidth=4\nheight=4\nchannels=3\n" + layers + end)
    rng = np.random.default_rng(0)
    stored = [rng.normal(size=shape).astype("<f4") for shape in [(2, 4, 4), (4, 4, 2, 3, 3, 3), 4, (4, 32), 6, (6, 4)]]
    (tmp_path / "n.weights").write_bytes(np.array([0, 1, 0, 0], "<i4").tobytes() + b"".join(map(bytes, stored)))
    yolojax.import_darknet(tmp_path / "n.cfg", tmp_path / "n.weights", tmp_path / "run")

    image = rng.integers(0, 256, (4, 4, 3), np.uint8)
    padded, local = np.pad(image.transpose(2, 0, 1) / 255, ((0, 0), (1, 1), (1, 1))), stored[0].copy()
    for own, row, column in np.ndindex(2, 4, 4):
        local[own, row, column] += (stored[1][row, column, own] * padded[:, row : row + 3, column : column + 3]).sum()
    expected = stored[5] @ np.maximum(stored[3] @ local.ravel() + stored[2], 0) + stored[4]
    detector = yolojax.load(tmp_path / "run")
    outputs = detector.model.compute_outputs(detector.weights, detector.slots, image[None])
    np.testing.assert_allclose(outputs[0, 0], expected[[2, 3, 4, 5, 1, 0]], rtol=1e-3)


@pytest.mark.parametrize(("old", "new", "message"), [
    ("[upsample]", "[sam]", "n.cfg:110: [sam] is not a layer"),
    ("scale_x_y=1.2", "new_coords=1", "new_coords=1, which is not supported"),
    ("activation=mish", "activation=mish\ndilation=2", "dilation=2, which is not supported"),
    ("activation=mish", "activation=selu", "activation=selu"),
    ("layers=8", "layers=80", "not an earlier layer"),
    ("classes=2", "classes=3", "needs 16 outputs"),
    ("filters=8", "filters=eight", "filters=eight"),
])  # fmt: skip
def test_what_is_not_supported_is_refused_by_name(shared, tmp_path, old, new, message):
    text = (shared / "darknet/mini/mini-v4.cfg").read_text()
    (tmp_path / "n.cfg").write_text(text.replace(old, new))
    said = refusal(
        "import", tmp_path / "n.cfg", shared / "darknet/mini/mini-v4.weights", f"--workdir={tmp_path / 'run'}"
    )
    assert (
        message.replace("110", str(text[: text.index(old)].count("\n") + 1)) in said and not (tmp_path / "run").exists()
    )


def test_a_fuzzed_cfg_is_read_or_refused(shared, tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(600):
        pieces = re.split(r"([\w.-]+)", (shared / f"darknet/mini/mini-v{rng.choice([1, 2, 4])}.cfg").read_text())
        pieces[rng.integers(len(pieces))] = rng.choice(
            ["", "0", "-1", "3", "1e99", "nan", "1,2", "\n", "[yolo]", "0.5"]
        )
        (tmp_path / "n.cfg").write_text("".join(pieces))
        try:
            outcomes.add(bool(read_darknet(tmp_path / "n.cfg").heads))
        except yolojax.InputError as error:
            outcomes.add(str(error).startswith(str(tmp_path / "n.cfg")) and "refused")
    assert outcomes == {True, "refused"}


@pytest.mark.slow
def test_weights_of_another_length_are_refused_unless_they_are_a_trunk(shared, shapes, tmp_path):
    cfg, whole = shared / "darknet/mini/mini-v2.cfg", (shared / "darknet/mini/mini-v2.weights").read_bytes()
    five_layers = whole[: 16 + 4 * (3 * 32 + 8 * 27 + 2 * 8 * 72)]
    run = f"--workdir={tmp_path / 'trunk'}"
    for content, message in [
        (whole[:-4], "too short"),
        (whole + bytes(4), "too long"),
        (five_layers, "--layers=5"),
        (b"", "too short"),
    ]:
        (tmp_path / "n.weights").write_bytes(content)
        assert message in refusal("import", cfg, tmp_path / "n.weights", run)

    (tmp_path / "n.conv.6").write_bytes(five_layers)
    assert call_json("import", cfg, tmp_path / "n.conv.6", run) == call_json("import", cfg, tmp_path / "n.conv.6", run)
    assert "holds a different run" in refusal("import", cfg, shared / "darknet/mini/mini-v2.weights", run)
    assert "is a trunk" in refusal("predict", tmp_path / "trunk", shared / "darknet/mini/dog-64.png")

    flags = (
        f"--config.backbone=run:{tmp_path / 'trunk'}",
        "--config.train.frozen=backbone",
        f"--workdir={tmp_path / 'run'}",
    )
    assert call_json("train", f"--config={CONFIG}", f"--data={shapes}", *flags)["AP50"] > 0.5
    shutil.rmtree(tmp_path / "trunk")
    weights = yolojax.load(tmp_path / "run").weights
    stored = np.frombuffer(whole, "<f4", offset=16)
    assert np.array_equal(weights.batch_stats["backbone.layers.0.norm.mean"], stored[16:24])
    assert np.array_equal(weights.params["backbone.layers.0.conv.kernel"][0, :, 0, 0], stored[32:35])
