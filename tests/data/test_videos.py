"""Decoding and encoding of videos, without a detector."""

from fractions import Fraction

import av
import numpy as np
import pytest
from etils import epath

from support.videos import get_frame_number, list_packet_ranges, make_frames, read_timestamps, write_video, zero_bytes
from yolojax.data.video_writer import open_video_writer
from yolojax.data.videos import VideoReader
from yolojax.errors import InputError

FORMATS = [
    *((suffix, "libx264") for suffix in ("mp4", "mov", "mkv", "avi", "ts", "m2ts", "flv", "h264")),
    *(("avi", "mjpeg"), ("avi", "mpeg4"), ("webm", "libvpx"), ("wmv", "wmv2"), ("flv", "flv"), ("mp4", "libx265")),
]


def read_video(path):
    reader = VideoReader(str(path))
    return list(reader.read_frames()), reader


def copy_video(path):
    with open_video_writer(output_path := epath.Path(f"{path}.mp4")) as write_frame:
        for frame in read_video(path)[0]:
            write_frame(frame)
    return str(output_path)


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_intact_video_gives_all_frames_at_their_times_without_errors(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"clip.{suffix}", make_frames(8), codec)
    frames, reader = read_video(path)
    assert [(frame.number, get_frame_number(frame.pixels)) for frame in frames] == [(n, n) for n in range(8)]
    assert reader.errors + reader.warnings == []
    assert read_timestamps(copy_video(path)) == pytest.approx(np.arange(8) / 10, abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv", "ts"])
def test_audio_longer_than_video_is_not_truncation(suffix, tmp_path):
    frames, reader = read_video(write_video(tmp_path / f"clip.{suffix}", make_frames(4), audio_seconds=2))
    assert len(frames) == 4
    assert reader.errors == []


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied_in_all_eight_orientations(quarter_turns, is_mirrored, tmp_path):
    """FFmpeg defines the matrix as a counterclockwise rotation, followed by the flip."""
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    path = write_video(
        tmp_path / "clip.mp4",
        [stored] * 3,
        configure=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    expected = np.rot90(stored, quarter_turns)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_allclose([frame.pixels for frame in read_video(path)[0]], [expected] * 3, atol=20)


@pytest.mark.parametrize(
    ("aspect", "degrees", "expected_size"), [(2, 0, (128, 48)), (Fraction(1, 2), 0, (64, 96)), (2, 90, (48, 128))]
)
def test_sample_aspect_ratio_gives_square_pixels(aspect, degrees, expected_size, tmp_path):
    def configure(stream):
        stream.cctx.sample_aspect_ratio = aspect
        stream.set_display_rotation(degrees)

    with av.open(copy_video(write_video(tmp_path / "clip.mp4", make_frames(2), configure=configure))) as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height) == expected_size


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("ts", "libx264"), ("mp4", "mpeg4"), ("gif", "gif")])
def test_variable_frame_rate_keeps_timestamps(suffix, codec, tmp_path):
    milliseconds = [0, 30, 70, 100, 1170, 2170, 4170]
    path = write_video(tmp_path / f"clip.{suffix}", make_frames(7), codec, milliseconds=milliseconds)
    assert read_video(path)[1].errors == []
    assert read_timestamps(copy_video(path)) == pytest.approx(np.divide(milliseconds, 1000), abs=1e-3)


def test_concatenated_streams_of_two_sizes_play_in_sequence(tmp_path):
    parts = [write_video(tmp_path / f"{width}.ts", make_frames(4, width)).read_bytes() for width in (64, 96)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert [frame.pixels.shape[1] for frame in read_video(path)[0]] == [64] * 4 + [96] * 4
    assert read_timestamps(copy_video(path)) == pytest.approx(np.arange(8) / 10, abs=1e-3)


@pytest.mark.parametrize("damaged_number", [0, 2, 7])
def test_damaged_frame_is_reported_and_other_frames_keep_their_numbers(damaged_number, tmp_path):
    path = write_video(tmp_path / "clip.avi", make_frames(8), "mjpeg")
    zero_bytes(path, *list_packet_ranges(path)[damaged_number])
    frames, reader = read_video(path)
    expected = [(number, number) for number in range(8) if number != damaged_number]
    assert [(frame.number, get_frame_number(frame.pixels)) for frame in frames] == expected
    assert reader.errors == [f"is damaged: 1 of 8 frames cannot be decoded, starting at frame {damaged_number}"]


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "mjpeg"), ("gif", "gif")])
def test_file_that_ends_within_a_frame_is_reported(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"clip.{suffix}", make_frames(8), codec)
    offset, size = list_packet_ranges(path)[-1]
    path.write_bytes(path.read_bytes()[: offset + size // 2])
    assert "damaged" in read_video(path)[1].errors[0]


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "libx264"), ("mkv", "mjpeg"), ("ts", "libx264"), ("avi", "mjpeg"), ("flv", "flv")]
)
def test_zeroed_block_is_reported(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"clip.{suffix}", make_frames(12), codec)
    (start, _), (end, _) = list_packet_ranges(path)[4:7:2]
    zero_bytes(path, start - 16, end - start)
    assert "damaged" in read_video(path)[1].errors[0]


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "mpeg4"), ("mkv", "mjpeg"), ("avi", "mjpeg"), ("flv", "flv")])
def test_truncated_video_gives_its_first_frames_and_an_error(suffix, codec, tmp_path):
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = write_video(tmp_path / f"clip.{suffix}", make_frames(8), codec, container_options=options)
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[4][0]])
    frames, reader = read_video(path)
    assert len(frames) == 4
    assert "truncated" in reader.errors[-1]


def test_recording_that_starts_between_key_frames_gives_a_warning(tmp_path):
    def configure(stream):
        stream.cctx.options = {"g": "4", "bf": "0", "sc_threshold": "0"}

    path = write_video(tmp_path / "clip.ts", make_frames(12), configure=configure)
    path.write_bytes(path.read_bytes()[list_packet_ranges(path)[2][0] :])
    frames, reader = read_video(path)
    assert [get_frame_number(frame.pixels) for frame in frames] == list(range(4, 12))
    assert reader.errors == []
    assert reader.warnings == ["its first 2 frames precede any key frame, and are lost"]


def test_16_bit_gray_video_keeps_its_values(tmp_path):
    values = np.random.default_rng(0).integers(7000, 7300, (1, 16, 16), np.uint16)
    path = write_video(
        tmp_path / "clip.mkv", values, "ffv1", configure=lambda stream: setattr(stream.cctx, "pix_fmt", "gray16le")
    )
    np.testing.assert_array_equal(read_video(path)[0][0].pixels, np.stack([values[0]] * 3, axis=-1))


def test_bt709_colors_survive_reading_and_writing(tmp_path):
    with av.open(path := tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", 10)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt, stream.cctx.colorspace = 16, 16, "yuv444p", 1
        green = np.broadcast_to(np.uint8([173, 42, 26])[:, None, None], (3, 16, 16))  # Y, Cb and Cr in BT.709.
        frame = av.VideoFrame.from_ndarray(green.copy(), "yuv444p")
        frame.colorspace = 1
        container.mux([*stream.encode(frame), *stream.encode()])
    for video_path in (path, copy_video(path)):
        assert read_video(video_path)[0][0].pixels[8, 8].tolist() == pytest.approx([0, 255, 0], abs=5)


def test_playlist_with_a_video_suffix_is_refused(tmp_path):
    write_video(tmp_path / "other.mp4", make_frames(2))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match=r"list\.mp4: cannot be read as a video"):
        read_video(tmp_path / "list.mp4")
