"""Validation of embeddings, and their cosine similarities in true fp32 and bounded memory."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from ams_mm.errors import InputError, format_truncated_list

type Values = Tensor | ArrayLike
#: Slices of consecutive queries, each with its scores against the whole gallery. The consumer may overwrite the scores.
type ScoreRows = Iterator[tuple[slice, Tensor]]

MAX_BUFFERED_SCORES = 2**27
BLOCK_ROWS = 2048
#: The widest tile of a matrix product kernel, in fp32 columns: four AVX-512 registers.
KERNEL_TILE_WIDTH = 64
_PRECISION_LOCK = threading.Lock()


def iter_slices(total: int, max_length: int) -> list[slice]:
    """Partition ``range(total)`` into the fewest slices of near-equal length.

    Args:
        total: The number of items.
        max_length: The largest length of a slice. A value below 1 counts as 1.

    Returns:
        Consecutive slices; none if ``total`` is 0.
    """
    count = -(-total // max(max_length, 1))
    return [slice(total * index // count, total * (index + 1) // count) for index in range(count)]


def as_embeddings(values: Values, name: str = "embeddings") -> Tensor:
    """Convert embeddings to a tensor, without a copy where the strides allow it.

    Args:
        values: ``[N, D]`` embeddings.
        name: The name of ``values`` in error messages.

    Returns:
        A detached ``[N, D]`` tensor.

    Raises:
        InputError: If ``values`` is not a matrix, or has no columns.
    """
    matrix = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.require(values, None, ["C", "W"]))
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"The {name} have shape {list(matrix.shape)}. Pass one row per image, [N, D].")
    return matrix


def as_labels(values: Values | Sequence[object], count: int, name: str, dtype: type | None = None) -> np.ndarray:
    """Convert one label per embedding to an array.

    Args:
        values: The labels.
        count: The number of embeddings.
        name: The name of ``values`` in error messages.
        dtype: The array's type. By default NumPy infers it.

    Returns:
        An array of shape ``[count]``.

    Raises:
        InputError: If ``values`` has another shape.
    """
    labels = np.asarray(values.cpu().numpy() if isinstance(values, Tensor) else values, dtype)
    if labels.shape != (count,):
        raise InputError(f"{name} has shape {list(labels.shape)}. Pass one value for each of the {count:,} embeddings.")
    return labels


def compute_inverse_norms(matrix: Tensor, name: str = "embeddings") -> Tensor:
    """Compute the factor that scales each row to unit length.

    Args:
        matrix: ``[N, D]`` embeddings.
        name: The name of ``matrix`` in error messages.

    Returns:
        ``[N]`` fp32 factors; 0 for a zero row.

    Raises:
        InputError: If a row contains NaN or infinity.
    """
    norms = torch.cat([torch.linalg.vector_norm(block.float().contiguous(), dim=1) for block in matrix.split(4096)])
    if invalid_rows := (~norms.isfinite()).nonzero().flatten().tolist():
        raise InputError(
            f"The {name} contain NaN or infinite values (row {format_truncated_list(invalid_rows)}). "
            "Check that the model did not diverge or overflow in half precision."
        )
    return torch.where(norms > 0, 1 / norms, 0)


def normalize_rows(values: Values, name: str = "embeddings") -> Tensor:
    """Scale each row to unit length. A zero row stays zero.

    Args:
        values: ``[N, D]`` embeddings.
        name: The name of ``values`` in error messages.

    Returns:
        A contiguous fp32 copy, ``[N, D]``.

    Raises:
        InputError: If ``values`` is not a finite matrix.
    """
    matrix = as_embeddings(values, name)
    return (matrix.float() * compute_inverse_norms(matrix, name)[:, None]).contiguous()


def multiply_fp32(left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.T`` in true fp32, regardless of autocast, TF32 and bf16 settings.

    Args:
        left: ``[M, D]``.
        right: ``[N, D]``, on the same device.

    Returns:
        The ``[M, N]`` fp32 product.
    """
    left, right = left.float().contiguous(), right.float().contiguous()
    with torch.autocast(left.device.type, enabled=False):
        if left.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
            # Disabling TF32 here would mix PyTorch's two interfaces to that setting, which raises an error.
            return (left.double() @ right.double().T).float()
        if not (left.is_cpu and torch.backends.mkldnn.is_available() and len(left) and len(right)):
            return left @ right.T
        # `@` dispatches to MKL, which is slow on AMD processors. oneDNN uses the widest vectors on every processor.
        settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        with _PRECISION_LOCK:
            previous_precision, settings.fp32_precision = settings.fp32_precision, "ieee"
            try:
                return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
            finally:
                settings.fp32_precision = previous_precision


