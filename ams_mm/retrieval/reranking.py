"""k-reciprocal re-ranking (Zhong, Zheng, Cao and Li, CVPR 2017) on sparse matrices."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from tqdm import tqdm

from ams_mm.retrieval.similarity import (
    ScoreRows,
    compute_inverse_norms,
    get_padded_block,
    iter_cosine_rows,
    iter_slices,
    multiply_fp32,
    split_aligned_blocks,
)

#: The length of the reciprocal neighbor lists, the neighbors that are averaged, and the original distance's weight.
K1, K2, LAMBDA = 20, 6, 0.3
TILE_ROWS = 2048


class Reranker:
    """The k-reciprocal encoding of each image, from which re-ranked scores are computed in chunks of queries.

    Memory is linear in the number of images. Neighbors that tie across the end of a neighbor list are all excluded
    from it, so the result does not depend on the order of the images.

    Args:
        query: ``[Q, D]`` embeddings.
        gallery: ``[G, D]`` embeddings. If they equal ``query``, each image is encoded once.

    Raises:
        InputError: If an embedding is not finite.
    """

    def __init__(self, query: Tensor, gallery: Tensor) -> None:
        self.query, self.gallery = query, gallery
        inputs = {"query embeddings": query, "gallery embeddings": gallery}
        if query.dtype == gallery.dtype and torch.equal(query, gallery):
            del inputs["query embeddings"]
        scale = torch.cat([compute_inverse_norms(embeddings, name) for name, embeddings in inputs.items()])
        unit_embeddings = torch.cat(list(inputs.values())).float().contiguous().mul_(scale[:, None])
        image_count = len(unit_embeddings)
        cosines, neighbors, min_cosines = find_nearest_neighbors(unit_embeddings, K1 + 2)
        # The squared Euclidean distance over the row's maximum equals (1 - cosine) / max_distances.
        self.max_distances = (1 - min_cosines).clamp_(min=1e-6)

        def build_adjacency(length: int) -> sparse.csr_array:
            is_member = cosines[:, :length] > cosines[:, length, None]
            pairs = is_member.nonzero()[0], neighbors[:, :length][is_member]
            return sparse.csr_array((np.ones(is_member.sum(), np.float32), pairs), shape=(image_count, image_count))

        encoding = _expand_reciprocal_sets(build_adjacency(K1 + 1), build_adjacency(round(K1 / 2) + 1))
        max_distances = np.repeat(self.max_distances.cpu().numpy(), np.diff(encoding.indptr))
        encoding.data = np.exp((_compute_pair_cosines(encoding, unit_embeddings) - 1) / max_distances)
        encoding = _normalize_row_sums(build_adjacency(K2)) @ _normalize_row_sums(encoding)
        self.query_encoding = encoding[: len(query)]
        self.inverted_index = encoding[image_count - len(gallery) :].T.tocsr()

    def iter_score_rows(self) -> ScoreRows:
        """Compute the re-ranked scores in chunks of queries.

        Yields:
            A slice of the queries and one minus their ``[rows, G]`` distances. The next chunk reuses the buffer.
        """
        for rows, scores in iter_cosine_rows(self.query, self.gallery):
            scores.sub_(1).mul_(LAMBDA / self.max_distances[rows, None]).add_(LAMBDA)
            for chunk in iter_slices(len(scores), 64):
                chunk_rows = slice(rows.start + chunk.start, rows.start + chunk.stop)
                intersections = torch.from_numpy(self._compute_intersections(chunk_rows)).to(scores.device)
                scores[chunk].addcdiv_(intersections, 2 - intersections, value=1 - LAMBDA)
            yield rows, scores

    def _compute_intersections(self, rows: slice) -> np.ndarray:
        """Sum the elementwise minima between the encodings of these queries and of every gallery item."""
        queries = self.query_encoding[rows]
        postings = self.inverted_index[queries.indices]
        minima = np.minimum(postings.data, np.repeat(queries.data, np.diff(postings.indptr)))
        shape = queries.shape[0], len(self.gallery)
        return sparse.csr_array((minima, postings.indices, postings.indptr[queries.indptr]), shape=shape).toarray()


def find_nearest_neighbors(unit_embeddings: Tensor, count: int) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """Find each embedding's nearest neighbors among all of them, exactly and in linear memory.

    Args:
        unit_embeddings: ``[N, D]`` embeddings of unit length.
        count: The number of neighbors, the embedding itself included.

    Returns:
        The ``[N, count]`` cosines in descending order (+inf for the embedding itself, -inf past the N-th), their
        ``[N, count]`` row indices, and each embedding's lowest cosine with any other, ``[N]``.
    """
    image_count = len(unit_embeddings)
    top_cosines = unit_embeddings.new_full((image_count, count), -torch.inf)
    top_indices = torch.zeros_like(top_cosines, dtype=torch.int64)
    min_cosines = unit_embeddings.new_ones(image_count)

    def merge_tile(rows: slice, first_column: int, tile: Tensor) -> None:
        values, indices = tile.topk(min(count, tile.shape[1]), sorted=False)
        top_cosines[rows], selected = torch.cat([top_cosines[rows], values], dim=1).topk(count)
        top_indices[rows] = torch.cat([top_indices[rows], indices + first_column], dim=1).gather(1, selected)

    blocks = split_aligned_blocks(image_count, TILE_ROWS)
    # The matrix is symmetric, so each tile above the diagonal is used for its rows and for its columns.
    tiles = [(rows, columns) for index, rows in enumerate(blocks) for columns in blocks[index:]]
    for rows, columns in tqdm(tiles, desc="Finding neighbors", disable=None, leave=False, delay=2):
        tile = multiply_fp32(get_padded_block(unit_embeddings, rows), get_padded_block(unit_embeddings, columns))
        tile = tile[: image_count - rows.start, : image_count - columns.start]
        min_cosines[rows] = min_cosines[rows].minimum(tile.amin(dim=1))
        if rows == columns:
            tile.fill_diagonal_(torch.inf)
        else:
            min_cosines[columns] = min_cosines[columns].minimum(tile.amin(dim=0))
            merge_tile(columns, rows.start, tile.T)
        merge_tile(rows, columns.start, tile)
    return top_cosines.cpu().numpy(), top_indices.cpu().numpy(), min_cosines


def _expand_reciprocal_sets(adjacency: sparse.csr_array, half_adjacency: sparse.csr_array) -> sparse.csr_array:
    """Add to each reciprocal set those of its members' half-length sets that lie over two thirds inside it."""
    full_sets, half_sets = (matrix.multiply(matrix.T).tocsr() for matrix in (adjacency, half_adjacency))
    overlaps = (full_sets @ half_sets.T).multiply(full_sets).tocsr()
    overlaps.data = (3 * overlaps.data > 2 * np.diff(half_sets.indptr)[overlaps.indices]).astype(np.float32)
    overlaps.eliminate_zeros()
    return (full_sets + overlaps @ half_sets).tocsr()


def _compute_pair_cosines(pairs: sparse.csr_array, unit_embeddings: Tensor) -> np.ndarray:
    """Compute the cosine of each (row, column) pair that is stored in ``pairs``."""
    device = unit_embeddings.device
    rows = torch.from_numpy(np.repeat(np.arange(len(unit_embeddings)), np.diff(pairs.indptr))).to(device)
    columns = torch.from_numpy(pairs.indices).to(device)
    cosines = unit_embeddings.new_empty(len(rows))
    # On a CPU the gathered rows should fit in the cache.
    for chunk in iter_slices(len(rows), (2**17 if device.type == "cpu" else 2**26) // unit_embeddings.shape[1]):
        left, right = (unit_embeddings.index_select(0, indices[chunk]) for indices in (rows, columns))
        cosines[chunk] = left.mul_(right).sum(dim=1)
    return cosines.cpu().numpy()


def _normalize_row_sums(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix
