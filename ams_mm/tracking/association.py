"""From the embedded fragments of all cameras to site-wide identities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ams_mm.tracking.camera_bias import debias_tracks
from ams_mm.tracking.clustering import cluster_tracks
from ams_mm.tracking.conflicts import find_conflicts
from ams_mm.tracking.detections import Detections, Floats, Indices, get_centers, get_sizes, group_indices
from ams_mm.tracking.false_detections import find_false_chains
from ams_mm.tracking.fragments import Fragments
from ams_mm.tracking.pairs import Embeddings
from ams_mm.tracking.stitching import MAX_GAP_SECONDS, stitch_fragments

#: A gap is filled only if crossing it takes at most this many box heights per second, plus one height.
MAX_FILL_SPEED = 2.0
MAX_TRACKLET_CROPS = 8


class EmbeddedFragments(NamedTuple):
    """The F fragments of one camera, with their appearance.

    Attributes:
        fragments: The fragments.
        sums: ``[F, D]`` sums of the crops' unit embeddings, weighted by crop quality.
        weights: ``[F]`` sums of those qualities.
        has_crop: Whether each row of the detections has a stored crop.
    """

    fragments: Fragments
    sums: Embeddings
    weights: Floats
    has_crop: NDArray[np.bool_]


class Pass(NamedTuple):
    """One tracklet: its identity from 1, its ascending rows of the detections, and those whose crops are kept."""

    identity: int
    rows: Indices
    crop_rows: Indices


@dataclass(frozen=True, eq=False)
class CameraTracks:
    """The result for one camera: its fragments, and its passes in order of their first frames."""

    fragments: Fragments
    passes: list[Pass]

    def fill_gaps(self) -> tuple[Detections, Indices]:
        """Interpolate a box, linearly in time, for each frame of a pass that has none.

        Returns:
            The N boxes of all passes sorted by frame, and their ``[N]`` identities.
        """
        spans = self.fragments.get_frame_spans([item.rows for item in self.passes])
        parts = [
            self.fragments.interpolate(item.rows, np.arange(first, last + 1))
            for item, (first, last) in zip(self.passes, spans, strict=True)
        ]
        filled = Detections.concatenate(parts)
        identities = np.array([item.identity for item in self.passes], np.int64).repeat([len(part) for part in parts])
        order = np.lexsort((identities, filled.frames))
        return filled[order], identities[order]


class Association(NamedTuple):
    """The result for a site.

    Attributes:
        tracks: The tracks of each camera.
        threshold: The lowest cosine similarity at which tracks merged, or None if none did.
        pair_count: The number of pairs of tracks that share a frame, from which it was derived.
    """

    tracks: list[CameraTracks]
    threshold: float | None
    pair_count: int


class _Chain(NamedTuple):
    camera: int
    fragment_indices: list[int]
    rows: Indices


def associate_fragments(cameras: Sequence[EmbeddedFragments], threshold: float | None = None) -> Association:
    """Stitch each camera's fragments, drop false detections, and cluster the rest over time and cameras.

    Args:
        cameras: The fragments of each camera.
        threshold: The cosine similarity at which tracks merge, or None to derive it.

    Returns:
        The tracks. No identity has two boxes in one frame of one camera.
    """
    chains = [chain for index, camera in enumerate(cameras) for chain in _build_chains(index, camera)]
    if not chains:
        return Association([CameraTracks(camera.fragments, []) for camera in cameras], threshold, 0)
    camera_indices = np.array([chain.camera for chain in chains])
    embeddings = np.empty((len(chains), cameras[0].sums.shape[1]), np.float32)
    for index, chain in enumerate(chains):
        embeddings[index] = cameras[chain.camera].sums[chain.fragment_indices].sum(axis=0)
    weights = np.array([cameras[chain.camera].weights[chain.fragment_indices].sum() for chain in chains])
    conflicts = np.concatenate(
        [
            members[find_conflicts(camera.fragments, [chains[index].rows for index in members])]
            for camera, members in zip(cameras, group_indices(camera_indices), strict=False)
        ]
    )
    embeddings, stranger_cosine = debias_tracks(embeddings, camera_indices, conflicts)
    labels, threshold = cluster_tracks(embeddings, weights, conflicts, stranger_cosine, threshold)
    identities = _number_identities(cameras, chains, labels)
    rows_by_identity: list[dict[int, list[Indices]]] = [{} for _ in cameras]
    for chain, identity in zip(chains, identities.tolist(), strict=True):
        rows_by_identity[chain.camera].setdefault(identity, []).append(chain.rows)
    tracks = [_build_tracks(camera, groups) for camera, groups in zip(cameras, rows_by_identity, strict=True)]
    return Association(tracks, threshold, len(conflicts))


def _build_chains(camera_index: int, camera: EmbeddedFragments) -> list[_Chain]:
    """Stitch one camera's fragments, and keep the chains that have a crop and are not false detections."""
    fragments = camera.fragments
    if not fragments.rows:
        return []
    chains = [
        _Chain(camera_index, indices, np.concatenate([fragments.rows[index] for index in indices]))
        for indices in stitch_fragments(fragments, camera.sums, camera.weights)
        if camera.weights[indices].any()
    ]
    is_false = find_false_chains(fragments, [chain.rows for chain in chains])
    return [chain for chain, flag in zip(chains, is_false, strict=True) if not flag]


def _number_identities(cameras: Sequence[EmbeddedFragments], chains: list[_Chain], labels: Indices) -> Indices:
    """Number the clusters from 1, in order of their first appearance in any recording."""
    first_seconds = np.full(labels.max() + 1, np.inf)
    np.minimum.at(
        first_seconds, labels, [cameras[chain.camera].fragments.get_seconds(chain.rows[0]) for chain in chains]
    )
    return first_seconds.argsort(kind="stable").argsort()[labels] + 1


def _build_tracks(camera: EmbeddedFragments, rows_by_identity: dict[int, list[Indices]]) -> CameraTracks:
    """Divide each identity's boxes into passes, at the gaps that are too long or too wide to fill."""
    fragments, detections, passes = camera.fragments, camera.fragments.detections, []
    for identity, chains in rows_by_identity.items():
        rows = np.concatenate(sorted(chains, key=len, reverse=True))
        rows = rows[np.unique(detections.frames[rows], return_index=True)[1]]  # of duplicates, the longer chain's
        gap_seconds, heights = np.diff(fragments.get_seconds(rows)), get_sizes(detections.boxes[rows])[:, 1]
        distances = np.linalg.norm(np.diff(get_centers(detections.boxes[rows]), axis=0), axis=1)
        is_too_wide = distances > (1 + MAX_FILL_SPEED * gap_seconds) * np.maximum(heights[:-1], heights[1:])
        is_too_long = (gap_seconds > MAX_GAP_SECONDS) & (np.diff(detections.frames[rows]) > 1)
        for part in np.split(rows, np.flatnonzero(is_too_wide | is_too_long) + 1):
            if len(crop_rows := part[camera.has_crop[part]]):
                passes.append(Pass(identity, part, fragments.select_crops(crop_rows, MAX_TRACKLET_CROPS)))
    return CameraTracks(fragments, sorted(passes, key=lambda item: item.rows[0]))
