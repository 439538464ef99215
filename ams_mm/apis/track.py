"""From videos to one identity across cameras."""

import copy
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from ams_mm.apis.embedder import Embedder
from ams_mm.apis.image_inputs import ImageInput, read_rgb_image
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import Pixels
from ams_mm.fileio.output import write_text
from ams_mm.fileio.overwrite import lock_directory
from ams_mm.parsers.timestamps import format_duration
from ams_mm.tracking.association import Association, EmbeddedFragments, associate_fragments
from ams_mm.tracking.cache import CACHE_DIRECTORY_NAME
from ams_mm.tracking.cameras import Camera, StartTimes, open_cameras
from ams_mm.tracking.defaults import DEFAULT_DETECTOR, DEFAULT_MIN_SCORE
from ams_mm.tracking.detections import Floats
from ams_mm.tracking.detector import PersonDetector
from ams_mm.tracking.extraction import CropStore, open_crop_store
from ams_mm.tracking.fragments import build_fragments
from ams_mm.tracking.live import LiveAssociator, TrackedPeople
from ams_mm.tracking.metrics import TrackingScores, evaluate_tracks
from ams_mm.tracking.output import SiteDirectory, Tracklet
from ams_mm.tracking.pairs import Embeddings
from ams_mm.tracking.scanning import iter_frames_with_progress, scan_camera
from ams_mm.visualization.annotated_video import write_annotated_video
from ams_mm.visualization.tracking_page import render_tracking_page


@dataclass
class TrackingResult:
    """What ``MultiCameraTracker.track`` found and wrote.

    Attributes:
        manifest_path: ``tracklets.csv``.
        page_path: ``index.html``.
        tracklets: All tracklets, by camera and then by time.
        threshold: The lowest cosine similarity at which tracklets merged, or None if none did.
        summary: Labels and values that describe the run.
        warnings: Messages about truncated or doubtful inputs.
        stage_seconds: The wall time of each stage.
        camera_scores: The scores of each camera that has ground truth.
        scores: The scores over all those cameras together, or None if there is none.
    """

    manifest_path: Path
    page_path: Path
    tracklets: list[Tracklet] = field(default_factory=list)
    threshold: float | None = None
    summary: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    camera_scores: dict[str, TrackingScores] = field(default_factory=dict)
    scores: TrackingScores | None = None


