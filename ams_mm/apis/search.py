"""Searching a gallery with image files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ams_mm.apis.calibrate import load_calibration
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.parsers.labels import Crop
from ams_mm.retrieval.calibration import Calibration, check_false_accept_rate
from ams_mm.retrieval.gallery import Filter, Gallery, Match
from ams_mm.retrieval.gallery.entries import normalize_label

if TYPE_CHECKING:
    from ams_mm.apis.embedder import Embedder


@dataclass(frozen=True)
class SearchResult:
    """The result for one query.

    Attributes:
        query: The query's path or image reference.
        threshold: The lowest score that counts as a match, if one was set.
        matches: The matches, best first. With a threshold, an empty list means that the person was not found.
    """

    query: str
    threshold: float | None
    matches: list[Match]


def search_crops(
    embedder: "Embedder",
    gallery_path: FilePath,
    queries: Sequence[Crop],
    k: int = 5,
    *,
    where: Filter | None = None,
    calibration_path: FilePath | None = None,
    far: float | None = None,
    threshold: float | None = None,
) -> list[SearchResult]:
    """Find the gallery entries that are most similar to each query image.

    Args:
        embedder: The model.
        gallery_path: The gallery.
        queries: The images and their cameras.
        k: The largest number of matches for a query. A tracklet counts once.
        where: The entries to search.
        calibration_path: The calibration that the gallery was built with.
        far: Set the threshold so that this fraction of impostors still gets a match among the searched entries. It
            needs a calibration with thresholds.
        threshold: The lowest cosine similarity to return, if ``far`` is None.

    Returns:
        One result for each query.

    Raises:
        InputError: If ``where`` selects nothing, or the gallery has another model or calibration.
    """
    if far is not None:
        check_false_accept_rate(far)
        if calibration_path is None:
            raise InputError(f"far={far:g} needs --calibration: a file that `ams calibrate --labelled` wrote.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"threshold={threshold} is out of range. Pass a cosine similarity, from -1 to 1.")
    calibration, where = load_calibration(calibration_path, embedder.fingerprint, queries), where or Filter()
    cameras = [normalize_label(query.camera) for query in queries]
    with Gallery(gallery_path, calibration.model, calibration.debiasing_fingerprint) as gallery:
        gallery.check_filter(where)
        thresholds = dict.fromkeys(cameras, threshold)
        if far is not None and gallery.count(where):
            thresholds |= _compute_thresholds(gallery, calibration, where, far, list(thresholds))
        embeddings = calibration.apply(embedder([query.path for query in queries]), np.array(cameras))
        rankings = gallery.search(embeddings, k, where=where)
    return [
        SearchResult(query.path, minimum, [match for match in matches if minimum is None or match.score >= minimum])
        for query, minimum, matches in zip(queries, map(thresholds.get, cameras), rankings, strict=True)
    ]


def _compute_thresholds(
    gallery: Gallery, calibration: Calibration, where: Filter, far: float, query_cameras: list[str | None]
) -> dict[str | None, float]:
    """Map each query camera to its threshold: the cross-camera one if every searched entry is from another camera."""
    size, thresholds = gallery.count(where), {}
    searched_cameras = where.get_labels().get("camera") or list(gallery.get_info().cameras)
    for camera in query_cameras:
        other_cameras = replace(where, cameras=[other for other in searched_cameras if other != camera])
        cross_camera = None not in (calibration.cross_camera, camera) and gallery.count(other_cameras) == size
        thresholds[camera] = calibration.threshold(far, size, cross_camera=cross_camera)
    return thresholds
