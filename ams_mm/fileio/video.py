"""Streaming the frames of video files and image directories, and encoding video."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ams_mm.errors import InputError, format_truncated_list, import_optional
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import MAX_PIXELS, Pixels, is_ignored, is_image, load_image
from ams_mm.fileio.output import write_atomically

DEFAULT_FRAME_RATE = 25.0
#: A file is reported as truncated if its packets end this many seconds before the duration in its header.
TRUNCATION_TOLERANCE = 0.5
#: Metadata keys that hold the start time, in order of preference.
START_TIME_KEYS = ("com.apple.quicktime.creationdate", "creation_time")
#: Cameras whose clock was never set write 1904 or 1970.
MIN_START_YEAR = 1990
_TIME_BASE = Fraction(1, 90_000)


class Frame(NamedTuple):
    """One frame, whose pixels are produced on demand.

    Attributes:
        number: The frame number, from 1.
        seconds: The time since the first frame. It increases strictly.
        load_pixels: Returns upright RGB ``[H, W, 3]``, or None if the frame cannot be decoded.
    """

    number: int
    seconds: float
    load_pixels: Callable[[], Pixels | None]


class FrameSource(ABC):
    """A recording that can be read any number of times.

    Attributes:
        path: The file or directory.
        files: The files that hold the frames.
        frame_rate: The nominal number of frames per second.
        frame_count: The expected number of frames, or None if the header does not give it.
        size: The (height, width) of the upright first frame.
        start_time: The POSIX time of the first frame according to the metadata, or None.
        warning: What the reads so far found to be truncated or damaged, or None.
    """

    path: Path
    files: list[Path]
    frame_rate: float
    frame_count: int | None
    size: tuple[int, int]
    start_time: float | None = None
    warning: str | None = None

    @abstractmethod
    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames in order, keeping none in memory."""


class VideoFile(FrameSource):
    """The video stream of a local file, in any format that FFmpeg decodes.

    Args:
        path: The file.

    Raises:
        InputError: If the file has no decodable video frame, or its frames exceed ``MAX_PIXELS``.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        self.files = [self.path]
        with self._open_container() as container:
            stream = self._get_video_stream(container)
            if _count_pixels(stream) > MAX_PIXELS:
                raise InputError(f"{path} has frames of over {MAX_PIXELS // 10**6} megapixels. Scale the video down.")
            self.frame_rate = float(stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE)
            self._duration = (container.duration or 0) / 1e6
            if container.format.name == "avi":  # FFmpeg scales the duration of a truncated AVI file to its size
                self._duration = max(self._duration, float(stream.frames * stream.time_base))
            self.frame_count = stream.frames or round(self._duration * self.frame_rate) or None
            self.start_time = _parse_start_time({**stream.metadata, **container.metadata})
        first_frame = next(self._decode_frames(), None)
        if first_frame is None:
            raise InputError(f"{path} has no decodable video frame. Check that it plays, or copy it again.")
        self._coded_size = first_frame.height, first_frame.width
        self._quarter_turns = round(first_frame.rotation / 90)
        self.size = self._coded_size[::-1] if self._quarter_turns % 2 else self._coded_size

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames in order. A missing timestamp, or one that runs backward, counts as one frame period."""
        origin, previous_seconds = 0.0, -1 / self.frame_rate
        for number, frame in enumerate(self._decode_frames(), 1):
            seconds = previous_seconds + 1 / self.frame_rate
            if frame.time is not None:
                if number == 1 or frame.time - origin <= previous_seconds:
                    origin = frame.time - seconds
                seconds = frame.time - origin
            previous_seconds = seconds
            yield Frame(number, seconds, partial(self._convert_frame, frame))

    def _convert_frame(self, frame: Any) -> Pixels:
        height, width = self._coded_size  # also for a stream whose resolution changes
        pixels = frame.to_ndarray(format="rgb24", width=width, height=height)
        return np.ascontiguousarray(np.rot90(pixels, self._quarter_turns))

    def _decode_frames(self) -> Iterator[Any]:
        av = _import_av()
        decoded_count = damaged_count = 0
        end_seconds = 0.0
        with self._open_container() as container:
            stream = self._get_video_stream(container)
            stream.codec_context.thread_type = "AUTO"
            try:
                for packet in container.demux():  # of all streams, since the duration in the header covers them all
                    if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                        end_seconds = max(end_seconds, float((timestamp + (packet.duration or 0)) * packet.time_base))
                    if packet.stream.index != stream.index:
                        continue
                    damaged_count += packet.is_corrupt
                    try:
                        frames = packet.decode()
                    except av.FFmpegError:
                        damaged_count += not packet.is_corrupt
                        continue
                    decoded_count += len(frames)
                    yield from frames
            except av.FFmpegError:  # the container is damaged
                damaged_count += 1
        tolerance = max(TRUNCATION_TOLERANCE, 2 / self.frame_rate)
        if damaged_count or end_seconds < self._duration - tolerance:
            self.warning = f"{self.path} is truncated or damaged: used the {decoded_count:,} frames that decode" + (
                f", of about {self.frame_count:,}." if (self.frame_count or 0) > decoded_count else "."
            )

    def _open_container(self) -> Any:
        av = _import_av()
        try:
            # The allowlist stops a playlist that is named like a video from opening network connections.
            return av.open(
                f"file:{self.path.absolute()}",
                container_options={"protocol_whitelist": "file"},
            )
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} cannot be opened as a video ({error.strerror}). "
                "Check that it plays; an MP4 file that lost its index must be repaired first."
            ) from None

    def _get_video_stream(self, container: Any) -> Any:
        cover_flag = _import_av().stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if s.codec_context and not s.disposition & cover_flag]
        if not streams or container.format.name == "tty":  # FFmpeg renders text files as video
            content = "only audio" if container.streams.audio else "no video stream"
            raise InputError(f"{self.path} contains {content}. Give a video file or a directory of frames.")
        return max(streams, key=_count_pixels)


