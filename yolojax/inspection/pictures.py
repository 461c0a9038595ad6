"""The pictures of `inspect --out`."""

import io
import warnings
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import jax
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, ScalarFormatter

from yolojax import filesystem
from yolojax.boxes import size
from yolojax.detection.anchors import Sizes
from yolojax.drawing import colour_of
from yolojax.inspection.collisions import first_assignment, plain_batches
from yolojax.plotting import STYLE
from yolojax.records import Image, Objects
from yolojax.training.plan import Plan

MOST_CLASSES = 40
BATCH_ROWS, BATCH_COLUMNS = 3, 4
ASSIGNED_IMAGES = 3


def write_pictures(out: filesystem.PathLike, survey: Mapping[str, Any], sizes: Sizes, plan: Plan | None) -> list[str]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {"classes": _classes(survey)}
        if survey["anchors"]:
            figures["boxes"] = _boxes(survey, sizes[(sizes > 0).all(1)])
        if plan:
            figures |= {"collisions": _collisions(survey), "batches": _batches(plan), "assignment": _assignment(plan)}
        paths = [filesystem.resolve_path(out) / f"{name}.png" for name in figures]
        for path, figure in zip(paths, figures.values(), strict=True):
            figure.savefig(content := io.BytesIO(), format="png", dpi=110)
            filesystem.write_bytes(path, content.getvalue())
    return list(map(str, paths))


def _classes(survey: Mapping[str, Any]) -> Figure:
    counts = {name: split["per_class"] for name, split in survey["splits"].items()}
    shown = sorted(survey["classes"], key=lambda name: -sum(one[name] for one in counts.values()))[:MOST_CLASSES]
    figure = Figure((8, 1.5 + 0.12 * len(shown) * (len(counts) + 0.7)), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / max(1, len(counts))
    bars = [
        axes.barh(np.arange(len(shown)) + index * thickness, [one[name] for name in shown], thickness, align="edge")
        for index, one in enumerate(counts.values())
    ]
    axes.set_yticks(np.arange(len(shown)) + 0.4, shown)
    axes.set(xlabel="boxes", title=f"The {len(shown)} commonest of {len(survey['classes'])} classes")
    axes.invert_yaxis()
    axes.legend(bars, list(counts))
    return figure


def _boxes(survey: Mapping[str, Any], sizes: Sizes) -> Figure:
    figure = Figure((12, 3.8), layout="constrained")
    spread, shapes, fits = figure.subplots(1, 3)
    edges = np.geomspace(sizes.min() * 0.9, sizes.max() * 1.1, 50)
    spread.hist2d(*sizes.T, bins=(edges, edges), norm=LogNorm(vmin=0.5), cmap="Blues")
    best = survey["anchors"][-1]
    spread.plot(*np.transpose(best["sizes"]), "x", color="crimson", label=f"{best['k']} fitted anchors")
    spread.set(xscale="log", yscale="log", xlabel="width", ylabel="height", title="Sizes in the network's pixels")
    spread.legend()
    aspects = sizes[:, 0] / sizes[:, 1]
    shapes.hist(aspects, np.geomspace(aspects.min() * 0.9, aspects.max() * 1.1, 40))
    shapes.set(xscale="log", xlabel="width / height", ylabel="boxes", title="Shapes")
    for axis in (spread.xaxis, spread.yaxis, shapes.xaxis):
        axis.set_major_locator(LogLocator(2))
        axis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    fits.plot([one["k"] for one in survey["anchors"]], [one["mean_iou"] for one in survey["anchors"]], "o-")
    fits.set(xlabel="anchors", ylabel="mean IoU with the best anchor", title="Fitted anchors")
    return figure


def _collisions(survey: Mapping[str, Any]) -> Figure:
    figure, rows = Figure((7, 3.4), layout="constrained"), survey["grids"]
    axes = figure.subplots()
    for offset, (key, label) in zip(
        (-0.2, 0.2), {"colliding": "collide in a slot", "unassigned": "get no slot"}.items(), strict=True
    ):
        axes.bar(np.arange(len(rows)) + offset, [row[key] / max(1, row["objects"]) for row in rows], 0.4, label=label)
    names = ["\n".join(f"{x}×{y}" for x, y in row["grids"]) + "\n(config)" * row["configured"] for row in rows]
    axes.set_xticks(range(len(rows)), names)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="grid", ylabel="share of objects")
    axes.legend()
    return figure


