"""Embedding image files into a gallery."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import batched, chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from ams_mm.apis.calibrate import load_calibration
from ams_mm.apis.gallery import RUN_SEPARATOR, get_run_directory, resolve_key
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import MAX_FILE_BYTES, split_image_reference
from ams_mm.parsers.labels import Crop
from ams_mm.retrieval.calibration import Calibration
from ams_mm.retrieval.gallery import Entry, Gallery, StoredEntry
from ams_mm.retrieval.gallery.entries import normalize_label

if TYPE_CHECKING:
    from ams_mm.apis.embedder import Embedder

#: Paths are resolved and files are hashed one chunk at a time, so that embedding starts at once on a long list.
CHUNK_SIZE = 8192
#: An interrupted job loses at most this many embeddings.
COMMIT_SIZE = 1024
#: An entry without a digest is taken to be of the same image if a new embedding has this cosine with it.
MIN_SAME_IMAGE_COSINE = 0.99
_LABELS = ("identity", "camera", "time")


@dataclass
class AddResult:
    """The outcome of :func:`add_crops`.

    Attributes:
        counts: The number of entries that were ``"added"``, ``"replaced"`` because their image changed, or
            ``"relabeled"``. The other crops were already stored.
        conflicting_keys: The keys of unchanged images whose stored labels differ from the given ones, and were kept.
        earlier_runs: The runs in the gallery that ``ams track`` wrote earlier to the directories that were added.
    """

    counts: Counter[str] = field(default_factory=Counter)
    conflicting_keys: list[str] = field(default_factory=list)
    earlier_runs: list[str] = field(default_factory=list)


class _Candidate(NamedTuple):
    """A crop's entry and image digest, and what the gallery stores under its key."""

    entry: Entry
    digest: bytes | None
    stored: StoredEntry | None


def add_crops(
    embedder: "Embedder",
    gallery_path: FilePath,
    crops: Sequence[Crop],
    calibration_path: FilePath | None = None,
    *,
    use_mtime: bool = False,
) -> AddResult:
    """Embed the crops that are new or have changed into a gallery, which is created if it is missing.

    An entry's key is the real path of its image. If the image is unchanged, the entry keeps its labels and gains those
    that it lacks; only a newer tracking run overwrites them. If the image has changed, the entry is replaced.

    Args:
        embedder: The model.
        gallery_path: The gallery.
        crops: The images and their labels.
        calibration_path: The calibration whose offsets are subtracted.
        use_mtime: Whether each crop's time is the modification time of its file.

    Returns:
        What was added, replaced and kept.

    Raises:
        InputError: If an image is unreadable, or the gallery has another model or calibration. Earlier commits remain.
    """
    calibration = load_calibration(calibration_path, embedder.fingerprint, crops)
    get_run_name = cache(_compute_run_name)
    result, runs = AddResult(), set()
    with (
        Gallery(gallery_path, calibration.model, calibration.debiasing_fingerprint, create=True) as gallery,
        tqdm(total=len(crops), desc="Adding", unit="img", disable=len(crops) <= CHUNK_SIZE or None) as progress,
    ):
        for chunk in batched(crops, CHUNK_SIZE):
            entries = [_build_entry(crop, get_run_name, use_mtime) for crop in chunk]
            runs |= {entry.run for entry in entries if entry.run}
            candidates = list(_iter_outdated(gallery, entries, result))
            embeddings = chain.from_iterable(embedder.stream([candidate.entry.key for candidate in candidates]))
            for batch in batched(zip(candidates, embeddings, strict=True), COMMIT_SIZE):
                _commit_batch(gallery, calibration, batch, result)
            progress.update(len(chunk))
        if directories := set(map(get_run_directory, runs)):
            other_runs = sorted(gallery.get_info().runs.keys() - runs)
            result.earlier_runs = [run for run in other_runs if get_run_directory(run) in directories]
    return result


def _compute_run_name(manifest: str) -> str:
    digest = (_compute_digest(manifest) or b"").hex()[:8]
    return f"{os.path.dirname(os.path.realpath(manifest))}{RUN_SEPARATOR}{digest}"


def _compute_digest(path: str) -> bytes | None:
    """Hash a file. None means that it is unreadable, which decoding reports if the file is needed."""
    try:
        with open(path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            return hashlib.sha256(stream.read(min(size, MAX_FILE_BYTES))).digest()[:16]
    except OSError:
        return None


def _build_entry(crop: Crop, get_run_name: Callable[[str], str], use_mtime: bool) -> Entry:
    time = os.path.getmtime(split_image_reference(crop.path)[0]) if use_mtime else crop.time
    entry = Entry(resolve_key(crop.path), normalize_label(crop.identity), normalize_label(crop.camera), time)
    if (tracklet := crop.tracklet) is None:
        return entry
    return replace(
        entry,
        run=get_run_name(tracklet.manifest),
        tracklet=tracklet.number,
        video=tracklet.video,
        start_seconds=tracklet.start_seconds,
        end_seconds=tracklet.end_seconds,
    )


def _iter_outdated(gallery: Gallery, entries: list[Entry], result: AddResult) -> Iterator[_Candidate]:
    """Yield the entries that must be embedded: all but those stored with the same image and nothing new to label."""
    unique_entries: dict[str, Entry] = {}
    for entry in entries:
        unique_entries.setdefault(entry.key, entry)
    stored_entries = gallery.find_entries(unique_entries)
    get_digest = lru_cache(64)(_compute_digest)  # the crops of a frame share its file
    for key, entry in unique_entries.items():
        digest, stored = get_digest(split_image_reference(key)[0]), stored_entries.get(key)
        if stored and digest in (None, stored.digest) and _merge_labels(stored.entry, entry) == stored.entry:
            _record_conflict(stored.entry, entry, result)
        else:
            yield _Candidate(entry, digest, stored)


def _commit_batch(
    gallery: Gallery, calibration: Calibration, batch: Sequence[tuple[_Candidate, np.ndarray]], result: AddResult
) -> None:
    entries = []
    for candidate, embedding in batch:
        entry, stored = candidate.entry, candidate.stored
        if stored is None:
            result.counts["added"] += 1
        elif not _is_same_image(stored, candidate.digest, embedding, calibration):
            result.counts["replaced"] += 1
        else:
            entry = _merge_labels(stored.entry, entry)
            result.counts["relabeled"] += entry != stored.entry
            _record_conflict(entry, candidate.entry, result)
        entries.append(entry)
    candidates, embeddings = zip(*batch, strict=True)
    debiased = calibration.apply(np.stack(embeddings), np.array([entry.camera for entry in entries])).numpy()
    gallery.upsert(list(map(StoredEntry, entries, debiased, (candidate.digest for candidate in candidates))))


def _is_same_image(stored: StoredEntry, digest: bytes | None, embedding: np.ndarray, calibration: Calibration) -> bool:
    if stored.digest is not None:
        return stored.digest == digest
    debiased = calibration.apply(embedding[None], np.array([stored.entry.camera])).numpy()[0]
    return float(debiased @ stored.embedding) >= MIN_SAME_IMAGE_COSINE


def _merge_labels(stored: Entry, given: Entry) -> Entry:
    if given.run not in (None, stored.run):
        return given
    return replace(stored, **{name: getattr(given, name) for name in _LABELS if getattr(stored, name) is None})


def _record_conflict(kept: Entry, given: Entry, result: AddResult) -> None:
    if any(getattr(given, name) not in (None, getattr(kept, name)) for name in _LABELS):
        result.conflicting_keys.append(kept.key)
