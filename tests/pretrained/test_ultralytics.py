"""The answers are Ultralytics 8.4.190's own, from benchmarks/peer_answers.py."""

import json
import os
import re
from functools import reduce
from pathlib import Path

import jax
import numpy as np
import pytest

import yolojax
from support import checkpoints, seeded
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.detection.slots import make_slots
from yolojax.errors import InputError
from yolojax.models.builders import build_levels, build_model, choose_anchors
from yolojax.models.resolution import resolve_defaults
from yolojax.records import MAIN, MANY, Objects
from yolojax.training.builders import build_loss
from yolojax.training.plan import plan_run

ANSWERS = json.loads(Path(__file__).with_name("ultralytics_answers.json").read_text())


def saved(name, path, edit=lambda layers: None, **more):
    model = checkpoints.module(ANSWERS[name]["outline"])
    model.names = {0: "cat", 1: "dog", 2: "鳥"}
    edit(model._modules["model"]._modules)
    return checkpoints.save({"ema": model, "model": None, "train_args": {"imgsz": 64}, **more}, path)


def built(name, classes, **overrides):
    config = resolve_defaults(load_requested_config(name, overrides))
    levels = build_levels(config, choose_anchors(config, []))
    return config, build_model(config, {}, classes, levels), levels


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_an_import_finds_the_boxes_that_ultralytics_finds(name, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

        def __call__(self): ...

    class AsDillSaves:
        def __reduce__(self):
            return Trap(), ()

    result = yolojax.import_ultralytics(
        saved(name, tmp_path / "last.pt", optimizer=[Trap(), AsDillSaves()]), tmp_path / "run"
    )
    assert result["classes"] == ["cat", "dog", "鳥"]
    assert not (tmp_path / "sprung").exists()
    for nms in ANSWERS[name].keys() & {"greedy", "none"}:
        found = yolojax.load(tmp_path / "run", overrides={"nms": nms})(seeded.image(64, 64), score=0, iou=1)
        for *box, score, label in ANSWERS[name][nms]:
            is_near = np.abs(found.boxes - np.clip(box, 0, 64)).max(1) < 0.01
            assert (is_near & (np.abs(found.scores - score) < 1e-4) & (found.labels == label)).any()

    # Its named config takes all of its weights.
    _, model, _ = built(name[:-1], 3, head=yolojax.load_config(tmp_path / "run").head)
    imported = yolojax.load(tmp_path / "run").model.network
    assert (imported.shapes, imported.activations) == (model.network.shapes, model.network.activations)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_the_loss_is_ultralytics(name):
    config, model, levels = built(name[:-1], seeded.CLASSES, image_size=seeded.SIDE)
    outputs = {head: seeded.head_outputs(head, model.readout.parameterization.width // 4) for head in (MAIN, MANY)}
    boxes, labels = seeded.labelled_boxes()
    objects = Objects(boxes, labels, labels >= 0, labels < 0)
    loss = jax.jit(build_loss(config, {}, model))(outputs, make_slots(config.image_size, levels), objects)
    assert loss / config.train.batch_size == pytest.approx(ANSWERS[name]["loss"], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "published"), [("yolo11", 2_624_064), ("yolo26", 2_572_280)])
def test_the_named_configs_have_their_published_sizes(name, published):
    assert sum(one.size for one in built(name, 80)[1].network.shapes.params.values()) == published


def renamed(index, kind):
    return lambda layers: layers.update({index: checkpoints.made(kind, **vars(layers[index]))})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (renamed("22", "Segment"), "is a model for segmentation"),
        (renamed("22", "Pose26"), "is a model for pose"),
        (renamed("22", "v10Detect"), "before a v10Detect head"),
        (renamed("2", "C3Ghost"), "has a C3Ghost layer"),
        (lambda layers: setattr(layers["11"], "f", [-1, 5]), "joins its layers in a way of its own"),
        (lambda layers: layers["1"]._modules.pop("bn"), "was fused"),
        (lambda layers: layers["1"]._modules.update(act=checkpoints.made("ReLU")), "at our backbone.stages.0.layers.0"),
    ],
)
def test_other_networks_are_refused_by_name(edit, message, tmp_path):
    with pytest.raises(InputError, match=f"last.pt: .*{re.escape(message)}"):
        yolojax.import_ultralytics(saved("yolov8n", tmp_path / "last.pt", edit), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_files_get_one_clear_error(tmp_path):
    (tmp_path / "cut.pt").write_bytes(saved("yolov8n", tmp_path / "last.pt").read_bytes()[:-100])
    checkpoints.save({"model.0.conv.weight": 1}, tmp_path / "state.pt")
    for name, message in {
        "cut.pt": "is not a whole",
        "state.pt": "not a state_dict",
        "no.pt": "cannot be read",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            yolojax.import_ultralytics(tmp_path / name, tmp_path / "run")


@pytest.mark.slow
def test_as_init_it_computes_the_same_under_another_epsilon_and_with_a_second_head(shapes, tmp_path):
    yolojax.import_ultralytics(saved("yolov8n", tmp_path / "last.pt"), tmp_path / "run")
    settings = {"init": tmp_path / "run", "norm_epsilon": 0.1, "loss.one_to_many": 0.5, "train.batch_size": 2}
    plan = plan_run(load_requested_config(tmp_path / "run", settings), open_dataset(str(shapes)))
    imported, images = yolojax.load(tmp_path / "run"), seeded.image(64, 64)[None]
    ours = jax.jit(plan.step_spec.model.compute_outputs)(plan.initialize_weights(), imported.slots, images)
    theirs = jax.jit(imported.model.compute_outputs)(imported.weights, imported.slots, images)
    np.testing.assert_allclose(ours[..., :64], theirs[..., :64], atol=1e-4)


def edit_module(path, edit):
    """Applies `edit` to the module at the dotted `path` among a network's layers."""

    def apply_edit(layers):
        first, *rest = path.split(".")
        edit(reduce(lambda module, name: module._modules[name], rest, layers[first]))

    return apply_edit


def make_tensor(values):
    return checkpoints.Tensor(np.array(values, np.float16))


def make_module(kind):
    return checkpoints.module([kind, {}, {}, {}])


@pytest.mark.parametrize(
    ("name", "path", "attribute", "value"),
    [
        ("yolov8n", "0.conv", "stride", (1, 1)),
        ("yolov8n", "16.conv", "stride", (2, 1)),
        ("yolov8n", "4.m.1.cv2.conv", "stride", (2, 2)),
        ("yolov8n", "4.m.1.cv2.conv", "dilation", (2, 2)),
        ("yolov8n", "3.conv", "groups", 2),
        ("yolov8n", "3.conv", "padding", (0, 0)),
        ("yolov8n", "3.conv", "padding_mode", "reflect"),
        ("yolov8n", "6.cv1.bn", "eps", 1e-5),
        ("yolov8n", "9", "add", True),
        ("yolov8n", "9.m", "kernel_size", 7),
        ("yolov8n", "9.m", "dilation", 2),
        ("yolov8n", "10", "scale_factor", 4.0),
        ("yolov8n", "10", "mode", "bilinear"),
        ("yolov8n", "11", "d", 2),
        ("yolov8n", "22.cv2.1.2", "stride", (2, 2)),
        ("yolo11n", "10.m.0", "add", False),
        ("yolo11n", "10.m.0.attn", "num_heads", 4),
        ("yolo11n", "10.m.0.attn", "scale", 1.0),
        ("yolo26n", "23.one2one_cv3.0.0.0.conv", "groups", 1),
    ],
)
def test_import_with_changed_attribute_is_refused_with_layer_and_value(name, path, attribute, value, tmp_path):
    checkpoint = saved(name, tmp_path / "last.pt", edit_module(path, lambda module: setattr(module, attribute, value)))
    with pytest.raises(InputError, match=rf"model\.{path} \(\w+\) has {attribute}={re.escape(repr(value))}, expected"):
        yolojax.import_ultralytics(checkpoint, tmp_path / "run")


@pytest.mark.parametrize(
    ("path", "edit", "message"),
    [
        ("22", lambda module: setattr(module, "stride", make_tensor([4, 8, 16])), "stride=[4.0, 8.0, 16.0], expected"),
        ("22", lambda module: module._modules.update(gate=make_module("Sigmoid")), "additional module gate"),
        ("22.dfl.conv", lambda module: module._parameters["weight"].values.fill(1), "other bin positions"),
        ("22.cv3.0.2", lambda module: module._parameters.update(weight=make_tensor(np.ones((3, 64, 3, 3)))), "1×1"),
        ("22.cv2.0", lambda module: module._modules.update({"1": make_module("MaxPool2d")}), "has a MaxPool2d layer"),
        ("1.conv", lambda module: module._parameters.update(bias=make_tensor(np.ones(32))), "1.conv has a bias"),
        ("1.conv", lambda module: module._parameters["weight"].values.fill(np.inf), "not finite"),
        ("1", lambda module: module._modules.update(bn=make_module("GroupNorm")), "holds Conv2d, GroupNorm"),
        ("9", lambda module: module._modules.update(m=make_module("AvgPool2d")), "pools with AvgPool2d"),
        ("9.cv1", lambda module: module._modules.update(act=make_module("ReLU")), "has ReLU, expected silu"),
        ("12.m.0", lambda module: setattr(module, "add", True), "at our neck.joints.0.down.bottlenecks.0"),
    ],
)
def test_import_with_changed_module_is_refused_with_its_cause(path, edit, message, tmp_path):
    checkpoint = saved("yolov8n", tmp_path / "last.pt", edit_module(path, edit))
    with pytest.raises(InputError, match=re.escape(message)):
        yolojax.import_ultralytics(checkpoint, tmp_path / "run")
