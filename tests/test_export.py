"""Exported files, run by the programs in the docs, in a process that cannot import yolojax."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import yolojax
from support.commands import call_json, refusal
from yolojax.inference.exporting import _to_onnx
from yolojax.nms.kept import Kept
from yolojax.nms.suppressions import Greedy, Limits, UnrolledGreedy

BLOCKS = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/export.md").read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "block"), [("model.onnx", 0), ("model.onnx", 1), ("model.stablehlo", 2)])
@pytest.mark.parametrize("run", ["trained", pytest.param("fastest", marks=pytest.mark.slow)])
def test_it_gives_predicts_boxes(request, shared, shapes, tmp_path, file, block, run):
    folder = request.getfixturevalue(run)[0] if run == "trained" else request.getfixturevalue(run)
    image = shapes / "JPEGImages/01.png" if run == "trained" else shared / "darknet/photos/dog.jpg"
    (tmp_path / "photo.jpg").write_bytes(image.read_bytes())
    call_json("export", folder, f"--out={tmp_path / file}", "--score=0.05", f"--batch-size={1 + (run == 'trained')}")
    (expected,) = call_json("predict", folder, image, "--score=0.05").values()

    program = "import sys; sys.modules['yolojax'] = None\n" + BLOCKS[block] + BLOCKS[3]
    found = [
        json.loads(line) for line in subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).splitlines()
    ]
    assert [name for name, _, _ in found] == [one["class_name"] for one in expected] and len(found) > 1
    np.testing.assert_allclose([score for _, score, _ in found], [one["score"] for one in expected], atol=1e-3)
    np.testing.assert_allclose([box for _, _, box in found], [one["box"] for one in expected], atol=0.05)
    assert str(Path(__file__).parents[1]).encode() not in (tmp_path / file).read_bytes()


def test_it_replaces_only_an_exported_model(trained, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "is not an exported model" in refusal("export", trained[0], f"--out={tmp_path / 'notes'}")
    for size in (1, 3):
        assert (
            call_json("export", trained[0], f"--out={tmp_path / 'm'}", f"--batch-size={size}")["input"]["shape"][0]
            == size
        )


@pytest.mark.slow
def test_export_without_nms_is_static_and_takes_float16_and_another_size(trained, shapes, tmp_path):
    flags = "--config.nms=none", "--image-size=96,80", "--score=0.05"
    for name, extra_flags in {"full.onnx": (), "half.onnx": ("--float16",)}.items():
        call_json("export", trained[0], f"--out={tmp_path / name}", *flags, *extra_flags)
    full, half = (
        onnx.shape_inference.infer_shapes(onnx.load(tmp_path / name), data_prop=True).graph
        for name in ("full.onnx", "half.onnx")
    )
    assert not {node.op_type for node in half.node} & {"Loop", "Scan", "If", "NonZero", "NonMaxSuppression", "Compress"}
    assert all(size.dim_value for output in half.output for size in output.type.tensor_type.shape.dim)
    full_bytes, half_bytes = (
        sum(onnx.numpy_helper.to_array(array).nbytes for array in graph.initializer if len(array.dims) == 4)
        for graph in (full, half)
    )
    assert half_bytes < 0.55 * full_bytes

    image = cv2.resize(cv2.imread(str(shapes / "JPEGImages/01.png"))[..., ::-1], (96, 80))
    expected = yolojax.load(trained[0], overrides={"nms": "none"}, image_size=(96, 80))(image, score=0.3)
    network = cv2.dnn.readNetFromONNX(str(tmp_path / "half.onnx"))
    network.setInput(image[None])
    in_onnxruntime = onnxruntime.InferenceSession(tmp_path / "half.onnx").run(["scores"], {"images": image[None]})[0]
    assert len(expected.scores) > 0
    for scores in (in_onnxruntime, network.forward("scores")):
        np.testing.assert_allclose(scores[0, : len(expected.scores)], expected.scores, atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 2])
def test_exported_nms_keeps_the_same_boxes_among_long_chains_of_overlaps(batch_size):
    rng = np.random.default_rng(batch_size)
    corners = rng.uniform(0, 200, (batch_size, 500, 2))
    rows = np.float32(np.concatenate([corners, corners + 60, rng.random((batch_size, 500, 5)) ** 8], -1))
    limits = Limits(0.1, 0.45, 300, 0.5)

    def suppress(suppression, rows):
        return tuple(suppression(rows[..., :4], rows[..., 4:], limits))

    expected = jax.jit(partial(suppress, Greedy()))(rows)
    shape, names = jax.ShapeDtypeStruct(rows.shape, rows.dtype), list(Kept._fields)
    content = _to_onnx(partial(suppress, UnrolledGreedy()), shape, {"outputs": names})
    network = cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))
    network.setInput(rows)
    assert expected[-1].sum() > 200 * batch_size
    for actual in (network.forward(names), onnxruntime.InferenceSession(content).run(None, {"images": rows})):
        jax.tree.map(np.testing.assert_array_equal, tuple(actual), expected)