def split_aligned_blocks(total: int, max_length: int) -> list[slice]:
    """Cover ``range(total)`` with blocks of one length, which is a multiple of ``KERNEL_TILE_WIDTH``.

    A product kernel computes the columns after its last full tile with other instructions, which may sum in another
    order, and it selects its blocking by shape. Identical rows therefore get identical products only if all blocks have
    one shape and no partial tile. Read each block with ``get_padded_block``.

    Args:
        total: The number of rows, from 1.
        max_length: The largest length of a block, before it is rounded up.

    Returns:
        Consecutive slices. The last may extend past ``total``.
    """
    block_count = -(-total // max_length)
    length = -(-total // (KERNEL_TILE_WIDTH * block_count)) * KERNEL_TILE_WIDTH
    return [slice(start, start + length) for start in range(0, total, length)]


def get_padded_block(matrix: Tensor, block: slice) -> Tensor:
    """Read a block of rows that may extend past the end of a matrix.

    Args:
        matrix: ``[N, D]``.
        block: A slice from ``split_aligned_blocks``.

    Returns:
        ``matrix[block]``, followed by a zero row for each index from N.
    """
    padding = block.stop - len(matrix)
    return functional.pad(matrix[block], (0, 0, 0, padding)) if padding > 0 else matrix[block]


def iter_cosine_rows(query: Tensor, gallery: Tensor) -> ScoreRows:
    """Compute the cosine matrix in chunks of queries, without copying the whole gallery.

    Args:
        query: ``[Q, D]`` embeddings of any length.
        gallery: ``[G, D]`` embeddings, on the same device.

    Yields:
        A slice of the queries and their ``[rows, G]`` fp32 cosines. The next chunk reuses the buffer.

    Raises:
        InputError: If an embedding is not finite.
    """
    query_scale = compute_inverse_norms(query, "query embeddings")
    gallery_scale = compute_inverse_norms(gallery, "gallery embeddings")
    chunks = iter_slices(len(query), min(MAX_BUFFERED_SCORES // len(gallery), BLOCK_ROWS // 2))
    buffer = query_scale.new_empty(max(rows.stop - rows.start for rows in chunks), len(gallery))
    blocks = split_aligned_blocks(len(gallery), BLOCK_ROWS)
    for rows in chunks:
        unit_queries = query[rows].float() * query_scale[rows, None]
        scores = buffer[: len(unit_queries)]
        for block in blocks:
            products = multiply_fp32(unit_queries, get_padded_block(gallery, block))
            torch.mul(products[:, : len(gallery) - block.start], gallery_scale[block], out=scores[:, block])
        yield rows, scores


def count_at_least(scores: Tensor, thresholds: Tensor) -> Tensor:
    """Count the scores of each row that reach each of that row's thresholds.

    Args:
        scores: ``[N, G]``.
        thresholds: ``[N, T]``. The count for an infinite threshold is undefined.

    Returns:
        ``[N, T]`` int64 counts.
    """
    if scores.device.type != "cpu":
        return scores.shape[1] - torch.searchsorted(scores.sort().values, thresholds.contiguous())
    # NumPy's vectorized sort is many times faster than torch's, and only scores above the lowest threshold need it.
    score_array, threshold_array, counts = scores.numpy(), thresholds.numpy(), np.empty(thresholds.shape, np.int64)
    min_thresholds = np.where(np.isfinite(threshold_array), threshold_array, np.inf).min(axis=1)

    def count_rows(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            candidates = score_array[row].compress(score_array[row] >= min_thresholds[row])
            candidates.sort()
            counts[row] = len(candidates) - candidates.searchsorted(threshold_array[row])

    thread_count = min(torch.get_num_threads(), 1 + scores.shape[1] // 16384)  # short rows contend for the GIL
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(count_rows, iter_slices(len(scores), -(-len(scores) // thread_count))))
    return torch.from_numpy(counts)
