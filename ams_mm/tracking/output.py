"""The output directory: MOTChallenge files, the crops, and their manifest ``tracklets.csv``."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.output import escape_csv_cell, write_atomically, write_text
from ams_mm.fileio.overwrite import OutputKind, check_output, identify_output, write_checksummed_text
from ams_mm.tracking.association import CameraTracks
from ams_mm.tracking.cache import compute_cache_key
from ams_mm.tracking.cameras import Camera
from ams_mm.tracking.detections import get_sizes
from ams_mm.tracking.extraction import CropStore
from ams_mm.tracking.mot import format_tracks

MANIFEST_COLUMNS = (
    *("path", "identity", "camera", "tracklet", "frame", "time"),
    *("video", "start_seconds", "end_seconds", "first_frame", "last_frame"),
)
#: A crop is named by its frame and box, so that a second run on the same recording gives a path the same content.
_CROP_NAME = re.compile(r"frame\d{6,}_x-?\d+_y-?\d+_w\d+_h\d+\.jpg")


class TrackletCrop(NamedTuple):
    """A stored crop: its file, its frame number, and its time in seconds from the start of the recording."""

    path: Path
    frame: int
    seconds: float


@dataclass(frozen=True)
class Tracklet:
    """One person's uninterrupted pass through one camera.

    Attributes:
        number: Unique in the site, from 1.
        identity: The site-wide ID, from 1.
        camera: The camera's name.
        first_frame: The first frame number.
        last_frame: The last frame number, inclusive.
        start_seconds: The time of the first frame, from the start of the recording.
        end_seconds: The time of the last frame.
        crops: The stored crops, in time order.
    """

    number: int
    identity: int
    camera: str
    first_frame: int
    last_frame: int
    start_seconds: float
    end_seconds: float
    crops: tuple[TrackletCrop, ...]


class SiteDirectory:
    """The output directory of one set of cameras.

    Args:
        path: The directory.
        cameras: The cameras of this run.
        model_path: The model file. Like the cameras' files, it is never replaced.
    """

    def __init__(self, path: Path, cameras: Sequence[Camera], model_path: Path) -> None:
        self.path, self.cameras = path, cameras
        self._inputs = [model_path]
        for camera in cameras:
            self._inputs += filter(None, [*camera.source.files, camera.detections_path, camera.truth_path])
        self.manifest_path, self.page_path = path / "tracklets.csv", path / "index.html"
        self._record_path = path / ".recordings.json"
        self._recordings = {camera.name: compute_cache_key(camera.source.files) for camera in cameras}

    def get_tracks_path(self, camera_name: str) -> Path:
        """Return the path of a camera's MOTChallenge file."""
        return self.path / f"{camera_name}.txt"

    def get_video_path(self, camera_name: str) -> Path:
        """Return the path of a camera's annotated video."""
        return self.path / f"{camera_name}.annotated.mp4"

    def check_outputs(self, render: bool, overwrite: bool) -> None:
        """Check that writing the outputs destroys no input, no foreign file and no result of other recordings.

        Raises:
            InputError: If it would, and ``overwrite`` does not or cannot allow it.
        """
        outputs = {self.manifest_path: OutputKind.TEXT, self.page_path: OutputKind.TRACKING_PAGE}
        for camera in self.cameras:
            outputs[self.get_tracks_path(camera.name)] = OutputKind.TEXT
            if render:
                outputs[self.get_video_path(camera.name)] = OutputKind.ANNOTATED_VIDEO
        for path, kind in outputs.items():
            check_output(path, kind, self._inputs, overwrite)
        recordings = self._read_recordings()
        other_names = [name for name, key in recordings.items() if self._recordings.get(name) != key]
        other_names += [name for name in self._recordings if name not in recordings and self._list_crops(name)]
        if other_names and not overwrite:
            raise InputError(
                f"output={str(self.path)!r} holds results of other recordings ({format_truncated_list(other_names)}). "
                "Track all cameras in one run, choose another directory, or pass --overwrite to replace them."
            )

    def write_tracks(self, tracks: Sequence[CameraTracks], store: CropStore) -> list[Tracklet]:
        """Write each camera's boxes and crops, then the manifest, then delete what an earlier run left.

        Args:
            tracks: The tracks of each camera.
            store: The source of the crops.

        Returns:
            The tracklets, by camera and then by time.
        """
        write_text(self._record_path, json.dumps(self._read_recordings() | self._recordings))
        tracklets: list[Tracklet] = []
        for camera, camera_tracks in zip(self.cameras, tracks, strict=True):
            tracklets += self._write_crops(camera, camera_tracks, store, first_number=len(tracklets) + 1)
            write_checksummed_text(self.get_tracks_path(camera.name), format_tracks(*camera_tracks.fill_gaps()))
        write_checksummed_text(self.manifest_path, self._format_manifest(tracklets))
        self._delete_stale_outputs({crop.path for tracklet in tracklets for crop in tracklet.crops})
        write_text(self._record_path, json.dumps(self._recordings))
        return tracklets

    def _write_crops(self, camera: Camera, tracks: CameraTracks, store: CropStore, first_number: int) -> list[Tracklet]:
        fragments, tracklets = tracks.fragments, []
        for number, (identity, rows, crop_rows) in enumerate(tracks.passes, first_number):
            crops = []
            for row, seconds in zip(crop_rows.tolist(), fragments.get_seconds(crop_rows).tolist(), strict=True):
                frame, box = int(fragments.detections.frames[row]), fragments.detections.boxes[row]
                name = "frame{:06d}_x{}_y{}_w{}_h{}.jpg".format(frame, *map(round, [*box[:2], *get_sizes(box)]))
                crops.append(TrackletCrop(self.path / "crops" / camera.name / name, frame, seconds))
                with write_atomically(crops[-1].path) as partial_path:
                    partial_path.write_bytes(store.get_jpeg(camera, row))
            first_frame, last_frame = fragments.detections.frames[rows[[0, -1]]].tolist()
            start, end = fragments.get_seconds(rows[[0, -1]]).tolist()
            tracklets.append(Tracklet(number, identity, camera.name, first_frame, last_frame, start, end, tuple(crops)))
        return tracklets

    def _format_manifest(self, tracklets: Iterable[Tracklet]) -> str:
        cameras = {camera.name: camera for camera in self.cameras}
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(MANIFEST_COLUMNS)
        for tracklet in tracklets:
            camera = cameras[tracklet.camera]
            labels = tracklet.identity, escape_csv_cell(camera.name), tracklet.number
            span = (
                f"{tracklet.start_seconds:.3f}",
                f"{tracklet.end_seconds:.3f}",
                tracklet.first_frame,
                tracklet.last_frame,
            )
            for crop in tracklet.crops:
                time = ""
                if camera.start_time is not None:
                    time = datetime.fromtimestamp(camera.start_time + crop.seconds, UTC).isoformat(
                        timespec="milliseconds"
                    )
                path = crop.path.relative_to(self.path).as_posix()
                writer.writerow([path, *labels, crop.frame, time, escape_csv_cell(camera.path.name), *span])
        return text.getvalue()

    def _delete_stale_outputs(self, crop_paths: set[Path]) -> None:
        """Delete unlisted crops, and unedited files that carry the IDs of an earlier run."""
        names = self._read_recordings().keys()
        stale_paths = [path for name in names for path in self._list_crops(name) if path not in crop_paths]
        candidates = {self.get_video_path(name): OutputKind.ANNOTATED_VIDEO for name in names}
        candidates |= {self.get_tracks_path(name): OutputKind.TEXT for name in names - self._recordings.keys()}
        stale_paths += [path for path, kind in candidates.items() if path.is_file() and identify_output(path) is kind]
        input_paths = {path.resolve() for path in self._inputs} if stale_paths else set()
        for path in stale_paths:
            if path.resolve() not in input_paths:
                path.unlink()

    def _list_crops(self, camera_name: str) -> list[Path]:
        return [path for path in (self.path / "crops" / camera_name).glob("*.jpg") if _CROP_NAME.fullmatch(path.name)]

    def _read_recordings(self) -> dict[str, str]:
        """Return the cache key of each camera that has written to this directory."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            recordings = dict(json.loads(self._record_path.read_bytes()))
            return {name: key for name, key in recordings.items() if name.strip(".") and Path(name).name == name}
        return {}