class MultiCameraTracker:
    """Gives each person one ID across cameras: in recordings with ``track``, or frame by frame with ``update``.

    Args:
        model: A model file or ONNX export, or a ``ReIDInferencer``.
        detector: A Hugging Face object-detection model, by name or directory. It is loaded only if it is needed.
        device: Such as "cpu" or "cuda:1"; by default a GPU, if there is one. An inferencer keeps its own.
        min_score: The lowest detector confidence to use.
        threshold: The cosine similarity at which tracklets merge. By default it is derived from the data.
        show_progress: Whether long passes show a progress bar on a terminal.

    Raises:
        InputError: If the model cannot be loaded, or ``min_score`` or ``threshold`` is out of range.
    """

    def __init__(
        self,
        model: FilePath | Embedder,
        detector: FilePath = DEFAULT_DETECTOR,
        *,
        device: str | None = None,
        min_score: float = DEFAULT_MIN_SCORE,
        threshold: float | None = None,
        show_progress: bool = True,
    ) -> None:
        if not math.isfinite(min_score):
            raise InputError(f"min_score={min_score} is not a finite number. Give a confidence such as 0.5.")
        if threshold is not None and not -1 <= threshold <= 1:
            raise InputError(f"threshold={threshold} is not a cosine similarity. Give a value from -1 to 1.")
        self.embedder = Embedder(model, device) if isinstance(model, str | os.PathLike) else copy.copy(model)
        self.embedder.show_progress = False  # the passes over the frames have their own bars
        self.detector = PersonDetector(detector, torch.device(self.embedder.device))
        self.min_score, self.threshold, self.show_progress = min_score, threshold, show_progress
        self.reset()

    def track(
        self,
        inputs: FilePath | Sequence[FilePath],
        output: FilePath,
        *,
        detections: FilePath | None = None,
        start_times: StartTimes = None,
        frame_rate: float | None = None,
        render: bool = False,
        overwrite: bool = False,
    ) -> TrackingResult:
        """Track whole recordings. An interrupted call resumes when it is repeated.

        Args:
            inputs: One per camera: a video file, a directory of frames or a MOTChallenge sequence.
            output: The output directory.
            detections: Replaces the detector: "public" for each sequence's ``det/det.txt``, or a directory of
                ``CAMERA.txt`` files.
            start_times: POSIX seconds or an ISO 8601 time, for all cameras or by camera name. By default they come
                from each video's metadata.
            frame_rate: The frame rate of directories that have no ``seqinfo.ini``.
            render: Whether to write annotated videos.
            overwrite: Whether to replace the results of other recordings, and files of another origin.

        Returns:
            The tracklets, and the scores of the sequences that have ``gt/gt.txt``.

        Raises:
            InputError: If an input is unreadable, or an output may not be written.
        """
        inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        cameras = open_cameras(inputs, detections, start_times, frame_rate)
        site = SiteDirectory(Path(output), cameras, Path(self.embedder.origin))
        result = TrackingResult(site.manifest_path, site.page_path)
        cache_directory = site.path / CACHE_DIRECTORY_NAME
        with lock_directory(output, parameter="output"):
            site.check_outputs(render, overwrite)
            model = self._embed_crops, self.embedder.fingerprint, self.embedder.dimensions
            with open_crop_store(cache_directory, *model) as store:
                embedded = [self._process_camera(camera, store, cache_directory, result) for camera in cameras]
                with _time_stage(result, "association"):
                    association = associate_fragments(embedded, self.threshold)
                with _time_stage(result, "output"):
                    result.tracklets = site.write_tracks(association.tracks, store)
                    self._write_page(site, association, result)
            if render:
                with _time_stage(result, "rendering"):
                    for camera, tracks in zip(cameras, association.tracks, strict=True):
                        frames = iter_frames_with_progress(camera, "rendering", self.show_progress)
                        path = site.get_video_path(camera.name)
                        write_annotated_video(path, frames, camera.source.frame_rate, *tracks.fill_gaps())
            _score_tracks(site, result)
        return result

    def update(
        self,
        frame: ImageInput,
        boxes: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        *,
        camera: str = "camera",
        seconds: float | None = None,
        channel_order: str | None = None,
    ) -> TrackedPeople:
        """Track the next frame of a live camera. Call it from one thread at a time.

        Args:
            frame: A path, a PIL image or a uint8 ``[H, W, C]`` array.
            boxes: ``[N, 4]`` as left, top, right, bottom in pixels. By default the detector finds them.
            scores: ``[N]`` confidences of ``boxes``; by default 1.
            camera: The camera's name. All cameras share the identities.
            seconds: The frame's time on any clock, increasing for each camera. By default frames are 1/25 s apart.
            channel_order: "bgr" or "rgb". Color arrays need it.

        Returns:
            The boxes, their scores and one identity for each. It is -1 for a box that is rejected or not yet decided.

        Raises:
            InputError: If an argument has the wrong shape, or ``seconds`` does not increase.
        """
        pixels = read_rgb_image(frame, channel_order)
        if boxes is None:
            boxes, scores = self.detector.detect_people([np.ascontiguousarray(pixels)])[0]
            boxes, scores = boxes[scores >= self.min_score], scores[scores >= self.min_score]
        return self._live.update(camera, seconds, pixels, *_check_boxes(boxes, scores))

    def reset(self) -> None:
        """Forget every identity that ``update`` has seen."""
        self._live = LiveAssociator(self._embed_crops, self.min_score, self.threshold)

    def _embed_crops(self, crops: list[Pixels]) -> Embeddings:
        return self.embedder(crops, channel_order="rgb")

    def _process_camera(
        self, camera: Camera, store: CropStore, cache_directory: Path, result: TrackingResult
    ) -> EmbeddedFragments:
        with _time_stage(result, "detection"):
            detections, frame_seconds = scan_camera(camera, self.detector, cache_directory, self.show_progress)
        is_decoded = detections.frames <= len(frame_seconds)
        with _time_stage(result, "linking"):
            fragments = build_fragments(detections[is_decoded], frame_seconds, camera.source.size, self.min_score)
        with _time_stage(result, "embedding"):
            embedded = store.embed_fragments(camera, fragments, self.show_progress)

        if camera.source.warning:
            result.warnings.append(camera.source.warning)
        if camera.is_frame_rate_assumed:
            rate = camera.source.frame_rate
            result.warnings.append(f"{camera.name} states no frame rate, so its times assume {rate:g}. Set --fps.")
        if not is_decoded.all():
            result.warnings.append(
                f"{camera.name} has {len(frame_seconds):,} frames, but detections up to frame {detections.frames[-1]}."
            )
        if len(detections) and detections.scores.max() < self.min_score:
            result.warnings.append(
                f"{camera.name}: the best detection scores {detections.scores.max():.2f}. Lower --min-score to use it."
            )
        return embedded

    def _write_page(self, site: SiteDirectory, association: Association, result: TrackingResult) -> None:
        durations = {
            camera.name: float(tracks.fragments.frame_seconds[-1]) + 1 / camera.source.frame_rate
            for camera, tracks in zip(site.cameras, association.tracks, strict=True)
        }
        cameras_by_identity = defaultdict(set)
        for tracklet in result.tracklets:
            cameras_by_identity[tracklet.identity].add(tracklet.camera)
        result.threshold = association.threshold
        result.summary = {
            "Cameras": ", ".join(f"{name} ({format_duration(seconds)})" for name, seconds in durations.items()),
            "Identities": f"{len(cameras_by_identity):,}",
            "In several cameras": f"{sum(len(names) > 1 for names in cameras_by_identity.values()):,}",
            "Tracklets": f"{len(result.tracklets):,}",
        }
        if association.threshold is not None:
            origin = f"from {association.pair_count:,} pairs that share a frame" if self.threshold is None else "given"
            result.summary["Merge threshold"] = f"{association.threshold:.2f} ({origin})"
        page = render_tracking_page(site.cameras, durations, result.tracklets, result.summary, result.warnings)
        write_text(site.page_path, page)


@contextmanager
def _time_stage(result: TrackingResult, stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    result.stage_seconds[stage] = result.stage_seconds.get(stage, 0) + time.perf_counter() - start


def _score_tracks(site: SiteDirectory, result: TrackingResult) -> None:
    file_pairs = {
        camera.name: (camera.truth_path, site.get_tracks_path(camera.name))
        for camera in site.cameras
        if camera.truth_path.is_file()
    }
    try:
        result.camera_scores = {name: evaluate_tracks([pair]) for name, pair in file_pairs.items()}
        result.scores = evaluate_tracks(list(file_pairs.values())) if file_pairs else None
    except InputError as error:  # the tracks are written, and remain valid
        result.warnings.append(f"The tracks were not scored: {error}")


def _check_boxes(boxes: ArrayLike, scores: ArrayLike | None) -> tuple[Floats, Floats]:
    corners = np.array(boxes, np.float64)
    corners = corners.reshape(0, 4) if corners.size == 0 else corners
    confidences = np.ones(corners.shape[:1]) if scores is None else np.array(scores, np.float64)
    if corners.shape[1:] != (4,) or confidences.shape != corners.shape[:1]:
        raise InputError(
            f"boxes has shape {list(corners.shape)} and scores {list(confidences.shape)}. "
            "Give [N, 4] as left, top, right, bottom, and [N]."
        )
    if len(corners) and np.abs(corners).max() <= 1:
        raise InputError("boxes lie within 0 to 1, so they seem normalized. Give left, top, right, bottom in pixels.")
    return corners, confidences