class FrameDirectory(FrameSource):
    """The images directly inside a directory, in natural order: ``2.jpg`` precedes ``10.jpg``.

    Args:
        path: The directory.
        frame_rate: Frames per second.
        numbered: Whether numeric file names are frame numbers, so that a missing file leaves a gap.

    Raises:
        InputError: If the directory has no readable image.
    """

    def __init__(self, path: FilePath, frame_rate: float = DEFAULT_FRAME_RATE, numbered: bool = False) -> None:
        self.path, self.frame_rate = Path(path), frame_rate
        names = sorted(
            (name for name in os.listdir(path) if is_image(name) and not is_ignored(name)), key=_get_sort_key
        )
        self.files = [self.path / name for name in names]
        self.frame_count = len(names)
        self._numbers = list(range(1, len(names) + 1))
        if numbered and len({int(file.stem) for file in self.files if file.stem.isdecimal()}) == len(names):
            self._numbers = [int(file.stem) - int(self.files[0].stem) + 1 for file in self.files]
        self._errors: dict[str, None] = {}
        first_pixels = next((pixels for file in self.files if (pixels := self._load_file(file)) is not None), None)
        if first_pixels is None:
            raise InputError(f"{path} has no readable frames directly inside it. Give one input for each camera.")
        self.size = first_pixels.shape[0], first_pixels.shape[1]

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames in order. An image is decoded only when its pixels are requested."""
        for number, file in zip(self._numbers, self.files, strict=True):
            yield Frame(number, (number - 1) / self.frame_rate, partial(self._load_frame, file))

    def _load_frame(self, file: Path) -> Pixels | None:
        pixels = self._load_file(file)
        if pixels is not None and pixels.shape[:2] != self.size:
            raise InputError(
                f"{file} is {pixels.shape[1]}x{pixels.shape[0]}, but the first frame is {self.size[1]}x{self.size[0]}. "
                "A directory of frames must hold the frames of one camera."
            )
        return pixels

    def _load_file(self, file: Path) -> Pixels | None:
        try:
            return load_image(file)
        except InputError:
            self._errors[file.name] = None
            self.warning = f"{self.path}: skipped frames that do not decode: {format_truncated_list(self._errors)}."
            return None


def write_video(path: FilePath, frames: Iterable[tuple[float, Pixels]], frame_rate: float, comment: str = "") -> None:
    """Encode H.264 video atomically. An odd height or width is padded by one pixel, as 4:2:0 chroma requires.

    Args:
        path: The output file, whose suffix selects the container.
        frames: One or more pairs of a time in seconds and RGB pixels ``[H, W, 3]``.
        frame_rate: The nominal number of frames per second.
        comment: Text for the container's metadata.
    """
    av = _import_av()
    frames = iter(frames)
    first_frame = next(frames)
    height, width = first_frame[1].shape[:2]
    with write_atomically(path) as partial_path, av.open(f"file:{partial_path}", "w") as container:
        container.metadata["comment"] = comment
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("h264", rate=rate, options={"crf": "20", "preset": "veryfast"})
        codec = stream.codec_context
        codec.height, codec.width = height + height % 2, width + width % 2
        codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        for seconds, pixels in chain([first_frame], frames):
            padded = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
            frame = av.VideoFrame.from_ndarray(padded, format="rgb24")
            frame.pts, frame.time_base = round(seconds / _TIME_BASE), _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _import_av() -> Any:
    return import_optional("av", "Reading or writing video", extra="track")


def _count_pixels(stream: Any) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _parse_start_time(metadata: dict[str, str]) -> float | None:
    for key in START_TIME_KEYS:
        with suppress(KeyError, ValueError):
            time = datetime.fromisoformat(metadata[key].split(";")[0])  # FFmpeg joins repeated tags
            if time.year >= MIN_START_YEAR:
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def _get_sort_key(name: str) -> list[Any]:
    # A decimal fraction is one number, so that frames named by timestamp (1.25, 1.5) are in order too.
    return [Fraction(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", name))]
