"""Decodes video files into the frames that a player displays."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
import PIL.Image
import PIL.ImageSequence
from av.container import InputContainer
from av.stream import Disposition

from yolojax.errors import InputError
from yolojax.records import Pixels

# A file with one of these suffixes is expected to be a video. Any other file is recognized by its content.
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".f4v", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".dv", ".y4m", ".mjpg", ".mjpeg"),
    *(".h264", ".264", ".h265", ".265", ".hevc"),
)
# FFmpeg's other demuxers include playlists, which open further files, and one that renders text files as video.
DEMUXERS = (
    "mov,avi,matroska,asf,flv,live_flv,ogg,mxf,mpeg,mpegts,dv,nut,rm,wtv,dhav,ivf,gif,"
    "yuv4mpegpipe,mjpeg,jpeg_pipe,mpjpeg,mpegvideo,m4v,h264,hevc,obu"
)
LOGGING_DEMUXERS = ("matroska,webm", "asf", "ogg")  # They report the data that they skip only in the log.
DEFAULT_FRAME_RATE = 25
MAX_FRAME_RATE = 1000  # A larger value is a container's time base.
MAX_PIXEL_ASPECT = 10  # A larger sample aspect ratio is invalid metadata.
MAX_TIMESTAMP_STEP_SECONDS = 10  # FFmpeg's threshold for a discontinuity in MPEG streams.


class VideoFrame(NamedTuple):
    number: int  # Counted from 0. Damaged frames keep their numbers.
    pixels: Pixels  # Upright, with square pixels.
    start_seconds: Fraction
    duration_seconds: Fraction


def is_video(path: str) -> bool:
    """Whether `path` has a video suffix or is an animated GIF."""
    if path.lower().endswith(".gif"):
        # Pillow raises many types for a damaged GIF, which the image decoder then reports.
        with suppress(Exception), PIL.Image.open(path, formats=["GIF"]) as image:
            return getattr(image, "is_animated", False)
    return path.lower().endswith(SUFFIXES)


def has_video_stream(path: str) -> bool:
    with suppress(InputError), _open_video(path):
        return True
    return False


class VideoReader:
    """After `read_frames` is exhausted, `errors` describes any damage, and `warnings` any content that is unused."""

    def __init__(self, path: str) -> None:
        self.path, self._absolute_path = path, os.path.abspath(path)
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def read_frames(self) -> Generator[VideoFrame]:
        """Yields every intact frame in display order. Raises `InputError` if there is none."""
        self.errors, self.warnings = [], []
        with _open_video(self._absolute_path, self.path) as (container, stream):
            if (stream_count := len(_list_video_streams(container))) > 1:
                self.warnings.append(f"has {stream_count} video streams, and only stream {stream.index} is read")
            timeline, frame_count, damaged_numbers = _Timeline(container, stream), 0, []
            for number, frame in enumerate(self._decode_stream(container, stream)):
                if frame is None or frame.is_corrupt:
                    damaged_numbers.append(number)
                    continue
                frame_count += 1
                yield VideoFrame(number, _convert_to_displayed_pixels(frame, stream), *timeline.advance(frame))
        if not frame_count:
            raise InputError(f"{self.path}: cannot be read as a video (no frame can be decoded).")
        if damaged_numbers:
            total_count = frame_count + len(damaged_numbers)
            self.errors.append(
                f"is damaged: {len(damaged_numbers)} of {total_count} frames cannot be decoded,"
                f" starting at frame {damaged_numbers[0]}"
            )
        if container_error := _find_container_error(self._absolute_path):
            self.errors.append(container_error)

    def read_frame(self, number: int) -> Pixels:
        """Decodes from the start, since seeking is not exact in every container."""
        with closing(self.read_frames()) as frames:
            for frame in frames:
                if frame.number == number:
                    return frame.pixels
        raise InputError(f"{self.path}: no longer has a frame {number}.")

    def _decode_stream(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
        """Yields frames in display order, and None at the position of each packet that the decoder rejects."""
        rejected_timestamps: list[int | None] = []
        leading_packet_count, has_started = 0, False
        if stream.cctx.name == "mjpeg":  # This decoder would return a partly decoded frame without marking it.
            stream.cctx.options = {"err_detect": "explode"}
        for packet in _demux_until_error(container, stream):
            has_started |= packet is None or packet.is_keyframe
            leading_packet_count += not has_started
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames = []
                if has_started and packet is not None:
                    rejected_timestamps.append(packet.pts)
            for frame in frames:
                if leading_packet_count and frame.key_frame and stream.cctx.frame_num == len(frames):
                    self.warnings.append(f"its first {leading_packet_count} frames precede any key frame, and are lost")
                has_started, leading_packet_count = True, 0
                pending = [pts for pts in rejected_timestamps if _is_later(pts, frame.pts)]
                yield from [None] * (len(rejected_timestamps) - len(pending))
                rejected_timestamps = pending
                yield frame
        yield from [None] * len(rejected_timestamps)


def _is_later(timestamp: int | None, reference: int | None) -> bool:
    return timestamp is not None and reference is not None and timestamp > reference


class _Timeline:
    """Maps timestamps to increasing times from 0. Raw streams have none, and concatenated ones restart theirs."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._time_base, self._default_duration = _convert_to_fraction(stream.time_base), _get_frame_interval(stream)
        self._uses_dts = container.format.name == "avi"  # AVI stores no presentation timestamps.
        self._may_jump = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._previous: tuple[int | None, Fraction, Fraction] | None = None

    def advance(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """Returns the start and the duration of `frame`, in seconds."""
        timestamp, start = frame.dts if self._uses_dts else frame.pts, Fraction(0)
        if self._previous:
            previous_timestamp, previous_start, step = self._previous
            if timestamp is not None and previous_timestamp is not None:
                elapsed = (timestamp - previous_timestamp) * self._time_base
                if elapsed >= 0 and not (self._may_jump and elapsed > MAX_TIMESTAMP_STEP_SECONDS):
                    step = elapsed
            start = previous_start + step
        has_duration = frame.duration and not self._uses_dts
        duration = frame.duration * self._time_base if has_duration else self._default_duration
        self._previous = timestamp, start, duration
        return start, duration


@contextmanager
def _open_video(path: str, name: str | None = None) -> Generator[tuple[InputContainer, av.VideoStream]]:
    """Opens `path`, and selects the stream that a player would. Errors call the file `name`."""
    options = {"format_whitelist": DEMUXERS, "protocol_whitelist": "file"}
    try:
        # FFmpeg parses a relative path with a colon as a URL.
        with av.open(os.path.abspath(path), "r", container_options=options) as container:
            if not (streams := _list_video_streams(container)):
                raise InputError(f"{name or path}: cannot be read as a video (it has no video stream).")
            yield container, max(streams, key=lambda stream: Disposition.default in stream.disposition)
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, or its format is not supported"
        raise InputError(f"{name or path}: cannot be read as a video ({reason}).") from None


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Excludes cover art, and streams without a decoder."""
    streams = [stream for stream in container.streams.video if stream.cctx is not None]
    return [stream for stream in streams if Disposition.attached_pic not in stream.disposition]


def _demux_until_error(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet | None]:
    """Ends with None, which flushes the decoder. `_find_container_error` reports the error."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)
    yield None


def _find_container_error(path: str) -> str | None:
    """Demuxes all of `path` to find data that never reaches the decoder: demuxers skip damage, and stop at a cut."""
    with _capture_ffmpeg_errors() as messages, _open_video(path) as (container, stream):
        end_seconds, longest_step, is_corrupt = 0, 0, False
        try:
            for packet in container.demux():  # The container's duration covers the audio too.
                is_corrupt |= packet.is_corrupt and packet.stream_index == stream.index
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    packet_end = (timestamp + (packet.duration or 0)) * _convert_to_fraction(packet.time_base)
                    longest_step = max(longest_step, packet_end - end_seconds)
                    end_seconds = max(end_seconds, packet_end)
        except av.FFmpegError as error:
            return f"is damaged after {float(end_seconds):.2f} s ({error.strerror})"
        format_name, interval = container.format.name, _get_frame_interval(stream)
        if format_name == "avi":  # FFmpeg shortens the duration of a truncated AVI, but not its frame count.
            declared_seconds = stream.frames * _convert_to_fraction(stream.time_base)
            tolerance = max(interval, longest_step)  # The count includes the empty frames that prolong the last one.
        else:
            is_declared = container.duration_estimation_method == "stream" and container.duration
            declared_seconds = Fraction(container.duration or 0, av.time_base) if is_declared else 0
            tolerance = 2 * interval + declared_seconds / 50  # Muxers round it, and may omit the last frame's duration.
    if declared_seconds - end_seconds >= tolerance:
        return f"is truncated or damaged: it has {float(end_seconds):.2f} s of {float(declared_seconds):.2f} s"
    is_corrupt |= any(source in LOGGING_DEMUXERS for _, source, _ in messages)
    if is_corrupt or (format_name == "gif" and not _is_complete_gif(path)):
        return "is truncated or damaged: its container has corrupt packets"
    return None


def _is_complete_gif(path: str) -> bool:
    """FFmpeg ends a damaged GIF without an error."""
    try:
        with PIL.Image.open(path, formats=["GIF"]) as image:
            for frame in PIL.ImageSequence.Iterator(image):
                frame.load()
    except Exception:  # Pillow's decoders raise many types.
        return False
    return True


@contextmanager
def _capture_ffmpeg_errors() -> Generator[list[tuple[int, str, str]]]:
    """Collects this thread's log records as (level, source, message). PyAV's logging is off by default."""
    level, skips_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as messages:
            yield messages
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeated)


