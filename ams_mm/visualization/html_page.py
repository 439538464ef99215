"""Rendering of self-contained HTML pages from the Jinja templates in this directory."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from ams_mm.fileio.images import Pixels


def render_template(name: str, /, **context: Any) -> str:
    """Render a template, escaping all text. Templates can use the filters ``thousands`` and ``percent``.

    Args:
        name: The template's file name.
        **context: The template's variables.

    Returns:
        The page. A file name that is not valid Unicode has ``?`` for each invalid byte, so the page encodes as UTF-8.
    """
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(thousands="{:,}".format, percent=_format_percent)
    return environment.get_template(name).render(**context).encode(errors="replace").decode()


def encode_data_uri(pixels: Pixels) -> str:
    """Encode RGB pixels of shape (H, W, 3) as a JPEG ``data:`` URI."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=82, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _format_percent(fraction: float) -> str:
    return np.format_float_positional(100 * fraction, precision=3, fractional=False, trim="-") + "%"
