from datetime import datetime
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from ams_mm.errors import InputError
from ams_mm.fileio.video import FrameDirectory, VideoFile, write_video

RED, BLUE = (220, 30, 30), (30, 30, 220)


def draw_marked_frame(height=48, width=64):
    """Return a blue frame whose top left quarter is red."""
    pixels = np.full((height, width, 3), BLUE, np.uint8)
    pixels[: height // 2, : width // 2] = RED
    return pixels


def encode_video(path, frames, milliseconds=None, codec="h264", pixel_format="yuv420p", rotation=0, **metadata):
    options = {"movflags": "faststart+use_metadata_tags"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", container_options=options) as container:
        container.metadata.update(metadata)
        stream = container.add_stream(
            codec, rate=10, options={"x265-params": "log-level=none"} if codec == "hevc" else {}
        )
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pixel_format
        if milliseconds:
            context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if milliseconds:
                frame.pts, frame.time_base = milliseconds[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_rotation_metadata_is_applied(tmp_path, rotation):
    video = VideoFile(encode_video(tmp_path / "phone.mp4", [draw_marked_frame()] * 2, rotation=rotation))
    expected = np.array(Image.fromarray(draw_marked_frame()).rotate(rotation, expand=True))  # counterclockwise
    assert video.size == expected.shape[:2]
    assert_similar(next(video.iter_frames()).load_pixels(), expected)


@pytest.mark.parametrize("name", ["variable.mp4", "variable.mkv"])
def test_times_come_from_the_timestamps(tmp_path, name):
    milliseconds = [5000, 5040, 5080, 5500, 7000, 7010]
    video = VideoFile(encode_video(tmp_path / name, [draw_marked_frame()] * 6, milliseconds))
    frames = list(video.iter_frames())
    assert [frame.number for frame in frames] == [1, 2, 3, 4, 5, 6]
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.04, 0.08, 0.5, 2, 2.01])
    assert video.warning is None


def test_times_increase_across_a_timestamp_reset(tmp_path):
    path = encode_video(tmp_path / "joined.ts", [draw_marked_frame()] * 5)
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.seconds for frame in VideoFile(path).iter_frames()] == pytest.approx(np.arange(10) / 10)


def test_10_bit_hevc_of_odd_size_is_decoded(tmp_path):
    expected = draw_marked_frame(67, 97)
    video = VideoFile(encode_video(tmp_path / "deep.mkv", [expected] * 2, codec="hevc", pixel_format="yuv444p10le"))
    assert_similar(next(video.iter_frames()).load_pixels(), expected)


@pytest.mark.parametrize(("name", "codec"), [("cut.mp4", "h264"), ("cut.mkv", "h264"), ("cut.avi", "mpeg4")])
def test_truncated_file_is_read_as_far_as_it_decodes(tmp_path, name, codec):
    noise = np.random.default_rng(0).integers(0, 256, (60, 48, 64, 3), np.uint8)
    path = encode_video(tmp_path / name, list(noise), codec=codec)
    complete = VideoFile(path)
    assert len(list(complete.iter_frames())) == 60
    assert complete.warning is None
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    truncated = VideoFile(path)
    frame_count = len(list(truncated.iter_frames()))
    assert 10 < frame_count < 50
    assert f"{name} is truncated or damaged: used the {frame_count} frames" in truncated.warning


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"creation_time": "2025-03-01T14:30:00Z"}, "2025-03-01T14:30:00Z"),
        (
            {"creation_time": "2025-04-01T00:00:00Z", "com.apple.quicktime.creationdate": "2025-03-01T14:30:00+0100"},
            "2025-03-01T13:30:00Z",
        ),
        ({"creation_time": "1970-01-01T00:00:05Z"}, None),
        ({}, None),
    ],
)
def test_start_time_comes_from_the_metadata(tmp_path, metadata, expected):
    video = VideoFile(encode_video(tmp_path / "dated.mp4", [draw_marked_frame()], **metadata))
    assert video.start_time == (expected and datetime.fromisoformat(expected).timestamp())


def test_audio_only_file_is_refused(tmp_path):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(InputError, match=r"sound\.mp4 contains only audio"):
        VideoFile(tmp_path / "sound.mp4")


@pytest.mark.parametrize(("name", "content"), [("empty.mp4", b""), ("a.mp4", b"text"), ("notes.txt", b"text\n" * 999)])
def test_file_that_is_no_video_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        VideoFile(tmp_path / name)


def test_written_video_keeps_times_and_pads_odd_sizes(tmp_path):
    times = [0, 0.1, 0.15, 1.0]
    write_video(tmp_path / "a:b.mp4", [(seconds, draw_marked_frame(47, 63)) for seconds in times], 10)
    frames = list(VideoFile(tmp_path / "a:b.mp4").iter_frames())
    assert [frame.seconds for frame in frames] == pytest.approx(times)
    assert_similar(frames[0].load_pixels()[:-1, :-1], draw_marked_frame(47, 63))


def write_frames(directory, names, size=(8, 8)):
    for value, name in enumerate(names):
        Image.new("RGB", size, (value, 0, 0)).save(directory / name)


@pytest.mark.parametrize("names", [["f2.png", "f10.png", "f100.png"], ["1.25.png", "1.5.png", "10.0.png"]])
def test_directory_is_read_in_natural_order(tmp_path, names):
    write_frames(tmp_path, [*names, "._1.png"])
    frames = list(FrameDirectory(tmp_path, 4).iter_frames())
    assert [(f.number, f.seconds, f.load_pixels()[0, 0, 0]) for f in frames] == [(1, 0, 0), (2, 0.25, 1), (3, 0.5, 2)]


def test_missing_and_damaged_frames_do_not_shift_the_numbers(tmp_path):
    write_frames(tmp_path, ["000001.png", "000002.png", "000004.png"])
    (tmp_path / "000002.png").write_bytes(b"")
    directory = FrameDirectory(tmp_path, numbered=True)
    assert [(f.number, f.load_pixels() is None) for f in directory.iter_frames()] == [(1, False), (2, True), (4, False)]
    assert "000002.png" in directory.warning


def test_directory_of_mixed_sizes_is_refused(tmp_path):
    write_frames(tmp_path, ["1.png"])
    write_frames(tmp_path, ["2.png"], size=(9, 8))
    with pytest.raises(InputError, match=r"2\.png is 9x8, but the first frame is 8x8"):
        [frame.load_pixels() for frame in FrameDirectory(tmp_path).iter_frames()]
