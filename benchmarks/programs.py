"""Compiled programs beside the peers': a training step, image to boxes, and NMS. Both sides must agree first."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from harness import Bench, report

import yolojax
from yolojax.data.images import read_image
from yolojax.networks.backbones import DINOv2
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.nms import nms
from yolojax.pretrained.darknet import read_darknet
from yolojax.pretrained.darknet_weights import read_weights
from yolojax.pretrained.dino import read_dino
from yolojax.pretrained.hub import fetch
from yolojax.records import MAIN
from yolojax.runtime.compilation import JittedFunction
from yolojax.timing import timed

SCORE, IOU, MOST = 0.25, 0.45, 300
RANDOM_DETECTIONS = 30
DINOV2 = "facebook/dinov2-small"


def quick_cfg() -> str:
    """The network of the config `quick`, in the one form that both sides can read."""

    def conv(filters: int, size: int = 3, stride: int = 1) -> str:
        shape = f"filters={filters}\nsize={size}\nstride={stride}\npad={int(size == 3)}"
        return f"[convolutional]\nbatch_normalize=1\n{shape}\nactivation=swish"

    layers = ["[net]\nwidth=288\nheight=288", conv(16, 4, 4)]
    for width in (32, 64, 128):
        layers += [conv(width, stride=2), conv(width), "[shortcut]\nfrom=-2"]
    layers.append(conv(48, 1))
    for lateral in (6, 3):
        layers += ["[upsample]", f"[route]\nlayers={lateral}", conv(48, 1), "[shortcut]\nfrom=-3", conv(48)]
    return "\n".join(
        [*layers, conv(48), "[convolutional]\nfilters=7\nactivation=linear\n[yolo]\nclasses=2\nanchors=40,40"]
    )


def imported(bench: Bench, name: str, cfg: str, weights: Path | None = None) -> dict[str, Any]:
    """Imports a network, with seeded weights if it has none, and describes it for the peers."""

    cfg_file, run = bench.scratch / f"{name}.cfg", bench.scratch / name
    cfg_file.write_text(cfg)
    network, rng, values = read_darknet(cfg_file), np.random.default_rng(0), [np.zeros(4)]
    if weights is None:
        for node in network.nodes:
            if node.section.kind == "convolutional":
                inputs, filters, size, _, _, groups, normalised, _ = node.arguments
                fan_in = inputs // groups * size**2
                values += [np.repeat([0, 1, 0, 1], filters) if normalised else np.full(filters, -2)]
                values += [rng.standard_normal(filters * fan_in, np.float32) * math.sqrt(1.2 / fan_in)]
        np.concatenate(values, dtype="<f4").tofile(weights := bench.scratch / f"{name}.weights")
    yolojax.import_darknet(cfg_file, weights, run)
    described = {
        "layers": [node.layer for node in network.nodes],
        "heads": network.heads,
        "arrays": read_weights(weights, network),
        "anchors": network.settings["anchors"],
        "size": network.settings["image_size"],
    }
    return {"run": run, "network": described, "files": (str(cfg_file), str(weights))}


def published(bench: Bench, name: str, side: int) -> dict[str, Any]:
    cfg = (bench.data / f"darknet/cfg/{name}.cfg").read_text()
    return imported(bench, f"{name}-{side}", cfg.replace("[net]", f"[net]\nwidth={side}\nheight={side}"))


def training_step(bench: Bench) -> None:
    """Forward, the mean square of the outputs, backward, and SGD with momentum."""
    large, batch_size = ("yolov3", 32) if bench.on_gpu else ("yolov3-tiny", 4)
    _compare_steps(bench, "quick", imported(bench, "quick", quick_cfg()), 8)
    _compare_steps(bench, large, published(bench, large, 416), batch_size)


def _compare_steps(bench: Bench, name: str, model: dict[str, Any], batch_size: int) -> None:
    detector = yolojax.load(model["run"], precision="bfloat16" if bench.on_gpu else "float32")
    images = np.random.default_rng(0).integers(0, 256, (batch_size, *detector.canvas.size, 3), np.uint8)
    optimizer = optax.sgd(1e-3, 0.9)

    def step(weights: Weights, moments: Any, images: jax.Array) -> Any:
        def loss(parameters: Any) -> Any:
            outputs, statistics = detector.model.network.apply(weights.replaced(parameters), images, training=True)
            return (outputs[MAIN] ** 2).mean(), statistics

        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(weights.params)
        updates, moments = optimizer.update(gradients, moments)
        weights = Weights(optax.apply_updates(weights.params, updates), statistics)
        return (weights, moments), (value, gradients["backbone.layers.0.norm.bias"])

    program, placed = JittedFunction(step, donate_argnums=(0, 1)), jax.device_put(images)
    state = detector.weights, optimizer.init(detector.weights.params)

    def work() -> Any:
        nonlocal state
        state, answer = jax.block_until_ready(program(*state, placed))
        return answer

    ours = timed(work)
    theirs = bench.peer("peer_torch.training_step", network=model["network"], images=images, on_gpu=bench.on_gpu)
    (loss, gradient), (their_loss, their_gradient) = jax.device_get(ours.answer), theirs.answer
    np.testing.assert_allclose(loss, their_loss, rtol=0.02 if bench.on_gpu else 1e-3)
    assert bench.on_gpu or np.linalg.norm(gradient - their_gradient) < 0.05 * np.linalg.norm(gradient)
    report(f"{name}, batch {batch_size}", ours, {"PyTorch": theirs})


def inference(bench: Bench) -> None:
    """From a decoded photo to boxes in its pixels. The times are for each image."""

    photo, stem = (
        read_image(bench.data / "darknet/photos/dog.jpg"),
        bench.data / "darknet/yolo-fastest/yolo-fastest-1.1",
    )
    if bench.on_gpu:
        return _inference_on_a_gpu(published(bench, "yolov3", 608), photo)
    fastest = imported(bench, "fastest", Path(f"{stem}.cfg").read_text(), Path(f"{stem}.weights"))
    for name, model in {"Yolo-Fastest": fastest, "yolov3-tiny": published(bench, "yolov3-tiny", 416)}.items():
        detector = yolojax.load(model["run"])
        score = SCORE if model is fastest else _passing_score(detector, photo)
        for count in (1, 16):
            batched = replace(detector, config=detector.config.override({"eval.batch_size": count}))
            ours = timed(
                lambda one=batched, n=count, score=score: list(one.detect_stream([photo] * n, n, score, IOU, MOST))
            )
            given = {"photos": [photo] * count, "score": score, "iou": IOU}
            peers = {
                "onnxruntime": bench.peer("peer_runtimes.onnx_runtime", network=model["network"], **given),
                "OpenCV": bench.peer("peer_runtimes.opencv", files=model["files"], size=detector.canvas.size, **given),
            }
            for boxes, scores in (one.answer[-1] for one in peers.values()):
                np.testing.assert_allclose(scores, ours.answer[-1][1].scores, atol=1e-3)
                np.testing.assert_allclose(np.sort(boxes, 0), np.sort(ours.answer[-1][1].boxes, 0), atol=0.5)
            report(f"{name}, batch {count}", ours, peers, images=count)
    return None


def _passing_score(detector: Any, photo: np.ndarray) -> float:
    """One that a few boxes of a network with seeded weights pass."""
    return float(detector(photo, score=0, iou=1).scores[RANDOM_DETECTIONS - 1 : RANDOM_DETECTIONS + 1].mean())


def _inference_on_a_gpu(model: dict[str, Any], photo: np.ndarray) -> None:
    """In bfloat16, from bytes of the network's size on the host to detections on the host."""

    detector = yolojax.load(model["run"], precision="bfloat16")
    score = _passing_score(detector, photo)
    for count in (1, 64):
        images = np.stack([detector.canvas.place(photo)] * count)
        ours = timed(lambda images=images: jax.device_get(detector.detect_batch(images, score, IOU, MOST)))
        report(f"YOLOv3 at 608, batch {count}", ours, {}, images=count)


