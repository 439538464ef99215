"""``model.safetensors``: a trained model that describes itself.

Its one metadata entry, ``ams_mm``, is JSON with ``format_version``, ``architecture`` (a config that includes the input
size and normalization) and ``provenance``. The training classifier is left out.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ams_mm.checkpoint.construction import check_architecture, guard_construction
from ams_mm.checkpoint.training_checkpoint import read_checkpoint
from ams_mm.errors import InputError, check_format_version
from ams_mm.fileio.output import write_atomically
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.models.weights import load_state_dict_strict, read_tensors

if TYPE_CHECKING:
    from ams_mm.models import ReIDModel

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 2**22
#: The prefixes of weights that describe the training identities. A checkpoint has them and a model file does not.
TRAINING_ONLY_PREFIXES = ("head.classifier.", "head.metric_losses.")


@dataclass(frozen=True)
class StoredModel:
    """The model in a model file or a checkpoint.

    Attributes:
        architecture: A config, in plain JSON types, that builds the model for inference.
        weights: Its state dict, without the training-only weights.
        provenance: How it was trained.
    """

    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    provenance: dict[str, Any]

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the architecture and the weights. Galleries and calibrations store it."""
        digest = hashlib.sha256(json.dumps(self.architecture, sort_keys=True).encode())
        for key in sorted(self.weights):
            digest.update(key.encode())
            digest.update(self.weights[key].float().contiguous().numpy())
        return digest.hexdigest()

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any]) -> "StoredModel":
        """Extract the model from a training checkpoint, as ``read_checkpoint`` returns it."""
        weights = {
            key: value for key, value in checkpoint["state_dict"].items() if not key.startswith(TRAINING_ONLY_PREFIXES)
        }
        return cls(checkpoint["architecture"], weights, checkpoint["provenance"])


def write_model(stored: StoredModel, path: str | os.PathLike[str]) -> None:
    """Write a model file atomically.

    Args:
        stored: The model.
        path: The ``.safetensors`` file to create or replace.
    """
    header = dict(format_version=FORMAT_VERSION, architecture=stored.architecture, provenance=stored.provenance)
    # The copy separates weights that two modules share, which safetensors refuses to store.
    weights = {key: value.detach().cpu().contiguous().clone() for key, value in stored.weights.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(weights, metadata={"ams_mm": json.dumps(header)}))


def read_model(path: str | os.PathLike[str]) -> StoredModel:
    """Read a model file or a training checkpoint. Nothing in either is executed.

    Args:
        path: The file.

    Returns:
        Its architecture, weights and provenance.

    Raises:
        InputError: If the file is missing or corrupt, is not from ams_mm, or has a newer format version.
    """
    path = Path(path)
    if path.suffix == ".onnx":
        raise InputError(f"model={str(path)!r} is an exported file. This command needs the model.safetensors.")
    if path.suffix != ".safetensors":
        return StoredModel.from_checkpoint(read_checkpoint(path))
    if path.is_file():
        with path.open("rb") as stream:
            if int.from_bytes(stream.read(8), "little") > MAX_HEADER_BYTES:
                raise InputError(f"{path} is not a model: its header is corrupt or over {MAX_HEADER_BYTES:,} bytes.")
    weights = read_tensors(path)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["ams_mm"])
        check_format_version(path, header["format_version"], FORMAT_VERSION)
        return StoredModel(dict(header["architecture"]), weights, dict(header["provenance"]))
    except (KeyError, TypeError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} does not describe an ams_mm model. Use the model.safetensors that training wrote; "
            "a backbone's weights go in model.pretrained."
        ) from error


def build_model(stored: StoredModel, origin: object) -> "ReIDModel":
    """Build a stored model.

    Args:
        stored: The architecture and weights.
        origin: The file that error messages name.

    Returns:
        The model, in evaluation mode on the CPU.

    Raises:
        InputError: If the architecture is not allowed or cannot be built, or the weights do not match it.
    """
    from ams_mm.models import ReIDModel  # imports mmengine.model, which reading a file does not need

    check_architecture(stored.architecture, origin)
    with guard_construction(stored.weights, origin):
        model = build_module(stored.architecture)
    if not isinstance(model, ReIDModel):
        raise InputError(f"{origin} describes a {type(model).__name__}, not a ReIDModel.")
    load_state_dict_strict(model, stored.weights, origin)
    return model.eval()


def load_model(path: str | os.PathLike[str]) -> "ReIDModel":
    """Read a model file or a training checkpoint, and build its model in evaluation mode on the CPU."""
    return build_model(read_model(path), path)
