"""onnxruntime and OpenCV's Darknet reader, from photos to boxes. Both decode only the slots that can pass."""

from typing import Any

import cv2
import numpy as np
from harness import CORES

from yolojax.timing import Timed, timed

Found = tuple[np.ndarray, np.ndarray]


def onnx_runtime(network: dict[str, Any], photos: list[np.ndarray], score: float, iou: float) -> Timed:
    import onnxruntime
    import torch
    from peer_torch import Graph

    size, options = network["size"], onnxruntime.SessionOptions()
    torch.onnx.export(Graph(network).eval(), (torch.zeros(len(photos), 3, *size),), "net.onnx", input_names=["images"])
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession("net.onnx", options, providers=["CPUExecutionProvider"])
    cv2.setNumThreads(1)  # Its threads would compete with onnxruntime's.

    def decoded(outputs: np.ndarray, anchors: Any) -> np.ndarray:
        table = outputs.reshape(len(anchors), -1, *outputs.shape[1:])
        anchor, row, column = np.nonzero(table[:, 4] > np.log(score / (1 - score)))
        raw = table[anchor, :, row, column]
        rows = 1 / (1 + np.exp(-raw))
        rows[:, :2] = (rows[:, :2] + np.column_stack([column, row])) / outputs.shape[:0:-1]
        rows[:, 2:4] = np.exp(raw[:, 2:4]) * np.array(anchors)[anchor] / size
        rows[:, 5:] *= rows[:, 4:5]
        return rows

    def work() -> list[Found]:
        levels = session.run(None, {"images": cv2.dnn.blobFromImages(photos, 1 / 255, size)})
        return [
            _suppressed(np.concatenate(list(map(decoded, outputs, network["anchors"], strict=True))), photo, score, iou)
            for photo, *outputs in zip(photos, *levels, strict=True)
        ]

    return timed(work)


def opencv(files: tuple[str, str], size: tuple[int, int], photos: list[np.ndarray], score: float, iou: float) -> Timed:
    with open(files[0]) as given, open("opencv.cfg", "w") as own:  # It zeroes scores under 0.2 unless told otherwise.
        own.write(given.read().replace("[yolo]", "[yolo]\nthresh=0.001"))
    cv2.setNumThreads(CORES)
    net = cv2.dnn.readNetFromDarknet("opencv.cfg", files[1])

    def work() -> list[Found]:
        net.setInput(cv2.dnn.blobFromImages(photos, 1 / 255, size))
        levels = [
            one.reshape(len(photos), -1, one.shape[-1]) for one in net.forward(net.getUnconnectedOutLayersNames())
        ]
        return [
            _suppressed(np.concatenate([rows[rows[:, 4] > score] for rows in outputs]), photo, score, iou)
            for photo, *outputs in zip(photos, *levels, strict=True)
        ]

    return timed(work)


def _suppressed(rows: np.ndarray, photo: np.ndarray, score: float, iou: float) -> Found:
    """A row is a centre and a size in fractions of the photo, objectness, and each class's score."""
    slots, labels = np.nonzero(rows[:, 5:] > score)
    sides = np.tile(photo.shape[1::-1], 2)
    boxes = np.hstack([rows[slots, :2] - rows[slots, 2:4] / 2, rows[slots, 2:4]]) * sides
    scores = rows[slots, 5 + labels]
    kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores, labels.astype(np.int32), 0, iou))
    return np.hstack([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:]]).clip(0, sides), scores[kept]
