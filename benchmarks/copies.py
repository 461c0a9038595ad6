"""How well copies are known by their look, and how the time grows: python benchmarks/copies.py DATA [DATA ...]"""

import io
import sys
import time
from collections.abc import Callable

import numpy as np
import PIL.Image
from PIL.ImageEnhance import Brightness
from scipy.ndimage import gaussian_filter

from yolojax.data.dataset import Sample
from yolojax.data.images import probe
from yolojax.data.looks import SIDE, alike, look_of
from yolojax.data.sources import open_dataset
from yolojax.data.splits import named_split

ALTERED = 100
CHANGES = {
    "saved again": lambda image: image,
    "a third of the size": lambda image: image.resize((image.width // 3, image.height // 3)),
    "416 square": lambda image: image.resize((416, 416)),
    "30% darker": lambda image: Brightness(image).enhance(0.7),
    "15% brighter": lambda image: Brightness(image).enhance(1.15),
    "30% brighter": lambda image: Brightness(image).enhance(1.3),
}


def altered_look(sample: Sample, change: Callable[[PIL.Image.Image], PIL.Image.Image]) -> bytes:
    change(PIL.Image.fromarray(sample.read())).save(content := io.BytesIO(), "JPEG", quality=60)
    return look_of(probe(content.getvalue()).thumbnail, sample.annotation.boxes, sample.size)


def measure(source: str) -> None:
    samples = named_split(open_dataset(source), "all").samples
    looks = [sample.look for sample in samples]
    pairs = {(samples[one].path, samples[other].path) for one, other in np.sort(alike(looks, looks)) if one != other}
    print(f"{source}: {len(pairs)} pairs among {len(samples)} images, such as {sorted(pairs)[:2]}")
    chosen = range(0, len(samples), -(-len(samples) // ALTERED))
    for name, change in CHANGES.items():
        matches = alike(looks, [altered_look(samples[place], change) for place in chosen])
        print(f"  {name}: {sum(chosen[own] == other for other, own in matches)} of {len(chosen)} found")


def scale(count: int) -> None:
    """Smooth random pictures, of which every hundredth has a brighter copy."""
    shades = gaussian_filter(np.random.default_rng(0).normal(size=(count, SIDE, SIDE)), (0, 2, 2))
    pictures = (110 + 300 * shades).clip(0, 255)
    pictures = np.concatenate([pictures, (1.2 * pictures[::100]).clip(0, 255)]).astype(np.uint8)
    looks, start = [picture.tobytes() + bytes(4) for picture in pictures], time.perf_counter()
    pairs = {tuple(pair) for pair in np.sort(alike(looks, looks)).tolist() if pair[0] != pair[1]}
    right = sum(one == 100 * (other - count) for one, other in pairs)
    print(
        f"{count:,}: {time.perf_counter() - start:.1f} s, {right} of {count // 100} found, {len(pairs) - right} false"
    )


if __name__ == "__main__":
    for source in sys.argv[1:]:
        measure(source)
    for count in (10_000, 40_000, 160_000):
        scale(count)
