"""The identities of a live site: their appearance, who was seen with whom, and the threshold that follows."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from ams_mm.retrieval.similarity import normalize_rows
from ams_mm.tracking.camera_bias import PRIOR_STRANGER_COSINE, fit_camera_offsets
from ams_mm.tracking.detections import Floats, Indices
from ams_mm.tracking.pairs import Embeddings
from ams_mm.tracking.threshold import NonMatchModel

#: Beyond this many identities, the one that was seen least recently is forgotten.
MAX_IDENTITIES = 2000
#: The offsets and the threshold are refitted after the crop count grows by a tenth, or by this many crops.
MAX_REFIT_INTERVAL = 128
#: An identity merges into another if fewer than this many strangers are expected to be as similar.
MAX_EXPECTED_FALSE_MATCHES = 0.05


@dataclass(eq=False)
class Identity:
    """One person, as far as the tracker knows.

    Attributes:
        number: The ID, or None while it is undecided.
        samples: For each camera, the quality-weighted sum of the crops' embeddings, and the sum of the qualities.
        companions: The identities that have shared a frame with this one.
        embedding: The debiased unit embedding. It is current for the identities in the memory.
    """

    number: int | None = None
    samples: dict[str, tuple[Embeddings, float]] = field(default_factory=dict)
    companions: set["Identity"] = field(default_factory=set)
    embedding: Embeddings = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def weight(self) -> float:
        """The sum of the qualities of all crops."""
        return sum(weight for _, weight in self.samples.values())


class IdentityMemory:
    """Keeps the numbered identities, and matches others against them.

    Args:
        threshold: A fixed cosine similarity for a match, or None to derive it from identities that share a frame.
    """

    def __init__(self, threshold: float | None) -> None:
        self._threshold = threshold
        self._identities: dict[Identity, None] = {}  # from the least to the most recently seen
        self._offsets: dict[str | None, Embeddings] = {}
        self._last_number = self._crop_count = self._next_refit = 0
        self.non_match_model = NonMatchModel.fit(
            np.zeros((1, 1), np.float32), _to_pair_array([]), PRIOR_STRANGER_COSINE
        )

    def add_crop(self, identity: Identity, camera: str, embedding: Embeddings, quality: float) -> None:
        """Add the unit embedding of a crop to an identity."""
        self._crop_count += 1
        if self._identities and self._crop_count >= self._next_refit:
            self._refit()
        self._add_samples(identity, {camera: (quality * embedding, quality)})

    def record_frame(self, identities: list[Identity]) -> None:
        """Record that these numbered identities are in one frame."""
        for first, second in combinations(identities, 2):
            first.companions.add(second)
            second.companions.add(first)
        for identity in identities:
            self._identities[identity] = self._identities.pop(identity, None)
        while len(self._identities) > MAX_IDENTITIES:
            self._forget(next(iter(self._identities)))

    def register(self, identity: Identity) -> None:
        """Give an undecided identity the next unused ID."""
        self._last_number += 1
        identity.number = self._last_number
        self._identities[identity] = None

    def merge(self, source: Identity, target: Identity) -> None:
        """Move the crops and companions of ``source`` to ``target``, and forget ``source``."""
        self._add_samples(target, source.samples)
        for companion in source.companions:
            companion.companions.add(target)
            target.companions.add(companion)
        self._forget(source)

    def find_match(self, identity: Identity, excluded: set[Identity]) -> Identity | None:
        """Return the most similar other identity if it is similar enough, and neither a companion nor ``excluded``."""
        excluded = excluded | identity.companions | {identity}
        candidates = [other for other in self._identities if other not in excluded]
        if not candidates:
            return None
        cosines = self.compute_cosines(identity, candidates)
        if self._threshold is None:
            false_match_rate = self.non_match_model.compute_false_match_rate(np.asarray(cosines.max()))
            is_match = bool(len(candidates) * false_match_rate < MAX_EXPECTED_FALSE_MATCHES)
        else:
            is_match = bool(cosines.max() >= self._threshold)
        return candidates[cosines.argmax()] if is_match else None

    def compute_cosines(self, identity: Identity, others: list[Identity]) -> Floats:
        """Return the debiased cosine similarity of ``identity`` to each of one or more numbered identities."""
        self._debias(identity)
        return (np.stack([other.embedding for other in others]) @ identity.embedding).astype(np.float64)

    def _forget(self, identity: Identity) -> None:
        self._identities.pop(identity, None)
        for companion in identity.companions:
            companion.companions.discard(identity)
        identity.companions.clear()

    def _add_samples(self, identity: Identity, samples: dict[str, tuple[Embeddings, float]]) -> None:
        for camera, (total, weight) in samples.items():
            previous_total, previous_weight = identity.samples.get(camera, (0, 0))
            identity.samples[camera] = total + previous_total, weight + previous_weight
        self._debias(identity)

    def _debias(self, identity: Identity) -> None:
        shared_offset = self._offsets.get(None, 0)
        embedding = np.sum(
            [
                total - weight * self._offsets.get(camera, shared_offset)
                for camera, (total, weight) in identity.samples.items()
            ],
            axis=0,
        )
        identity.embedding = embedding / max(np.linalg.norm(embedding), 1e-12)

    def _refit(self) -> None:
        self._next_refit = self._crop_count + min(1 + self._crop_count // 10, MAX_REFIT_INTERVAL)
        identities = list(self._identities)
        rows = {key: row for row, key in enumerate((item, camera) for item in identities for camera in item.samples)}
        indices = {identity: index for index, identity in enumerate(identities)}
        pairs = [
            (first, second) for first in identities for second in first.companions if indices[first] < indices[second]
        ]
        row_pairs = [(rows[a, camera], rows[b, camera]) for a, b in pairs for camera in a.samples.keys() & b.samples]
        unit = normalize_rows(np.stack([identity.samples[camera][0] for identity, camera in rows]))
        fitted, stranger_cosine = fit_camera_offsets(
            unit, np.array([camera for _, camera in rows]), _to_pair_array(row_pairs)
        )
        self._offsets = dict(zip([*fitted.cameras, None], fitted.offsets.numpy(), strict=True))
        for identity in identities:
            self._debias(identity)
        embeddings = np.stack([identity.embedding for identity in identities])
        conflicts = _to_pair_array([(indices[first], indices[second]) for first, second in pairs])
        self.non_match_model = NonMatchModel.fit(embeddings, conflicts, stranger_cosine)


def _to_pair_array(pairs: list[tuple[int, int]]) -> Indices:
    return np.array(sorted(pairs), np.int64).reshape(-1, 2)
