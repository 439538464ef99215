"""Resolving inputs into cameras: video files, directories of frames, and MOTChallenge sequences."""

import configparser
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import is_image
from ams_mm.fileio.video import DEFAULT_FRAME_RATE, FrameDirectory, FrameSource, VideoFile
from ams_mm.parsers.timestamps import parse_time
from ams_mm.synthetic.video import DEMO_SITES, generate_demo_site

PUBLIC_DETECTIONS = "public"
MIN_FRAME_RATE, MAX_FRAME_RATE = 0.01, 1000

#: POSIX seconds or an ISO 8601 time: one for all cameras, or one per camera name.
type StartTimes = float | str | Mapping[str, float | str] | None


@dataclass(eq=False)
class Camera:
    """One input.

    Attributes:
        name: The stem of a video file, or the name of a directory.
        path: The input's absolute path.
        source: Its frames.
        start_time: The POSIX time of the first frame, or None if it is unknown.
        detections_path: The MOTChallenge file to read boxes from, or None to run the detector.
        is_frame_rate_assumed: Whether nothing stated the frame rate.
    """

    name: str
    path: Path
    source: FrameSource
    start_time: float | None
    detections_path: Path | None = None
    is_frame_rate_assumed: bool = False

    @property
    def truth_path(self) -> Path:
        """Where a MOTChallenge sequence keeps its ground truth, if it has any."""
        return self.path / "gt" / "gt.txt"


def open_cameras(
    inputs: Sequence[FilePath],
    detections: FilePath | None = None,
    start_times: StartTimes = None,
    frame_rate: float | None = None,
) -> list[Camera]:
    """Open and check every input, decoding one frame of each.

    Args:
        inputs: One path per camera. The name of a demo site stands for its sequences, with their own detections.
        detections: ``"public"`` for each sequence's ``det/det.txt``, a directory of ``CAMERA.txt`` files, or None.
        start_times: Start times that replace those in the metadata.
        frame_rate: The frame rate of directories that have no ``seqinfo.ini``.

    Returns:
        The cameras, in the order of the inputs.

    Raises:
        InputError: If an input is unreadable, two cameras share a name, or an argument is invalid.
    """
    if not inputs:
        raise InputError("inputs is empty. Give one video, directory of frames or MOTChallenge sequence per camera.")
    if frame_rate is not None:
        _check_frame_rate(frame_rate, f"frame_rate={frame_rate}")
    cameras: dict[str, Camera] = {}
    for item in inputs:
        is_demo = item in DEMO_SITES and not os.path.exists(item)
        for path in generate_demo_site(str(item)) if is_demo else [Path(item)]:
            camera = _open_camera(path, frame_rate)
            camera.detections_path = _find_detections(camera, detections or (PUBLIC_DETECTIONS if is_demo else None))
            if (other := cameras.setdefault(camera.name.casefold(), camera)) is not camera:
                raise InputError(f"{other.path} and {camera.path} are both camera {camera.name!r}. Rename or link one.")
    _set_start_times({camera.name: camera for camera in cameras.values()}, start_times)
    return list(cameras.values())


def _open_camera(given_path: Path, frame_rate: float | None) -> Camera:
    path = Path(os.path.abspath(given_path))
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"input={str(given_path)!r} is not a file or directory. Give the path of a recording.")
    name = normalize("NFC", path.name if path.is_dir() else path.stem)
    if not name.strip(". ") or not name.isprintable():
        raise InputError(f"input={str(given_path)!a} has a name that cannot name a camera. Rename it.")
    if path.is_file():
        if is_image(path.name):
            raise InputError(f"input={str(given_path)!r} is one image. Give the directory that holds the frames.")
        video = VideoFile(given_path)
        return Camera(name, path, video, video.start_time)
    image_directory, stated_rate = _read_sequence_info(given_path)
    rate = stated_rate or frame_rate
    source = FrameDirectory(image_directory, rate or DEFAULT_FRAME_RATE, numbered=image_directory != given_path)
    return Camera(name, path, source, None, is_frame_rate_assumed=rate is None)


def _read_sequence_info(directory: Path) -> tuple[Path, float | None]:
    """Return the directory of the frames, and the frame rate if ``seqinfo.ini`` states it."""
    info_path = directory / "seqinfo.ini"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(info_path, encoding="utf-8-sig")
        frame_rate = parser.getfloat("Sequence", "frameRate", fallback=None)
    except (configparser.Error, ValueError) as error:
        raise InputError(f"{info_path} is invalid ({str(error).splitlines()[0]}). Correct or remove it.") from None
    if frame_rate is not None:
        _check_frame_rate(frame_rate, f"{info_path}: frameRate={frame_rate}")
    image_directory = directory / parser.get("Sequence", "imDir", fallback="img1")
    return image_directory if image_directory.is_dir() else directory, frame_rate


def _check_frame_rate(frame_rate: float, subject: str) -> None:
    if not MIN_FRAME_RATE <= frame_rate <= MAX_FRAME_RATE:
        raise InputError(f"{subject} is out of range. Give {MIN_FRAME_RATE} to {MAX_FRAME_RATE} frames per second.")


def _find_detections(camera: Camera, detections: FilePath | None) -> Path | None:
    if detections is None:
        return None
    path = (
        camera.path / "det" / "det.txt" if detections == PUBLIC_DETECTIONS else Path(detections, f"{camera.name}.txt")
    )
    if not path.is_file():
        raise InputError(
            f"detections={os.fspath(detections)!r}: {path} does not exist. Give {PUBLIC_DETECTIONS!r} for MOTChallenge "
            "sequences or a directory of CAMERA.txt files, or omit it to run the detector."
        )
    return path


def _set_start_times(cameras: dict[str, Camera], start_times: StartTimes) -> None:
    if start_times is None:
        return
    for name, value in (
        start_times if isinstance(start_times, Mapping) else dict.fromkeys(cameras, start_times)
    ).items():
        if (camera := cameras.get(normalize("NFC", name))) is None:
            raise InputError(f"start_times names {name!r}, but the cameras are {format_truncated_list(cameras, 10)}.")
        camera.start_time = parse_time(value) if isinstance(value, str) else value
        if not 0 <= camera.start_time < 1e11:
            raise InputError(f"start_times: {value!r} is out of range. Give a time such as 2025-03-01T14:30:00Z.")
