"""The features of a teacher's backbone: computed once for each training image, and warped with each of its views."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import cv2
import jax
import numpy as np
from jaxtyping import Float

from yolojax.config.resolved import ResolvedConfig
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas, Frame
from yolojax.data.dataset import Sample
from yolojax.data.loading import prefetched
from yolojax.models.builders import build_canvas
from yolojax.models.feature_cache import FeatureCache, get_feature_shapes
from yolojax.models.loading import StoredModel
from yolojax.progress import track_progress
from yolojax.records import Size

TARGET_STRIDE = 16
TARGET_WIDTH = 128  # OpenCV warps at most this many channels.


def describe_targets(image_count: int, image_size: Size) -> jax.ShapeDtypeStruct:
    """Returns the shape of `TeacherFeatures.warp` for a batch of `image_size`."""
    columns, rows = (math.ceil(side / TARGET_STRIDE) for side in image_size)
    return jax.ShapeDtypeStruct((image_count, rows, columns, TARGET_WIDTH), "float16")


@dataclass(frozen=True)
class TeacherFeatures:
    """One feature map for each training input. A map covers `canvas`, on which the teacher saw that input."""

    maps: Float[np.ndarray, "samples _ _ channels"]
    canvas: Canvas

    def warp(self, batches: Batches, step: int, host_slice: slice) -> Float[np.ndarray, "batch rows columns channels"]:
        """Returns the features under each cell of the images of `step`. Cells outside a source image are zero."""
        image_size, scenes = batches.list_scenes(step)
        shape = describe_targets(len(scenes[host_slice]), image_size).shape
        grid, targets = (shape[2], shape[1]), np.zeros(shape, np.float32)
        cell_to_view = _make_cell_matrix(grid, image_size)
        centres: Any = np.dstack([*np.meshgrid(*map(np.arange, grid)), np.ones(shape[1:3])])
        to_teacher_cell = np.linalg.inv(_make_cell_matrix(self.maps.shape[2:0:-1], self.canvas.size))
        for target, scene in zip(targets, scenes[host_slice], strict=True):
            for index, distortion in scene:
                size = batches.samples[index].size
                canvas_to_view = _make_affine(distortion.matrix, distortion.shift)
                cell_to_image = np.linalg.solve(
                    canvas_to_view @ _make_frame_matrix(batches.canvas.frame(size)), cell_to_view
                )
                is_visible = _is_inside(centres @ cell_to_view.T, distortion.window)
                is_visible &= _is_inside(centres @ cell_to_image.T, (0, 0, *size))
                warped = cv2.warpAffine(
                    self.maps[index].astype(np.float32),
                    (to_teacher_cell @ _make_frame_matrix(self.canvas.frame(size)) @ cell_to_image)[:2],
                    grid,
                    flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                    borderMode=cv2.BORDER_REPLICATE,
                )
                target[is_visible] += distortion.opacity * warped[is_visible]
        return targets.astype(np.float16)


def compute_teacher_features(
    teacher: StoredModel, samples: Sequence[Sample], config: ResolvedConfig
) -> TeacherFeatures:
    """The teacher sees each of `samples` without augmentation, at its own input size. `config` is the student's.

    A fixed random projection gives every teacher the same width. The features are centred, since their common
    component would dominate a cosine. They are kept in a temporary file, so memory does not limit their number.
    """
    canvas = replace(build_canvas(teacher.config), pixel_range=teacher.config.pixel_range or config.pixel_range)
    options = {key: config[key] for key in ("cache_gigabytes", "deterministic")}
    cache = FeatureCache(teacher.config.override(options), teacher.model, teacher.weights)
    shapes = get_feature_shapes(teacher.model, 1, canvas.size)
    stride = min(shapes, key=lambda stride: abs(math.log2(stride / TARGET_STRIDE)))
    _, rows, columns, width = shapes[stride].shape
    projection = np.random.default_rng(0).standard_normal((width, TARGET_WIDTH), np.float32)

    def load_features(index: int) -> Float[np.ndarray, "rows columns channels"]:
        features = cache([canvas.place(samples[index].read())])[stride][0].astype(np.float32)
        return (features / np.linalg.norm(features, axis=-1, keepdims=True).clip(min=1e-12)) @ projection

    loaded = prefetched(load_features, range(len(samples)), config.data.workers)
    with tempfile.TemporaryFile() as file, closing(loaded):
        for features in track_progress(loaded, "Computing the teacher's features", len(samples)):
            file.write(features.astype(np.float16).tobytes())
        file.flush()
        maps = np.memmap(file, np.float16, "r+", shape=(len(samples), rows, columns, TARGET_WIDTH))
    maps -= maps.mean((0, 1, 2), np.float64).astype(np.float16)
    return TeacherFeatures(maps, canvas)


def _make_affine(matrix: Float[np.ndarray, "2 2"], shift: Any) -> Float[np.ndarray, "3 3"]:
    return np.vstack([np.column_stack([matrix, shift]), (0, 0, 1)])


def _make_frame_matrix(frame: Frame) -> Float[np.ndarray, "3 3"]:
    """Maps an image's own pixels to its canvas."""
    return _make_affine(np.diag(frame.scale), frame.corner)


def _make_cell_matrix(grid: Sequence[int], image_size: Size) -> Float[np.ndarray, "3 3"]:
    """Maps a cell's column and row to its centre in pixels."""
    cell_size = np.divide(image_size, grid)
    return _make_affine(np.diag(cell_size), cell_size / 2)


def _is_inside(points: Float[np.ndarray, "rows columns 3"], box: Sequence[int]) -> np.ndarray:
    return ((points[..., :2] >= box[:2]) & (points[..., :2] < box[2:])).all(-1)
