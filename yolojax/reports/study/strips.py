"""The same images under their labels and under each arm's boxes."""

import io
from typing import NamedTuple

import numpy as np
import PIL.Image

from yolojax.drawing import draw
from yolojax.errors import InputError
from yolojax.store import schemas
from yolojax.store.schemas import ExampleImage
from yolojax.study.results import EXAMPLE_IMAGES_FILE, Study, list_blocks

TEXT_SIZE = 20  # A page shows a panel at about half its size.
CHOSEN = (
    "Where the arms differ most",
    "The images on which the arms' numbers of mistakes lie furthest apart. Each arm shows its most typical seed there,"
    " at the threshold with that run's best F1.",
)
FIXED = "Detections on the same images", "Each arm's first seed, at a threshold of 0.25."


class Strip(NamedTuple):
    title: str
    panels: list[tuple[str, str]]  # Each caption, with the name of its figure.


def read_pictures(study: Study) -> tuple[list[ExampleImage], tuple[str, str]]:
    """With a heading and a note. Until a sweep has ended and chosen some, they are the runs' own examples."""
    is_chosen = (study.path / EXAMPLE_IMAGES_FILE).exists()
    pictures = (
        schemas.read_validated(study.path / EXAMPLE_IMAGES_FILE, list[ExampleImage]) if is_chosen else _of_runs(study)
    )
    return [one for one in pictures if (study.path / one["file"]).exists()], CHOSEN if is_chosen else FIXED


def open_picture(study: Study, picture: ExampleImage) -> PIL.Image.Image:
    path = study.path / picture["file"]
    try:
        return PIL.Image.open(io.BytesIO(path.read_bytes()), formats=["JPEG"]).convert("RGB")
    except OSError:
        raise InputError(f"{path}: is damaged. Delete it, and the report will leave it out.") from None


def draw_strips(study: Study, pictures: list[ExampleImage]) -> tuple[list[Strip], dict[str, bytes]]:
    """With their figures, by name."""
    strips, figures = [], {}
    for number, picture in enumerate(pictures, start=1):
        image, panels = np.asarray(open_picture(study, picture)), []
        for index, (caption, boxes) in enumerate([("ground truth", picture["truth"]), *picture["found"].items()]):
            drawn = draw(image, boxes, scores=index > 0, text_size=TEXT_SIZE)
            PIL.Image.fromarray(drawn).save(content := io.BytesIO(), "JPEG", quality=85)
            figures[name := f"figures/image-{number}-{index}.jpg"] = content.getvalue()
            panels.append((caption, name))
        strips.append(Strip(f"{picture['data']}: {picture['name']}", panels))
    return strips, figures


def _of_runs(study: Study) -> list[ExampleImage]:
    pictures: dict[tuple[str, int], ExampleImage] = {}
    for arm, part in list_blocks(study.arms):
        run = next((run for run in part.runs if run.summary and run.directory.examples.exists()), None)
        if not (run and run.summary and part.record["fold"] in (None, 1)):
            continue
        for index, example in enumerate(run.summary["examples"]):
            data, file = part.record["data"], str((run.directory.examples / f"{index}.jpg").relative_to(study.path))
            new = ExampleImage(data=data, name=example["name"], file=file, truth=example["truth"], found={})
            pictures.setdefault((data, index), new)["found"][arm.name] = example["found"]
    return list(pictures.values())
