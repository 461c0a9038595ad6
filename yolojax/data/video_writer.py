"""Encodes frames as an MP4 file, each at its own timestamp."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from fractions import Fraction
from tempfile import TemporaryDirectory

import av
import numpy as np
from etils import epath

from yolojax import filesystem
from yolojax.data.videos import VideoFrame

MAX_H264_SIDE = 16384
OUTPUT_TIME_BASE = Fraction(1, 90000)
BT601 = 6  # AVCOL_SPC_SMPTE170M, the matrix with which PyAV converts RGB to YUV.


@contextmanager
def open_video_writer(path: epath.Path) -> Generator[Callable[[VideoFrame], None]]:
    """Yields a function that appends an 8-bit frame to a silent MP4 file.

    The codec is H.264 in 4:2:0, which every browser plays. All frames are scaled to the size of the first.
    """
    with _stage_file(path) as local_path, av.open(local_path, "w", "mp4", {"movflags": "faststart"}) as container:
        # With B-frames and a variable frame rate, MP4's duration would end before the last frames.
        options = {"preset": "veryfast", "bf": "0"}
        stream = container.add_stream("libx264", options=options, time_base=OUTPUT_TIME_BASE)
        codec, last_pts, durations = stream.cctx, -1, {}

        def encode_frame(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)

        def write_frame(frame: VideoFrame) -> None:
            nonlocal last_pts
            height, width, _ = frame.pixels.shape
            padding = (0, height % 2), (0, width % 2), (0, 0)  # 4:2:0 needs even sides.
            encoded = av.VideoFrame.from_ndarray(np.pad(frame.pixels, padding, "edge"))
            if not codec.is_open:
                scale = min(1, MAX_H264_SIDE / max(encoded.width, encoded.height))
                codec.width, codec.height = (
                    2 * max(1, round(scale * side / 2)) for side in (encoded.width, encoded.height)
                )
                codec.pix_fmt, codec.colorspace = "yuv420p", BT601
                codec.framerate = (1 / frame.duration_seconds).limit_denominator(1001)
            last_pts = max(last_pts + 1, round(frame.start_seconds / OUTPUT_TIME_BASE))
            encoded.pts, encoded.time_base = last_pts, OUTPUT_TIME_BASE
            durations[last_pts] = round(frame.duration_seconds / OUTPUT_TIME_BASE)
            encode_frame(encoded)

        yield write_frame
        encode_frame(None)


@contextmanager
def _stage_file(path: epath.Path) -> Generator[str]:
    """Yields a temporary local path, whose file becomes `path` if the block succeeds. `path` may be in a bucket."""
    if not (is_remote := filesystem.is_remote(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=None if is_remote else path.parent) as directory:
        temporary_path = epath.Path(directory) / "video.mp4"
        yield str(temporary_path)
        if is_remote:
            temporary_path.copy(path, overwrite=True)
        else:
            temporary_path.replace(path)
