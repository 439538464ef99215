"""Conversion of samples with more than 8 bits. A white level that the file does not declare is never guessed."""

import numpy as np
from numpy.typing import NDArray

from ams_mm.errors import InputError


def convert_to_uint8(samples: np.ndarray, bit_depth: int = 16) -> NDArray[np.uint8]:
    """Convert floating-point samples in [0, 1], or integer samples of ``bit_depth`` bits, to 8 bits.

    Args:
        samples: Gray or color samples of any shape, without alpha.
        bit_depth: The declared depth of integer samples, from 9 to 16.

    Returns:
        An array of the same shape.

    Raises:
        InputError: If the samples exceed that range. Also if integers stay in its lowest quarter and are not scaled
            8-bit values: 10-, 12- and 14-bit data in a 16-bit file cannot be told from a dark image.
    """
    minimum, maximum = samples.min(), samples.max()
    is_float = samples.dtype.kind == "f"
    white_level = 1 if is_float else (1 << bit_depth) - 1
    description = f"{samples.dtype.name} samples range from {minimum:g} to {maximum:g}"
    if not 0 <= minimum <= maximum <= white_level:
        raise InputError(f"{description}, outside 0 to {white_level}; convert the image to 8 bits")
    if is_float:
        return np.rint(samples * 255).astype(np.uint8)
    shift = bit_depth - 8
    if maximum <= white_level // 4 and (samples % (1 << shift)).any() and (samples % 257).any():
        raise InputError(f"{description} of {white_level}, so the bit depth is unknown; convert the image to 8 bits")
    return (samples >> shift).astype(np.uint8)
