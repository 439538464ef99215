"""MOTChallenge text files: one box per line, as frame, ID, left, top, width, height, score and further fields."""

import warnings
from pathlib import Path

import numpy as np

from ams_mm.errors import InputError
from ams_mm.tracking.detections import Detections, Floats, Indices, get_sizes

MAX_FILE_BYTES = 2 << 30
MAX_BOXES_PER_FRAME = 2000


def read_mot_rows(path: Path) -> Floats:
    """Read a MOTChallenge file.

    Args:
        path: A file of comma-separated or space-separated numbers, possibly empty.

    Returns:
        ``[N, 8]`` rows sorted by frame: frame, ID, left, top, right, bottom, score, class. An absent field is -1.

    Raises:
        InputError: If the file is too large or malformed, or its frames do not count from 1.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB. Divide the recording.")
    layout = "Each line must be frame,id,left,top,width,height,score with frames from 1 and boxes in pixels."
    try:
        with path.open(encoding="utf-8-sig") as stream, warnings.catch_warnings(action="ignore"):  # if it is empty
            table = np.loadtxt((line.replace(",", " ") for line in stream), ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is not a MOTChallenge file ({str(error).split(';')[0]}). {layout}") from None
    if not len(table):
        return np.zeros((0, 8))
    if table.shape[1] < 6:
        raise InputError(f"{path} has {table.shape[1]} columns. {layout}")
    rows = np.full((len(table), 8), -1.0)
    rows[:, : table.shape[1]] = table[:, :8]
    is_valid = (
        np.isfinite(rows).all(axis=1) & (rows[:, 0] >= 1) & (rows[:, 0] < 2**31) & (rows[:, 0] == rows[:, 0].round())
    )
    if not is_valid.all():
        raise InputError(f"{path} has the invalid row {table[is_valid.argmin()].tolist()}. {layout}")
    if rows[:, 4:6].max() <= 1:
        raise InputError(f"{path} has no box larger than 1 pixel, so its coordinates seem normalized. {layout}")
    if (box_count := np.unique(rows[:, 0], return_counts=True)[1].max()) > MAX_BOXES_PER_FRAME:
        raise InputError(f"{path} has {box_count:,} boxes in one frame; the limit is {MAX_BOXES_PER_FRAME:,}.")
    rows[:, 4:6] += rows[:, 2:4]
    return rows[rows[:, 0].argsort(kind="stable")]


def read_detections(path: Path) -> Detections:
    """Read a ``det.txt`` file. If every score is absent, 0 or -1, the file has no scores and each becomes 1."""
    rows = read_mot_rows(path)
    scores = np.ones(len(rows)) if np.isin(rows[:, 6], (0, -1)).all() else rows[:, 6]
    return Detections(rows[:, 0].astype(np.int64), rows[:, 2:6], scores)


def format_tracks(detections: Detections, identities: Indices) -> str:
    """Format boxes and their ``[N]`` identities as the text of a MOTChallenge result file."""
    columns = detections.frames, identities, *detections.boxes[:, :2].T, *get_sizes(detections.boxes).T
    return "".join(map("{},{},{:.1f},{:.1f},{:.1f},{:.1f},{:.3f},-1,-1,-1\n".format, *columns, detections.scores))
