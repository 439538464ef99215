import numpy as np
import pytest

from ams_mm.retrieval import Entry, Gallery
from ams_mm.retrieval.gallery import StoredEntry
from tools.benchmarks.ranking import generate_embeddings


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "gallery.db", "model", create=True) as opened:
        yield opened


@pytest.fixture(scope="session")
def generate_columns():
    """Return a function that generates keys, embeddings, identities (ten entries each), cameras and times."""

    def generate(count, dimension=30):
        rows = np.arange(count)
        embeddings = generate_embeddings(rows // 10, rows % 4, dimension, noise=1).numpy()
        identities = [f"person-{row // 10:04}" for row in rows]
        return [f"crop-{row:05}" for row in rows], embeddings, identities, rows % 4, rows * 1.5

    return generate


@pytest.fixture(scope="session")
def build_tracked_record():
    """Return a function that builds the record of a crop from tracking."""

    def build(key, embedding, run, tracklet, identity):
        span = dict(video="door.mp4", start_seconds=1.0, end_seconds=2.5)
        entry = Entry(key, identity, "door", None, run=run, tracklet=tracklet, **span)
        return StoredEntry(entry, np.asarray(embedding, np.float32), b"digest")

    return build
