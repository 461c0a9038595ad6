"""The PyTorch side: a Darknet graph as a module, its training step, and torchvision's NMS."""

from typing import Any

import numpy as np
import torch
import torchvision
from harness import CORES
from torch import nn

from yolojax.timing import Timed, timed

torch.set_num_threads(CORES)
torch.backends.cudnn.benchmark = True

ACTIVATIONS = {"linear": nn.Identity, "leaky": lambda: nn.LeakyReLU(0.1, inplace=True), "silu": nn.SiLU}


class Graph(nn.Module):
    def __init__(self, network: dict[str, Any]) -> None:
        super().__init__()
        self.layers, self.heads, self.blocks = network["layers"], network["heads"], nn.ModuleDict()
        arrays = {name: torch.tensor(array) for name, array in network["arrays"].items()}
        for index, (kind, _, *arguments) in enumerate(self.layers):
            if kind != "convolutional":
                continue
            *shape, groups, normalised, activation = arguments
            conv, own = nn.Conv2d(*shape, groups=groups, bias=not normalised), f"backbone.layers.{index}"
            norm = nn.BatchNorm2d(shape[1]) if normalised else nn.Identity()
            if index in self.heads:
                own = f"heads.{self.heads.index(index)}.output"
                conv.load_state_dict(
                    {"weight": arrays[f"{own}.kernel"].T[..., None, None], "bias": arrays[f"{own}.bias"]}
                )
            else:
                conv.load_state_dict({"weight": arrays[f"{own}.conv.kernel"].permute(3, 2, 0, 1)})
                names = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}
                norm.load_state_dict({key: arrays[f"{own}.norm.{name}"] for key, name in names.items()}, strict=False)
            self.blocks[str(index)] = nn.Sequential(conv, norm, ACTIVATIONS[activation]())

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = {-1: images}
        for index, (kind, sources, *arguments) in enumerate(self.layers):
            first, *others = (maps[source] for source in sources)
            if kind == "convolutional":
                first = self.blocks[str(index)](first)
            elif kind == "maxpool":
                size, stride = arguments
                first = nn.functional.pad(first, (0, 1, 0, 1), value=-1e9) if (size, stride) == (2, 1) else first
                first = nn.functional.max_pool2d(first, size, stride, (size - 1) // 2)
            elif kind == "upsample":
                first = nn.functional.interpolate(first, scale_factor=arguments[0])
            elif others:
                first = first + others[0] if kind == "shortcut" else torch.cat([first, *others], 1)
            maps[index] = first
        return [maps[head] for head in self.heads]


def training_step(network: dict[str, Any], images: np.ndarray, on_gpu: bool) -> Timed:
    device = "cuda" if on_gpu else "cpu"
    model = Graph(network).to(device, memory_format=torch.channels_last).train()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    placed = torch.tensor(images, device=device).permute(0, 3, 1, 2)

    def work() -> tuple[float, np.ndarray]:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            outputs = model(placed / 255)
        loss = sum(one.float().square().sum() for one in outputs) / sum(one.numel() for one in outputs)
        loss.backward()
        optimizer.step()
        return loss.item(), model.blocks["0"][1].bias.grad.cpu().numpy().copy()

    return timed(work)


def dinov2(folder: str, images: np.ndarray, precision: str) -> Timed:
    """The tokens after 6, 9 and 12 blocks."""
    import transformers

    dtype = getattr(torch, precision)
    model = transformers.Dinov2Model.from_pretrained(folder, local_files_only=True).eval().to(dtype)
    pixels = torch.tensor((images - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).to(dtype).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def work() -> np.ndarray:
        states = model(pixels, output_hidden_states=True).hidden_states
        return torch.cat([model.layernorm(states[depth][:, 1:]) for depth in (6, 9, 12)], -1).float().numpy()

    return timed(work)


def suppression(boxes: np.ndarray, scores: np.ndarray, score: float, iou: float, most: int, on_gpu: bool) -> Timed:
    corners, table = (torch.tensor(array, device="cuda" if on_gpu else "cpu") for array in (boxes, scores))

    def work() -> np.ndarray:
        slots = (table.amax(1) > score).nonzero()[:, 0]
        rows, labels = (table[slots] > score).nonzero(as_tuple=True)
        passing = table[slots[rows], labels]
        return passing[torchvision.ops.batched_nms(corners[slots[rows]], passing, labels, iou)[:most]].cpu().numpy()

    return timed(work)