def _batches(plan: Plan) -> Figure:
    shown: list[tuple[Any, Objects]] = []
    batches, step = plan.make_batches(), 0
    while len(shown) < BATCH_ROWS * BATCH_COLUMNS:
        batch = batches.at(step, slice(BATCH_ROWS * BATCH_COLUMNS))
        shown += [jax.tree.map(itemgetter(index), batch) for index in range(len(batch.images))]
        step += 1
    figure = Figure((3.2 * BATCH_COLUMNS, 3.2 * BATCH_ROWS), layout="constrained")
    figure.suptitle("The first training images. A dotted box is ignored: neither a target nor background.")
    for axes, (image, objects) in zip(figure.subplots(BATCH_ROWS, BATCH_COLUMNS).flat, shown, strict=False):
        _show(axes, image, objects, objects.labels)
        for box, label in zip(objects.boxes[objects.valid], objects.labels[objects.valid], strict=True):
            tag = {"facecolor": _colour(int(label)), "edgecolor": "none", "pad": 0.5}
            axes.text(*box[:2], plan.data.dataset.classes[label], fontsize=6, va="top", bbox=tag, clip_on=True)
    return figure


def _assignment(plan: Plan) -> Figure:
    labelled = [sample for sample in plan.inputs if not sample.annotation.ignored.all()]
    batches, slots = plain_batches(plan, labelled), plan.make_slots(plan.config.image_size)
    figure = Figure((4.4 * ASSIGNED_IMAGES, 4.4 * len(plan.levels) + 0.3), layout="constrained")
    figure.suptitle("Each object's slots at the first step, in its colour")
    for step, column in enumerate(figure.subplots(len(plan.levels), ASSIGNED_IMAGES, squeeze=False).T):
        image, objects = jax.tree.map(itemgetter(0), batches.at(step))
        assigned = jax.device_get(first_assignment(plan.step_spec.loss, slots, objects))
        cell, grid, stride, _ = jax.device_get(slots)
        for axes, level in zip(column, plan.levels, strict=True):
            _show(axes, image, objects, np.arange(len(objects.labels)))
            (width, height), (columns, rows) = plan.config.image_size, level.grid
            axes.vlines(np.linspace(0, width, columns + 1), 0, height, color="black", linewidth=0.3, alpha=0.5)
            axes.hlines(np.linspace(0, height, rows + 1), 0, width, color="black", linewidth=0.3, alpha=0.5)
            for slot in np.flatnonzero(assigned.positive & (grid == level.grid).all(1)):
                colour = _colour(assigned.owner[slot])
                axes.add_patch(Rectangle(cell[slot] * stride[slot], *stride[slot], facecolor=colour, alpha=0.75))
            axes.set_title(f"{columns}×{rows} cells, {len(level.anchors)} slot(s) in each")
    return figure


def _show(axes: Axes, image: Image, objects: Objects, colours: Any) -> None:
    axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
    axes.set_axis_off()
    for index in np.flatnonzero(objects.valid | objects.ignored):
        box, dashes = np.asarray(objects.boxes[index]), "-" if objects.valid[index] else ":"
        axes.add_patch(Rectangle((box[0], box[1]), *size(box), fill=False, color=_colour(colours[index]), ls=dashes))
        if objects.landmarks is not None:
            for number, (x, y, visible) in enumerate(objects.landmarks[index].tolist()):
                axes.plot(x, y, "o", markersize=2.5, color=_colour(number), visible=bool(visible))


def _colour(index: int) -> tuple[float, ...]:
    return tuple(channel / 255 for channel in colour_of(int(index)))
