"""Writes and inspects small video files with PyAV."""

from fractions import Fraction

import av
import numpy as np

FRAME_RATE = 10


def make_frames(count, width=64, height=48):
    """Frame N has the gray level 20 N in its top half, and noise in its bottom half."""
    frames = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8).repeat(count, axis=0)
    for number, frame in enumerate(frames):
        frame[: height // 2] = 20 * number
        frame[height // 2 :] = np.roll(frame[height // 2 :], 5 * number, axis=1)
    return frames


def get_frame_number(pixels):
    return round(pixels[:8].mean() / 20)


def write_video(path, frames, codec="libx264", *, milliseconds=None, configure=None, audio_seconds=0, **open_options):
    """`milliseconds` are the frames' timestamps, and `configure` edits the stream before encoding."""
    with av.open(path, "w", **open_options) as container:
        stream = container.add_stream(codec, FRAME_RATE)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        if milliseconds:
            stream.cctx.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        if audio_seconds:
            audio = container.add_stream("aac", 8000, layout="mono")
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray16le")
            frame.pts = milliseconds[number] if milliseconds else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def list_packet_ranges(path):
    """The byte offset and the size of each video packet."""
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def zero_bytes(path, offset, size):
    content = bytearray(path.read_bytes())
    content[offset : offset + size] = bytes(size)
    path.write_bytes(content)


def read_timestamps(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]