def dinov2(bench: Bench) -> None:
    """The forward pass of one image of 24 × 24 patches, with the weights already in each precision."""
    arrays, images = read_dino(DINOV2)[1], np.random.default_rng(0).random((1, 336, 336, 3), np.float32)
    for precision in ("float32", "bfloat16"):
        network = PureNetwork(lambda dtype=precision: DINOv2(dtype=dtype, rngs=nnx.Rngs(0)))
        held = {name.removeprefix("backbone."): one for name, one in arrays.items()}
        held |= {name: one.astype(precision) for name, one in held.items() if name.endswith("kernel") and one.ndim == 2}
        program = JittedFunction(partial(network.apply, training=False, method="encode", cell=14))
        placed = jax.device_put((network.shapes.replaced(held), images))
        ours = timed(lambda program=program, placed=placed: jax.block_until_ready(program(*placed))[0][14])
        theirs = bench.peer(
            "peer_torch.dinov2", folder=str(fetch(DINOV2, "config.json").parent), images=images, precision=precision
        )
        gap = np.abs(np.float32(ours.answer).ravel() - theirs.answer.ravel())
        print(f"  {precision}: features differ by {gap.mean():.2g} on average, and by {gap.max():.2g} at most")
        report(precision, ours, {"PyTorch": theirs})


def suppression(bench: Bench) -> None:
    """8,400 slots and 80 classes: 30 objects that 20 slots each have found, on a background of faint scores."""

    rng = np.random.default_rng(0)
    centres, sides, logits = (
        rng.uniform(0, 640, (8400, 2)),
        rng.uniform(16, 200, (8400, 2)),
        rng.normal(-10, 1.5, (8400, 80)),
    )
    for slots in rng.permutation(8400)[:600].reshape(30, 20):
        centres[slots], sides[slots] = (
            centres[slots[0]] + rng.normal(0, 3, (20, 2)),
            sides[slots[0]] * rng.normal(1, 0.05, (20, 2)),
        )
        logits[slots, rng.integers(80)] = rng.normal(0, 1.5, 20)
    boxes, scores = (
        np.float32(np.hstack([centres - sides / 2, centres + sides / 2])),
        np.float32(1 / (1 + np.exp(-logits))),
    )
    program, placed = JittedFunction(nms), jax.device_put((boxes, scores))
    for score in (0.25, 0.001):
        ours = timed(lambda score=score: jax.block_until_ready(program(*placed, score, IOU)))
        given = {"boxes": boxes, "scores": scores, "score": score, "iou": IOU, "most": MOST, "on_gpu": bench.on_gpu}
        theirs = bench.peer("peer_torch.suppression", **given)
        np.testing.assert_array_equal(ours.answer.scores[ours.answer.valid], theirs.answer)
        report(f"above {score}, {(scores > score).sum():,} candidates", ours, {"torchvision": theirs})
