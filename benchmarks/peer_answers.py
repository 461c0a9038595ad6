"""Writes the peers' answers that the tests compare with. Run it from the checkout, in the peers' Python:

YOLO_OFFLINE=true peers/bin/python benchmarks/peer_answers.py DINOV2_SMALL_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
import transformers
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel

sys.path.append("tests")
from support import seeded

ANSWERS = Path("tests/pretrained")
ATTRIBUTES = (
    *("f", "add", "n", "d", "eps", "mode", "size", "scale_factor", "num_heads", "head_dim", "key_dim", "scale"),
    *("kernel_size", "stride", "padding", "padding_mode", "dilation", "groups"),
)


def outline(module: torch.nn.Module, name: str = "") -> list[Any]:
    """Its class, a few attributes, its tensors' shapes, and its children. The tensors become the seeded ones."""
    tensors = {key: one for key, one in (module._parameters | module._buffers).items() if one is not None and one.ndim}
    for key, one in tensors.items():
        one.data = one.data if "dfl" in name else torch.tensor(seeded.tensor(f"{name}.{key}", one.shape)).float()
    attributes = {key: vars(module)[key] for key in ATTRIBUTES if key in vars(module)}
    attributes = {
        key: {"tensor": value.tolist()} if torch.is_tensor(value) else value for key, value in attributes.items()
    }
    children = {key: outline(child, f"{name}.{key}") for key, child in module._modules.items()}
    return [type(module).__name__, attributes, {key: list(one.shape) for key, one in tensors.items()}, children]


@torch.no_grad()
def of_yolo(name: str) -> dict[str, Any]:
    model = DetectionModel(f"{name}.yaml", nc=seeded.CLASSES, verbose=False).eval()
    answers = {"outline": outline(model)}
    for nms in ["greedy", "none"][: 1 + name.startswith("yolo26")]:
        model.end2end = nms == "none"
        rows = model(torch.tensor(seeded.image(64, 64)).permute(2, 0, 1)[None] / 255)[0][0]
        if nms == "greedy":  # Centre, size and each class's score, for every slot.
            scores, labels = rows[4:].max(0)
            rows = torch.cat([rows[:2] - rows[2:4] / 2, rows[:2] + rows[2:4] / 2, scores[None], labels[None]]).T
        rows = rows[(rows[:, 2:4].clip(0, 64) > rows[:, :2].clip(0, 64)).all(1)]
        answers[nms] = rows[:12].double().numpy().round(5).tolist()
    return answers | {"loss": loss_of(model)}


def loss_of(model: DetectionModel) -> float:
    """At the first epoch, and before Ultralytics multiplies it by the batch size."""
    model.args, (boxes, labels) = get_cfg(), seeded.labelled_boxes()
    maps = [torch.zeros(2, 1, seeded.SIDE // stride, seeded.SIDE // stride) for stride in (8, 16, 32)]

    def head(name: str) -> dict[str, Any]:
        outputs = torch.tensor(seeded.head_outputs(name, model.model[-1].reg_max)).permute(0, 2, 1)
        return {"boxes": outputs[:, : -seeded.CLASSES], "scores": outputs[:, -seeded.CLASSES :], "feats": maps}

    shares = (
        np.concatenate([boxes[..., :2] + boxes[..., 2:], 2 * (boxes[..., 2:] - boxes[..., :2])], -1) / 2 / seeded.SIDE
    )
    batch = {"batch_idx": np.repeat([0, 1], 12), "cls": labels.reshape(-1, 1), "bboxes": shares.reshape(-1, 4)}
    is_dual = hasattr(model.model[-1], "one2one_cv2")
    outputs = {"one2one": head("main"), "one2many": head("one_to_many")} if is_dual else head("main")
    return (
        model.init_criterion()(outputs, {key: torch.tensor(one).float() for key, one in batch.items()})[0].sum().item()
        / 2
    )


@torch.no_grad()
def of_dinov2(folder: str) -> list[float]:
    """Every 331st value of the tokens after 6, 9 and 12 blocks, for 5 × 7 patches. Float64 makes it the true answer."""
    model = transformers.Dinov2Model.from_pretrained(folder, local_files_only=True).eval().double()
    pixels = (seeded.image(70, 98) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    states = model(torch.tensor(pixels).permute(2, 0, 1)[None], output_hidden_states=True).hidden_states
    tokens = torch.cat([model.layernorm(states[depth][:, 1:]) for depth in (6, 9, 12)], -1)
    return tokens.ravel()[::331].numpy().round(6).tolist()


@torch.no_grad()
def compute_random_vit_answer(model_type: str, **options: Any) -> dict[str, Any]:
    """Returns a small model's config.json, the shapes in its weights' file, and some tokens with seeded weights."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "num_register_tokens": 3}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **options)
    with tempfile.TemporaryDirectory() as directory:
        transformers.AutoModel.from_config(config).save_pretrained(directory)
        path = Path(directory, "model.safetensors")
        shapes = {name: array.shape for name, array in safetensors.numpy.load_file(path).items()}
        tensors = {name: np.float32(seeded.tensor(name, shape)) for name, shape in shapes.items()}
        safetensors.numpy.save_file(tensors, path, {"format": "pt"})
        model = transformers.AutoModel.from_pretrained(directory).eval().double()
        description = json.loads(Path(directory, "config.json").read_text())
    image = seeded.image(3 * config.patch_size, 7 * config.patch_size)
    pixels = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    tokens = model(torch.tensor(pixels).permute(2, 0, 1)[None]).last_hidden_state[0, 1 + config.num_register_tokens :]
    return {"config": description, "shapes": shapes, "tokens": tokens.ravel()[::7].numpy().round(6).tolist()}


def write_random_vit_answers() -> None:
    answers = {
        "registers": compute_random_vit_answer("dinov2_with_registers", image_size=70, patch_size=14),
        "dinov3": compute_random_vit_answer("dinov3_vit", intermediate_size=48),
        "gated": compute_random_vit_answer("dinov3_vit", intermediate_size=48, use_gated_mlp=True, hidden_act="silu"),
    }
    (ANSWERS / "random_vit_answers.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    (ANSWERS / "dinov2_features.json").write_text(json.dumps(of_dinov2(sys.argv[1])) + "\n")
    write_random_vit_answers()
    yolos = {name: of_yolo(name) for name in ("yolov8n", "yolo11n", "yolo26n")}
    (ANSWERS / "ultralytics_answers.json").write_text(json.dumps(yolos, separators=(",", ":")) + "\n")