def _convert_to_fraction(rational: av.AVRational) -> Fraction:
    return Fraction(rational.num, rational.den) if rational else Fraction(0)


def _get_frame_interval(stream: av.VideoStream) -> Fraction:
    rates = map(_convert_to_fraction, (stream.guessed_rate, stream.average_rate))
    return 1 / next((rate for rate in rates if 0 < rate < MAX_FRAME_RATE), Fraction(DEFAULT_FRAME_RATE))


def _convert_to_displayed_pixels(frame: av.VideoFrame, stream: av.VideoStream) -> Pixels:
    """Applies the sample aspect ratio by enlarging one side, and then the display matrix."""
    aspect = _convert_to_fraction(stream.sample_aspect_ratio)
    aspect = aspect if 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT else 1
    width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
    if frame.format.name.startswith("gray16"):  # As for a 16-bit image, the run's `pixel_range` maps it to 8 bits.
        pixels = np.stack([frame.to_ndarray(width=width, height=height, format="gray16le")] * 3, axis=-1)
    else:
        pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # The stored pixel (x, y) is displayed at (a x + c y, b x + d y).
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        is_transposed = abs(b) + abs(c) > abs(a) + abs(d)
        x_scale, y_scale = (c, b) if is_transposed else (a, d)
        pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
        pixels = pixels[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]
    return np.ascontiguousarray(pixels)
