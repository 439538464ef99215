"""Reading weight files without running code, and loading them strictly."""

import os
import pickle
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.models.hub import resolve_weight_file
from ams_mm.models.plugins import PluginContainer
from ams_mm.models.plugins.with_plugins import migrate_wrapper_keys

#: The prefixes of ImageNet classifiers in torchvision's, timm's and mmpretrain's files.
_CLASSIFIER_PREFIXES = ("fc.", "head.", "classifier.")
#: The keys under which training scripts nest a state dict, by priority.
_STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "module", "net", "teacher")
#: The names that DataParallel and torch.compile insert into keys.
_WRAPPER_NAMES = ("module.", "_orig_mod.")
#: Pickled globals with which training scripts store metrics and settings beside the weights.
_METADATA_GLOBALS = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "types.SimpleNamespace", "builtins.getattr"),
    *(f"{module}.{name}Path" for module in ("pathlib", "pathlib._local") for name in ("Posix", "Windows")),
    "mmengine.logging.history_buffer.HistoryBuffer",
)
_SAFE_GLOBALS_LOCK = threading.Lock()


class _Placeholder:
    """Replaces a pickled object that is not needed. It discards its arguments and state."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a safetensors file, or a ``torch.save`` file that holds only tensors and plain data.

    Args:
        path: The file.

    Returns:
        The stored dict, with its tensors on the CPU.

    Raises:
        InputError: If the file is missing, is corrupt, holds other objects, or does not hold a dict.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path of the weights.")
    try:
        content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} was not loaded: it is corrupt, predates PyTorch 1.6, or holds objects that could run code. "
            "Use a complete safetensors file, or a zip-format checkpoint of tensors and plain data."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict.")
    return content


def read_foreign_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """As ``read_tensors``, but NumPy values, ``argparse`` settings and similar metadata become placeholders."""
    placeholders: list[Any] = [(_Placeholder, name) for name in _METADATA_GLOBALS]
    with _SAFE_GLOBALS_LOCK, torch.serialization.safe_globals(placeholders):
        return read_tensors(path)


def extract_state_dict(content: dict[str, Any], origin: object) -> dict[str, Tensor]:
    """Find the weights in a checkpoint of any training script.

    Args:
        content: The checkpoint. The weights may be nested under a key such as ``model``, and their keys may start
            with ``module.``.
        origin: The file that the error message names.

    Returns:
        The tensors by name.

    Raises:
        InputError: If there are no tensors.
    """
    while nested_key := next((key for key in _STATE_DICT_KEYS if isinstance(content.get(key), dict)), None):
        content = content[nested_key]
    state_dict = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    if not state_dict:
        raise InputError(f"{origin} holds no state dict. Its keys are: {format_truncated_list(content)}.")
    while prefix := next((name for name in _WRAPPER_NAMES if all(key.startswith(name) for key in state_dict)), None):
        state_dict = {key.removeprefix(prefix): value for key, value in state_dict.items()}
    return state_dict


def select_by_prefix(state_dict: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the entries whose keys start with ``prefix``, with that prefix removed."""
    return {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}


def load_state_dict_strict(
    module: nn.Module, weights: Mapping[str, Any], origin: object, ignored_prefixes: tuple[str, ...] = ()
) -> None:
    """Load a state dict whose keys and shapes match a module exactly. On a mismatch nothing is loaded.

    Args:
        module: The module to load into.
        weights: The state dict.
        origin: The file or setting that the error message names.
        ignored_prefixes: Keys with these prefixes are neither compared nor loaded.

    Raises:
        InputError: If a key is missing or unexpected, or its shape differs.
    """
    weights, expected = dict(weights), module.state_dict()
    for name, parent in module.named_modules():
        if isinstance(getattr(parent, "plugins", None), PluginContainer):
            migrate_wrapper_keys(parent, weights, f"{name}." if name else "")
    ignored_keys = {key for key in expected.keys() | weights.keys() if str(key).startswith(ignored_prefixes)}
    optional_keys = {key for key in expected if key.endswith(".num_batches_tracked")}  # older files have none
    common_keys = (expected.keys() & weights.keys()) - ignored_keys
    mismatches = {
        "Missing keys": expected.keys() - weights.keys() - ignored_keys - optional_keys,
        "Unexpected keys": weights.keys() - expected.keys() - ignored_keys,
        "Keys of another shape": {k for k in common_keys if getattr(weights[k], "shape", None) != expected[k].shape},
    }
    details = [f"{kind}: {format_truncated_list(sorted(map(str, keys)))}." for kind, keys in mismatches.items() if keys]
    if details:
        raise InputError(
            f"{origin}: the state dict does not match the model. Use the config that it was trained with.\n"
            + " ".join(details)
        )
    module.load_state_dict(expected | {key: weights[key] for key in common_keys})


def load_pretrained(backbone: nn.Module, source: str) -> str | None:
    """Load a backbone's pretrained weights. Only a classifier's weights may be left over.

    Args:
        backbone: The backbone. Its ``adapt_weights`` method, if it has one, converts the state dict first.
        source: A file, or a Hugging Face model as ``OWNER/NAME[@REVISION][:FILE]``.

    Returns:
        For a Hugging Face model, ``source`` pinned to the commit that was loaded. For a file, None.

    Raises:
        InputError: If the weights cannot be fetched or read, or do not match the backbone.
    """
    path, pinned_source = resolve_weight_file(source)
    weights = extract_state_dict(read_foreign_checkpoint(path), path)
    weights = select_by_prefix(weights, "backbone.") or weights
    if hasattr(backbone, "adapt_weights"):
        weights = backbone.adapt_weights(weights)  # type: ignore[operator]
    load_state_dict_strict(backbone, weights, f"model.pretrained={source!r}", (*_CLASSIFIER_PREFIXES, "plugins."))
    return pinned_source
