"""The second pass over a recording: cutting, storing and embedding the selected crops."""

import hashlib
import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from ams_mm.fileio.images import Pixels
from ams_mm.tracking.association import EmbeddedFragments
from ams_mm.tracking.cache import compute_cache_key, open_cache
from ams_mm.tracking.cameras import Camera
from ams_mm.tracking.detections import Detections, Indices, cut_crop
from ams_mm.tracking.fragments import Fragments
from ams_mm.tracking.pairs import Embeddings
from ams_mm.tracking.scanning import iter_frames_with_progress

#: Maps RGB crops to ``[N, D]`` unit embeddings.
type EmbedFunction = Callable[[list[Pixels]], Embeddings]

#: Crops are embedded and committed in batches of this size.
BATCH_CROPS = 64
#: A stored crop is scaled down to fit this (width, height).
MAX_CROP_SIZE = (384, 512)
_SCHEMA = "key TEXT, row INTEGER, embedding BLOB, jpeg BLOB, PRIMARY KEY (key, row)"


class CropStore:
    """The crops of a run and their embeddings, on disk. Create one with ``open_crop_store``."""

    def __init__(self, cache: sqlite3.Connection, embed: EmbedFunction, fingerprint: str, dimensions: int) -> None:
        self._cache, self._embed, self._fingerprint, self._dimensions = cache, embed, fingerprint, dimensions
        self._keys: dict[str, str] = {}

    def embed_fragments(self, camera: Camera, fragments: Fragments, show_progress: bool) -> EmbeddedFragments:
        """Store and embed the selected crops that are not stored yet, and average them per fragment.

        Args:
            camera: The camera to decode.
            fragments: Its fragments.
            show_progress: Whether to show a progress bar on a terminal.

        Returns:
            The fragments with their embeddings. A crop whose frame does not decode is left out.
        """
        detections = fragments.detections
        digest = hashlib.sha256(detections.frames.tobytes() + detections.boxes.tobytes()).hexdigest()
        key = self._keys[camera.name] = compute_cache_key(camera.source.files, self._fingerprint, digest)
        owners = np.full(len(detections), -1)
        for index, rows in enumerate(fragments.rows):
            owners[fragments.select_crops(rows)] = index

        stored_rows = [row for (row,) in self._cache.execute("SELECT row FROM entries WHERE key = ?", [key])]
        pending_rows = np.setdiff1d(np.flatnonzero(owners >= 0), stored_rows)
        for batch in batched(_iter_crops(camera, detections, pending_rows, show_progress), BATCH_CROPS):
            embeddings = self._embed([crop for _, crop in batch]).astype("<f4")
            with self._cache:
                for (row, crop), embedding in zip(batch, embeddings, strict=True):
                    values = [key, row, embedding.tobytes(), _encode_jpeg(crop)]
                    self._cache.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", values)

        sums = np.zeros((len(fragments.rows), self._dimensions), np.float32)
        weights, has_crop = np.zeros(len(fragments.rows)), np.zeros(len(detections), bool)
        for row, blob in self._cache.execute("SELECT row, embedding FROM entries WHERE key = ? ORDER BY row", [key]):
            if owners[row] >= 0:
                sums[owners[row]] += fragments.quality[row] * np.frombuffer(blob, "<f4")
                weights[owners[row]] += fragments.quality[row]
                has_crop[row] = True
        return EmbeddedFragments(fragments, sums, weights, has_crop)

    def get_jpeg(self, camera: Camera, row: int) -> bytes:
        """Return the stored crop of a row of the camera's detections."""
        query = "SELECT jpeg FROM entries WHERE key = ? AND row = ?"
        return self._cache.execute(query, [self._keys[camera.name], row]).fetchone()[0]


@contextmanager
def open_crop_store(
    cache_directory: Path, embed: EmbedFunction, fingerprint: str, dimensions: int
) -> Iterator[CropStore]:
    """Open the store. Its file holds personal data, so it is deleted once the block succeeds.

    Args:
        cache_directory: The directory of the file.
        embed: The model.
        fingerprint: The model's fingerprint.
        dimensions: The length of an embedding.
    """
    path = cache_directory / "crops.sqlite"
    with open_cache(path, _SCHEMA) as cache:
        yield CropStore(cache, embed, fingerprint, dimensions)
    path.unlink()


def _iter_crops(
    camera: Camera, detections: Detections, rows: Indices, show_progress: bool
) -> Iterator[tuple[int, Pixels]]:
    if not len(rows):
        return
    selected = detections[rows]
    for frame in iter_frames_with_progress(camera, "embedding", show_progress):
        span = selected.get_frame_slice(frame.number)
        if span.start < span.stop and (pixels := frame.load_pixels()) is not None:
            for row, box in zip(rows[span].tolist(), selected.boxes[span], strict=True):
                yield row, cut_crop(pixels, box)


def _encode_jpeg(crop: Pixels) -> bytes:
    image, stream = Image.fromarray(crop), io.BytesIO()
    image.thumbnail(MAX_CROP_SIZE)
    image.save(stream, "JPEG", quality=95, subsampling=0)
    return stream.getvalue()
