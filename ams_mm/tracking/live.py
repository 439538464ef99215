"""Frame-by-frame association, in which a person who returns, or enters another camera, gets the same ID."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ams_mm.errors import InputError
from ams_mm.fileio.images import Pixels
from ams_mm.fileio.video import DEFAULT_FRAME_RATE
from ams_mm.tracking.detections import (
    Floats,
    Indices,
    compute_crop_quality,
    cut_crop,
    get_centers,
    get_sizes,
    select_boxes,
)
from ams_mm.tracking.extraction import EmbedFunction
from ams_mm.tracking.identity_memory import Identity, IdentityMemory
from ams_mm.tracking.linking import FragmentLinker
from ams_mm.tracking.motion import compute_log_likelihood
from ams_mm.tracking.stitching import MAX_GAP_SECONDS, PRIOR_LOG_ODDS, AppearanceModel, select_links

UNDECIDED = -1
#: A new person gets an ID once the crop qualities add up to this, and after ``MAX_DECISION_SECONDS`` at the latest.
DECISION_WEIGHT, MAX_DECISION_SECONDS = 2.5, 1.5
#: The seconds between two crops of a person without an ID, and with one.
UNDECIDED_CROP_INTERVAL, DECIDED_CROP_INTERVAL = 0.12, 0.8
#: A person who has an ID gets no crop of lower quality.
MIN_CROP_QUALITY = 0.5
#: Appearance supports a link by motion if the cosine is this many deviations above that of strangers.
NEUTRAL_DEVIATIONS = 2.0


class TrackedPeople(NamedTuple):
    """The people in one frame.

    Attributes:
        boxes: ``[N, 4]`` as left, top, right, bottom in pixels.
        scores: ``[N]`` detector confidences.
        identities: ``[N]`` site-wide IDs from 1, or -1 for a box that is rejected or not yet decided.
    """

    boxes: Floats
    scores: Floats
    identities: Indices


@dataclass(eq=False)
class _Track:
    """One fragment: its person, and its motion state at its last box."""

    identity: Identity
    first_seconds: float
    state: Floats
    crop_seconds: float = -math.inf


@dataclass
class _CameraState:
    linker: FragmentLinker = field(default_factory=FragmentLinker)
    tracks: dict[int, _Track] = field(default_factory=dict)  # by fragment index; no two share an identity
    frame: int = 0
    seconds: float = -math.inf


class LiveAssociator:
    """Assigns IDs as frames arrive, in bounded memory.

    Args:
        embed: The Re-ID model.
        min_score: The lowest detector confidence to use.
        threshold: A fixed cosine similarity for a match, or None to derive it.
    """

    def __init__(self, embed: EmbedFunction, min_score: float, threshold: float | None) -> None:
        self._embed, self._min_score = embed, min_score
        self._memory = IdentityMemory(threshold)
        self._cameras: dict[str, _CameraState] = {}

    def update(self, name: str, seconds: float | None, pixels: Pixels, boxes: Floats, scores: Floats) -> TrackedPeople:
        """Process the next RGB frame of the camera ``name``, with its ``[N, 4]`` boxes and ``[N]`` scores.

        Raises:
            InputError: If ``seconds`` is not later than that of the camera's previous frame.
        """
        camera = self._cameras.setdefault(name, _CameraState())
        if seconds is None:
            seconds = camera.seconds + 1 / DEFAULT_FRAME_RATE if camera.frame else 0.0
        if not camera.seconds < seconds < math.inf:
            raise InputError(f"seconds={seconds} must be finite and later than {camera.seconds}, for camera={name!r}.")
        camera.frame, camera.seconds = camera.frame + 1, seconds
        rows = select_boxes(boxes, scores, (pixels.shape[0], pixels.shape[1]), self._min_score)
        visible = self._link_boxes(camera, boxes[rows])
        sampled = self._sample_crops(name, visible, pixels, boxes[rows], seconds)
        self._resume_lost_tracks(camera, visible, boxes[rows])
        self._record_frame(visible)
        for track in sampled:
            self._match_appearance(track, visible, seconds)
        self._record_frame(visible)
        identities = np.full(len(boxes), UNDECIDED)
        identities[rows] = [track.identity.number or UNDECIDED for track in visible]
        return TrackedPeople(boxes, scores, identities)

    def _link_boxes(self, camera: _CameraState, boxes: Floats) -> list[_Track]:
        indices = camera.linker.update(camera.frame, camera.seconds, boxes).tolist()
        for index, state in zip(indices, camera.linker.get_states(indices), strict=True):
            camera.tracks.setdefault(index, _Track(Identity(), camera.seconds, state)).state = state
        camera.tracks = {
            index: track for index, track in camera.tracks.items() if camera.seconds - track.state[0] <= MAX_GAP_SECONDS
        }
        return [camera.tracks[index] for index in indices]

    def _sample_crops(
        self, name: str, tracks: list[_Track], pixels: Pixels, boxes: Floats, seconds: float
    ) -> list[_Track]:
        """Embed a crop of each track that is due one, and return those tracks."""
        qualities = compute_crop_quality(boxes, (pixels.shape[0], pixels.shape[1])).tolist()
        due = [
            index
            for index, (track, quality) in enumerate(zip(tracks, qualities, strict=True))
            if seconds - track.crop_seconds
            >= (DECIDED_CROP_INTERVAL if track.identity.number else UNDECIDED_CROP_INTERVAL)
            and (quality >= MIN_CROP_QUALITY or not track.identity.number)
        ]
        for index, embedding in zip(due, self._embed([cut_crop(pixels, boxes[index]) for index in due]), strict=True):
            tracks[index].crop_seconds = seconds
            self._memory.add_crop(tracks[index].identity, name, embedding, qualities[index])
        return [tracks[index] for index in due]

    def _resume_lost_tracks(self, camera: _CameraState, visible: list[_Track], boxes: Floats) -> None:
        """Give undecided tracks the IDs of recently lost ones, by motion and appearance."""
        lost = [track for track in camera.tracks.values() if track.identity.number and track not in visible]
        if not lost:
            return
        model = self._memory.non_match_model
        appearance = AppearanceModel(
            model.mean + NEUTRAL_DEVIATIONS * model.deviation, NEUTRAL_DEVIATIONS / model.deviation
        )
        states = np.array([track.state for track in lost])
        weights = np.array([track.identity.weight for track in lost])
        scores = np.full((len(visible), len(lost)), -np.inf)
        for row, (track, box) in enumerate(zip(visible, boxes, strict=True)):
            if not track.identity.number:
                cosines = self._memory.compute_cosines(track.identity, [other.identity for other in lost])
                score = PRIOR_LOG_ODDS + compute_log_likelihood(
                    states, camera.seconds, get_centers(box), get_sizes(box)[1]
                )
                score += appearance.compute_log_odds(
                    cosines, np.stack(np.broadcast_arrays(weights, track.identity.weight), 1)
                )
                scores[row] = np.where(states[:, 0] < track.first_seconds, score, -np.inf)
        pairs = np.argwhere(scores > 0)
        for row, column in select_links(np.add(pairs, (0, len(visible))), scores[scores > 0]):
            self._merge_identities(visible[row].identity, lost[column - len(visible)].identity)

    def _match_appearance(self, track: _Track, visible: list[_Track], seconds: float) -> None:
        """Decide a new track's ID, or correct a later ID to an earlier one once there are enough crops to tell."""
        identity = track.identity
        if (
            not identity.number
            and identity.weight < DECISION_WEIGHT
            and seconds - track.first_seconds < MAX_DECISION_SECONDS
        ):
            return
        if match := self._memory.find_match(identity, {other.identity for other in visible}):
            self._merge_identities(*sorted((identity, match), key=lambda item: -(item.number or math.inf)))
        elif not identity.number:
            self._memory.register(identity)

    def _merge_identities(self, source: Identity, target: Identity) -> None:
        self._memory.merge(source, target)
        for camera in self._cameras.values():
            holders = [index for index, track in camera.tracks.items() if track.identity in (source, target)]
            holders.sort(key=lambda index: camera.tracks[index].state[0])
            for index in holders[:-1]:
                del camera.tracks[index]
            if holders:
                camera.tracks[holders[-1]].identity = target

    def _record_frame(self, visible: list[_Track]) -> None:
        self._memory.record_frame([track.identity for track in visible if track.identity.number])
