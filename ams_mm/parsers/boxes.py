"""The box columns of a manifest, and their coordinate convention."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ams_mm.errors import InputError
from ams_mm.fileio.images import format_image_reference, load_image

Coordinates = tuple[float, ...]

#: Normalized column names by convention. An empty convention is decided from the values.
_COLUMN_SETS = [
    (convention, tuple(prefix + name for name in names.split()))
    for convention, spellings in {
        "xyxy": [
            "x1 y1 x2 y2",
            "x0 y0 x1 y1",
            "xmin ymin xmax ymax",
            "left top right bottom",
            "xtl ytl xbr ybr",
            "xyxy",
        ],
        "xywh": [
            f"{corner} {size}"
            for corner in ("x y", "left top", "x1 y1", "xmin ymin")
            for size in ("w h", "width height")
        ]
        + ["xywh", "ltwh", "tlwh"],
        "cxcywh": [
            f"{center} {size}"
            for center in ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")
            for size in ("w h", "width height")
        ]
        + ["cxcywh"],
    }.items()
    for names in spellings
    for prefix in ("bbox", "box", "bb", "")
] + [("", (name,)) for name in ("bbox", "box", "boundingbox", "rect", "roi")]
_COORDINATE_NAME = re.compile(r"(bbox|box|bb)\w*|[xy]([0-2]|min|max|center)?|c[xy]|left|top|right|bottom")
_MAX_PROBED_FRAMES = 32
#: A box whose values all lie below this is in fractions of the frame, with a margin for boxes past its edge.
_MAX_NORMALIZED_VALUE = 2


class BoxColumns(NamedTuple):
    """The normalized names of the one or four columns of a box, and their convention or ``""``."""

    convention: str
    names: tuple[str, ...]


def find_box_columns(file: Path, names: Collection[str]) -> BoxColumns | None:
    """Find the box among the normalized column ``names`` of ``file``.

    Raises:
        InputError: If several columns look like coordinates but form no known set.
    """
    for convention, columns in _COLUMN_SETS:
        if all(column in names for column in columns):
            return BoxColumns(convention, columns)
    coordinates = list(filter(_COORDINATE_NAME.fullmatch, names))
    if len(coordinates) > 2:
        raise InputError(
            f"{file}: the columns {', '.join(coordinates)} are not a complete box. Use x1,y1,x2,y2 or x,y,w,h."
        )
    return None


def parse_box(cells: Sequence[str]) -> Coordinates | None:
    """Parse four cells, or one such as ``[10, 20, 30, 40]``. Blank cells mean the whole image, and give None.

    Raises:
        InputError: If the cells are not four finite numbers, or are fractions of the frame.
    """
    if not any(cells):
        return None
    if len(cells) == 1:
        parts = re.split(r"[\s,;]+", cells[0].strip("[]() "))
    else:
        parts = [re.sub(r",(?!\d{3}$)", ".", cell) for cell in cells]  # a decimal comma; 1,234 is ambiguous
    try:
        values = tuple(map(float, parts))
    except ValueError:
        values = ()
    if len(values) != 4 or not all(map(math.isfinite, values)):
        raise InputError(f"the box {' '.join(cells)!r} is not four numbers. Write pixels, as in 10 20 64.5 128.")
    if 0 < max(map(abs, values)) < _MAX_NORMALIZED_VALUE:
        raise InputError(
            f"the box {values} is in normalized coordinates (0..1). Multiply it by the frame's width and height."
        )
    return values


def infer_box_convention(file: Path, boxes: Sequence[tuple[str, Coordinates]]) -> str:
    """Decide between ``xywh`` and ``xyxy`` for a column whose name states neither.

    Args:
        file: The manifest, for the error message.
        boxes: Each box with the path of its frame.

    Returns:
        The only convention under which the boxes have an area and lie inside their frames.

    Raises:
        InputError: If both conventions fit, or neither.
    """
    # One corner pair of zero area may be a faulty row, so the evidence for xywh is a share of inverted ones.
    inverted_count = sum(box[2] < box[0] or box[3] < box[1] for _, box in boxes)
    if 10 * inverted_count >= len(boxes):
        return "xywh"
    if not inverted_count:
        extremes = sorted(boxes, key=lambda item: -sum(item[1]))[:_MAX_PROBED_FRAMES]
        sizes = {path: load_image(path).shape[1::-1] for path in {path for path, _ in extremes}}
        axes = [(box[axis], box[axis + 2], sizes[path][axis]) for path, box in extremes for axis in (0, 1)]
        # A detector's box may cross the frame's edge, but not by a quarter of its extent.
        if all(end <= size + 1 for _, end, size in axes) and any(
            start + 0.75 * end > size for start, end, size in axes
        ):
            return "xyxy"
    raise InputError(
        f"{file}: the boxes, such as {boxes[0][1]}, may be left,top,width,height or x1,y1,x2,y2. "
        "Rename the column to bbox_xywh or bbox_xyxy."
    )


def format_box_reference(path: str, box: Coordinates, convention: str) -> str:
    """Return the image reference of a box in the given convention.

    Raises:
        InputError: If the box has no area.
    """
    left, top, width, height = box
    if convention == "xyxy":
        width, height = width - left, height - top
    elif convention == "cxcywh":
        left, top = left - width / 2, top - height / 2
    if width <= 0 or height <= 0:
        raise InputError(f"the box {box} has no area as {convention}. Correct it, or rename the columns.")
    return format_image_reference(path, (left, top, width, height))
