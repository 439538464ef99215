"""Calibrating a model to a site from image files."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio import FilePath
from ams_mm.fileio.overwrite import OutputKind, check_output
from ams_mm.parsers.labels import Crop
from ams_mm.retrieval.calibration import Calibration
from ams_mm.retrieval.gallery.entries import normalize_label
from ams_mm.retrieval.thresholds import compute_genuine_scores

if TYPE_CHECKING:
    from ams_mm.apis.embedder import Embedder

#: Offsets that differ by less than this, in any component, are the same up to fp32 rounding.
OFFSET_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class CalibrationResult:
    """The outcome of :func:`calibrate`.

    Attributes:
        calibration: The saved calibration.
        genuine_scores: The debiased cosine of each pair of labeled crops with the same identity. The fraction that
            reaches a threshold is the share of true matches that it finds.
        is_cross_camera: Whether these are only the pairs from different cameras, which is so if there is any.
    """

    calibration: Calibration
    genuine_scores: np.ndarray
    is_cross_camera: bool


def calibrate(
    embedder: "Embedder",
    unlabeled: Sequence[Crop],
    labeled: Sequence[Crop],
    output: FilePath,
    *,
    offsets_from: FilePath | None = None,
    other_inputs: Iterable[FilePath] = (),
    overwrite: bool = False,
) -> CalibrationResult:
    """Fit camera offsets and false-accept rates, and save them.

    Args:
        embedder: The model.
        unlabeled: The crops for the offsets, each with a camera. May be empty.
        labeled: The crops for the rates. May be empty. Those without an identity are excluded.
        output: The calibration file. An existing one is replaced only by new thresholds for the same offsets, because
            its galleries cannot be searched without these offsets.
        offsets_from: A calibration whose offsets are used if ``unlabeled`` is empty. It may be ``output``.
        other_inputs: The manifests that the crops were read from, which ``output`` must not name.
        overwrite: Whether to replace any other calibration, or a file of another kind that is not an input or a model.

    Returns:
        The calibration and the scores of the true matches.

    Raises:
        InputError: If labels are missing, or ``output`` may not be replaced.
    """
    identified = _select_identified_crops(unlabeled, labeled)
    crop_files = ((crop.path, crop.tracklet and crop.tracklet.manifest) for crop in chain(unlabeled, labeled))
    inputs = chain([embedder.origin], other_inputs, chain.from_iterable(crop_files))
    check_output(output, OutputKind.CALIBRATION, inputs, overwrite)
    existing = None if overwrite else _read_replaceable(output, embedder.fingerprint, has_thresholds=bool(identified))

    calibration = Calibration(embedder.fingerprint)
    if unlabeled:
        cameras = np.array([crop.camera for crop in unlabeled])
        calibration = calibration.with_debiasing(embedder([crop.path for crop in unlabeled]), cameras)
    elif offsets_from is not None:
        calibration = Calibration(
            calibration.model, load_calibration(offsets_from, calibration.model, labeled).debiasing
        )
    if existing is not None:
        if not _have_same_offsets(existing, calibration):
            _refuse_output(output, "has other camera offsets, which its galleries need and --offsets-from reuses")
        calibration = Calibration(existing.model, existing.debiasing)  # the fingerprint depends on every bit

    genuine_scores, is_cross_camera = np.empty(0), False
    if identified:
        embeddings = embedder([crop.path for crop in identified])
        identities, cameras = _qualify_identities(identified), np.array([str(crop.camera) for crop in identified])
        calibration = calibration.with_thresholds(embeddings, identities, cameras)
        debiased = calibration.apply(embeddings, cameras)
        genuine_scores = compute_genuine_scores(debiased, identities, cameras)
        if not (is_cross_camera := bool(len(genuine_scores))):
            genuine_scores = compute_genuine_scores(debiased, identities)
    calibration.save(output)
    return CalibrationResult(calibration, genuine_scores, is_cross_camera)


def load_calibration(path: FilePath | None, model: str, crops: Sequence[Crop]) -> Calibration:
    """Load a calibration, and warn about the cameras for which it has no offset.

    Args:
        path: The calibration file, or None for a calibration that only normalizes.
        model: The fingerprint that the file must have.
        crops: The crops to which the calibration will be applied.

    Returns:
        The calibration.

    Raises:
        InputError: If the file is not a calibration of this model.
    """
    if path is None:
        return Calibration(model)
    calibration = Calibration.load(path, model)
    if calibration.debiasing is None:
        return calibration
    cameras = list(map(normalize_label, calibration.debiasing.cameras))
    if unknown := set(map(normalize_label, {crop.camera for crop in crops})).difference(cameras):
        logging.getLogger("ams_mm").warning(
            f"{path} has offsets for the cameras {format_truncated_list(cameras, 12)}, but not "
            f"{format_truncated_list(sorted(camera or '(unnamed)' for camera in unknown))}. Those crops get only the "
            "offset that all cameras share. Set their camera with --camera or --pattern."
        )
    return calibration


def _select_identified_crops(unlabeled: Sequence[Crop], labeled: Sequence[Crop]) -> list[Crop]:
    if paths := [crop.path for crop in unlabeled if crop.camera is None]:
        raise InputError(
            f"--unlabelled: the camera of {format_truncated_list(paths)} is unknown. "
            "Use a directory per camera, names like 0001_c1_0.jpg, --pattern, or a manifest with a camera column."
        )
    identified = [crop for crop in labeled if crop.identity is not None]
    if labeled and not identified:
        raise InputError(
            f"--labelled: the identity of {format_truncated_list(crop.path for crop in labeled)} is unknown. "
            "Use a directory per identity, names like 0001_c1_0.jpg, --pattern, or a manifest with an identity column."
        )
    return identified


def _qualify_identities(crops: Sequence[Crop]) -> np.ndarray:
    """Return one label per crop, in which the identity numbers of different tracking runs differ."""
    runs = [crop.tracklet.manifest if crop.tracklet and str(crop.identity).isdigit() else "" for crop in crops]
    return np.array([repr((run, normalize_label(crop.identity))) for run, crop in zip(runs, crops, strict=True)])


def _read_replaceable(output: FilePath, model: str, has_thresholds: bool) -> Calibration | None:
    """Read the calibration at ``output``, and refuse one that cannot be replaced whatever the new offsets are."""
    if not os.path.exists(output) or not os.path.getsize(output):
        return None
    try:
        existing = Calibration.load(output)
    except InputError:
        _refuse_output(output, "is damaged or has a newer format")
    if existing.model != model:
        _refuse_output(output, "belongs to another model")
    if existing.any_camera is not None and not has_thresholds:
        _refuse_output(output, "has thresholds, which would be lost without --labelled")
    return existing


def _have_same_offsets(first: Calibration, second: Calibration) -> bool:
    if first.debiasing is None or second.debiasing is None:
        return first.debiasing is second.debiasing
    return first.debiasing.cameras == second.debiasing.cameras and first.debiasing.offsets.allclose(
        second.debiasing.offsets, rtol=0, atol=OFFSET_TOLERANCE
    )


def _refuse_output(output: FilePath, cause: str) -> NoReturn:
    raise InputError(
        f"output={os.fspath(output)!r} is a calibration that {cause}. "
        "Choose another path, or pass --overwrite to replace it."
    )
