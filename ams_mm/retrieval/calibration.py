"""A site's camera offsets and false-accept rates, stored in one file."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from ams_mm.errors import InputError, check_format_version
from ams_mm.fileio import FilePath
from ams_mm.fileio.output import write_atomically
from ams_mm.retrieval.debiasing import CameraOffsets
from ams_mm.retrieval.metrics import DISTRACTOR
from ams_mm.retrieval.similarity import Values, as_labels, normalize_rows
from ams_mm.retrieval.thresholds import FalseAcceptTable

FORMAT_VERSION = 1
METADATA_KEY = "ams_mm.calibration"
MAX_FILE_BYTES = 2**26
TABLE_NAMES = ("any_camera", "cross_camera")
TABLE_ARRAY_NAMES = ("scores", "sizes", "rates", "errors")


@dataclass(frozen=True, eq=False)
class Calibration:
    """Camera debiasing, false-accept rates, or both, for one model. Every method takes the model's raw embeddings.

    Example::

        calibration = Calibration(model_fingerprint).with_debiasing(unlabeled, cameras)
        calibration = calibration.with_thresholds(labeled, identities, labeled_cameras)
        calibration.save("site.safetensors")
        queries = calibration.apply(embeddings, query_cameras)
        gallery.search(queries, threshold=calibration.threshold(0.05, gallery.count()))

    Attributes:
        model: Any text that identifies the model.
        debiasing: The camera offsets, if fitted.
        any_camera: The false-accept rates over all pairs of different identities, if fitted.
        cross_camera: The same over pairs from different cameras, if the labeled crops had several cameras.
    """

    model: str
    debiasing: CameraOffsets | None = None
    any_camera: FalseAcceptTable | None = None
    cross_camera: FalseAcceptTable | None = None

    def with_debiasing(self, embeddings: Values, cameras: Values) -> "Calibration":
        """Fit camera offsets to unlabeled crops.

        Args:
            embeddings: ``[N, D]``. About 50 identities per camera suffice. With fewer, a camera's offset shrinks
                toward the offset that all cameras share.
            cameras: ``[N]`` camera labels, compared as text.

        Returns:
            A new calibration without thresholds, since they depend on the offsets.

        Raises:
            InputError: If there are no embeddings.
        """
        unit_embeddings = normalize_rows(embeddings)
        if not len(unit_embeddings):
            raise InputError("embeddings is empty: there are no crops to calibrate on. Pass about 50 per camera.")
        return Calibration(self.model, CameraOffsets.fit(unit_embeddings, cameras))

    def with_thresholds(self, embeddings: Values, identities: Values, cameras: Values | None = None) -> "Calibration":
        """Fit false-accept rates to labeled crops, after this calibration's debiasing.

        Args:
            embeddings: ``[N, D]``. Precision depends on the identity count. One crop of each identity suffices, and
                at most 8 are used.
            identities: ``[N]`` identity labels. Crops with the integer -1 are excluded.
            cameras: ``[N]`` camera labels, compared as text.

        Returns:
            A new calibration with the same offsets.

        Raises:
            InputError: If there are fewer than two identities.
        """
        unit_embeddings = self.apply(embeddings, cameras)
        crop_count = len(unit_embeddings)
        identity_labels = as_labels(identities, crop_count, "identities")
        rows = np.flatnonzero(identity_labels != DISTRACTOR)
        sample = unit_embeddings[torch.from_numpy(rows)], identity_labels[rows]
        if (identity_count := len(np.unique(sample[1]))) < 2:
            raise InputError(
                f"The labeled sample is too small: identities has {identity_count} distinct values. "
                "A threshold needs crops of many different identities."
            )
        cross_camera = None
        if cameras is not None:
            cross_camera = FalseAcceptTable.fit(*sample, as_labels(cameras, crop_count, "cameras").astype(str)[rows])
        return replace(self, any_camera=FalseAcceptTable.fit(*sample), cross_camera=cross_camera)

    def apply(self, embeddings: Values, cameras: Values | None = None) -> Tensor:
        """Normalize embeddings, and debias them if this calibration has offsets.

        Args:
            embeddings: ``[N, D]``.
            cameras: ``[N]`` camera labels, compared as text. None, or a camera that was not calibrated, gets the
                offset that all cameras share.

        Returns:
            ``[N, D]`` fp32 embeddings of unit length.

        Raises:
            InputError: If D differs from the dimension of the offsets.
        """
        unit_embeddings = normalize_rows(embeddings)
        if self.debiasing is None:
            return unit_embeddings
        crop_count, dimension = unit_embeddings.shape
        if dimension != self.debiasing.offsets.shape[1]:
            raise InputError(
                f"The calibration is for embeddings of {self.debiasing.offsets.shape[1]} dimensions, "
                f"not {dimension}. Use the model that it was fitted with."
            )
        return self.debiasing.subtract_(unit_embeddings, np.full(crop_count, None) if cameras is None else cameras)

    def threshold(self, far: float, gallery_size: int = 1, *, cross_camera: bool = False) -> float:
        """Compute the score at which a fraction ``far`` of impostor queries match any entry of a gallery.

        On other identities that resemble the labeled sample, the actual rate is within a factor of two. It is lower
        if the gallery has many near-duplicates, and unknown for cameras that the sample did not include.

        Args:
            far: A fraction, such as 0.01.
            gallery_size: The number of entries that are searched. With 1, ``far`` is the rate per pair.
            cross_camera: Whether no searched entry is from the query's camera. Impostors score higher within a
                camera, so the default threshold would then be stricter than requested.

        Returns:
            A cosine similarity.

        Raises:
            InputError: If the labeled sample is too small for this rate and size, or there was none.
        """
        check_false_accept_rate(far, gallery_size)
        table = self.cross_camera if cross_camera else self.any_camera
        if table is None:
            source = " from two or more cameras" if cross_camera else ""
            raise InputError(f"The calibration has no threshold for far={far:g}. Calibrate with labeled crops{source}.")
        return table.compute_threshold(far, gallery_size)

    @property
    def fingerprint(self) -> str:
        """A digest of the whole calibration. Saving and loading preserve it."""
        arrays, metadata = self._serialize()
        digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(name.encode() + arrays[name].tobytes())
        return digest.hexdigest()[:16]

    @property
    def debiasing_fingerprint(self) -> str | None:
        """The digest that a gallery must match; None without debiasing. It does not depend on the thresholds."""
        return None if self.debiasing is None else Calibration(self.model, self.debiasing).fingerprint

    def save(self, path: FilePath) -> None:
        """Write the calibration atomically.

        Args:
            path: The safetensors file.
        """
        arrays, metadata = self._serialize()
        header = json.dumps({"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, **metadata})
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(safetensors.numpy.save(arrays, {METADATA_KEY: header}))

    @classmethod
    def load(cls, path: FilePath, model: str | None = None) -> "Calibration":
        """Read a saved calibration.

        Args:
            path: The file, of at most 64 MiB.
            model: The model fingerprint that the file must have, if given.

        Returns:
            The calibration.

        Raises:
            InputError: If the file is damaged, is not a calibration, or belongs to another model.
        """
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(f"{path} exceeds the size limit of a calibration (64 MiB). Check the path.")
        try:
            with safetensors.safe_open(path, "np") as file:
                metadata = json.loads(file.metadata()[METADATA_KEY])
                check_format_version(path, metadata["format_version"], FORMAT_VERSION)
                calibration = cls._deserialize({name: file.get_tensor(name) for name in file.keys()}, metadata)  # noqa: SIM118
            if calibration.fingerprint != metadata["fingerprint"]:
                raise ValueError("the fingerprint does not match")
        except InputError:
            raise
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not a calibration, or is damaged. Check the path, or calibrate again."
            ) from error
        if model is not None and calibration.model != model:
            raise InputError(
                f"{path} was made with another model ({calibration.model}, not {model}). Calibrate again with this one."
            )
        return calibration

    def _serialize(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays: dict[str, np.ndarray] = {}
        metadata: dict[str, Any] = {"model": self.model}
        if self.debiasing is not None:
            arrays["offsets"] = self.debiasing.offsets.cpu().numpy()
            metadata["cameras"] = list(zip(self.debiasing.cameras, self.debiasing.identity_counts, strict=True))
        for name in TABLE_NAMES:
            if (table := getattr(self, name)) is not None:
                arrays |= {f"{name}.{field}": getattr(table, field) for field in TABLE_ARRAY_NAMES}
                metadata[name] = {"people": table.identity_count}
        return arrays, metadata

    @classmethod
    def _deserialize(cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> "Calibration":
        is_valid = all(array.size and np.isfinite(array).all() for array in arrays.values())
        fields: dict[str, Any] = {}
        if "cameras" in metadata:
            cameras, identity_counts = zip(*metadata["cameras"], strict=True)
            is_valid &= arrays["offsets"].shape[:-1] == (len(cameras) + 1,)
            offsets = torch.tensor(arrays["offsets"], dtype=torch.float32)
            fields["debiasing"] = CameraOffsets(tuple(map(str, cameras)), offsets, identity_counts)
        for name in metadata.keys() & TABLE_NAMES:
            scores, sizes, rates, errors = (arrays[f"{name}.{field}"] for field in TABLE_ARRAY_NAMES)
            is_valid &= rates.shape == errors.shape == (sizes.size, scores.size) == sizes.shape + scores.shape
            fields[name] = FalseAcceptTable(scores, sizes, rates, errors, int(metadata[name]["people"]))
        if not is_valid:
            raise ValueError("the arrays have inconsistent shapes or non-finite values")
        return cls(metadata["model"], **fields)


def check_false_accept_rate(far: float, gallery_size: int = 1) -> None:
    """Validate the arguments of ``Calibration.threshold``.

    Args:
        far: The false-accept rate.
        gallery_size: The number of entries that are searched.

    Raises:
        InputError: If either is out of range.
    """
    if not 0 < far < 1:
        raise InputError(f"far={far} is out of range. Pass a fraction between 0 and 1, such as 0.01.")
    if gallery_size < 1:
        raise InputError(f"gallery_size={gallery_size} is out of range. Pass the number of searched entries, from 1.")
