"""Rendering of search results as an image."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import IMAGE_SUFFIXES, Pixels, load_image, resize_image, split_image_reference
from ams_mm.fileio.output import write_atomically
from ams_mm.fileio.overwrite import OutputKind, check_output
from ams_mm.fileio.signatures import SEARCH_PICTURE_SIGNATURE

#: A path, an image reference, or RGB pixels of shape (H, W, 3).
type ImageSource = FilePath | Pixels
#: A query and its (image, caption) matches, best first.
type SearchRow = tuple[ImageSource, Sequence[tuple[ImageSource, str]]]

MAX_ROWS, MAX_MATCHES = 50, 20
_CROP_WIDTH, _CROP_HEIGHT, _SPACING, _LINE_HEIGHT, _MAX_CAPTION_LINES = 128, 256, 12, 15, 5
_ROW_HEIGHT = _CROP_HEIGHT + _MAX_CAPTION_LINES * _LINE_HEIGHT + _SPACING
_TEXT_COLOR, _PLACEHOLDER_COLOR = "#1c2330", "#e9ecf1"


def check_search_picture_path(path: FilePath, inputs: Iterable[FilePath | None] = (), overwrite: bool = False) -> None:
    """Check the destination of :func:`save_search_picture` before a search starts.

    Args:
        path: The output image.
        inputs: The files and image references that the search reads.
        overwrite: Whether a file that is not an earlier search picture may be replaced.

    Raises:
        InputError: If the suffix is not that of an image, or :func:`check_output` refuses the path.
    """
    if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"picture={str(path)!r} has no image suffix. Use one of {', '.join(IMAGE_SUFFIXES)}.")
    check_output(path, OutputKind.SEARCH_PICTURE, inputs, overwrite, "picture")


def save_search_picture(path: FilePath, rows: Sequence[SearchRow], overwrite: bool = False) -> None:
    """Write the result of :func:`render_search_picture` to a file.

    Args:
        path: The output image. Its suffix selects the format.
        rows: For each query, its image and its (image, caption) matches, best first.
        overwrite: Whether a file that is not an earlier search picture may be replaced. An image in ``rows`` never is.

    Raises:
        InputError: If :func:`check_search_picture_path` refuses ``path``.
    """
    images = (image for query, matches in rows for image in (query, *(match for match, _ in matches)))
    check_search_picture_path(path, (image for image in images if not isinstance(image, np.ndarray)), overwrite)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SEARCH_PICTURE_SIGNATURE
    with write_atomically(path) as temporary_path:
        render_search_picture(rows).save(temporary_path, exif=exif)


def render_search_picture(rows: Sequence[SearchRow]) -> Image.Image:
    """Draw each query with its captioned matches to its right, or "no match" if it has none.

    Beyond ``MAX_ROWS`` queries or ``MAX_MATCHES`` matches, a footnote states what is omitted. An image that cannot be
    read is drawn as a labeled placeholder.

    Args:
        rows: For each query, its image and its (image, caption) matches, best first.

    Returns:
        An RGB image.
    """
    visible_rows = rows[:MAX_ROWS]
    match_count = max((len(matches) for _, matches in visible_rows), default=0)
    footnotes = [f"First {MAX_ROWS} of {len(rows):,} queries"] * (len(rows) > MAX_ROWS)
    footnotes += [f"First {MAX_MATCHES} of {match_count:,} matches"] * (match_count > MAX_MATCHES)
    column_count = 1 + min(max(match_count, 1), MAX_MATCHES)
    footnotes_top = _SPACING + len(visible_rows) * _ROW_HEIGHT
    size = _get_column_left(column_count), footnotes_top + len(footnotes) * (_LINE_HEIGHT + _SPACING)
    canvas = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 11)
    for row_index, (query, matches) in enumerate(visible_rows):
        top = _SPACING + row_index * _ROW_HEIGHT
        query_name = "" if isinstance(query, np.ndarray) else Path(split_image_reference(query)[0]).name
        for column_index, (image, caption) in enumerate([(query, f"query\n{query_name}"), *matches[:MAX_MATCHES]]):
            left = _get_column_left(column_index)
            try:
                pixels = image if isinstance(image, np.ndarray) else load_image(image)
                canvas.paste(Image.fromarray(resize_image(pixels, (_CROP_HEIGHT, _CROP_WIDTH))), (left, top))
            except InputError:
                _draw_placeholder(draw, left, top, "unreadable")
            for line_index, line in enumerate(_wrap_caption(draw, caption)):
                draw.text((left, top + _CROP_HEIGHT + 3 + line_index * _LINE_HEIGHT), line, _TEXT_COLOR)
        if not matches:
            _draw_placeholder(draw, _get_column_left(1), top, "no match")
    for line_index, footnote in enumerate(footnotes):
        draw.text((_SPACING, footnotes_top + line_index * (_LINE_HEIGHT + _SPACING)), footnote, _TEXT_COLOR)
    return canvas


def _get_column_left(column_index: int) -> int:
    """Return a column's x coordinate. The spacing after the query is doubled."""
    return _SPACING + column_index * (_CROP_WIDTH + _SPACING) + (_SPACING if column_index else 0)


def _draw_placeholder(draw: ImageDraw.ImageDraw, left: int, top: int, text: str) -> None:
    draw.rectangle((left, top, left + _CROP_WIDTH - 1, top + _CROP_HEIGHT - 1), _PLACEHOLDER_COLOR)
    draw.text((left + _CROP_WIDTH / 2, top + _CROP_HEIGHT / 2), text, _TEXT_COLOR, anchor="mm")


def _wrap_caption(draw: ImageDraw.ImageDraw, caption: str) -> list[str]:
    """Wrap a caption to the crop's width, and truncate it with an ellipsis after ``_MAX_CAPTION_LINES`` lines."""
    lines = [""]
    for character in caption[: _MAX_CAPTION_LINES * _CROP_WIDTH]:
        if character == "\n":
            lines.append("")
        elif draw.textlength(lines[-1] + character) > _CROP_WIDTH:
            head, space, word = (lines[-1] + character).rpartition(" ")
            lines[-1:] = [head, word] if space else [lines[-1], character]
        else:
            lines[-1] += character
    if len(lines) > _MAX_CAPTION_LINES:
        lines[_MAX_CAPTION_LINES - 1 :] = [lines[_MAX_CAPTION_LINES - 1][:-1] + "…"]
    return lines
