"""Inference on an exported file in ONNX Runtime. It does not import PyTorch."""

import hashlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ams_mm.apis.runtimes import Embeddings
from ams_mm.errors import InputError, check_format_version, import_optional
from ams_mm.fileio import FilePath

FORMAT_VERSION = 1
METADATA_KEY = "ams_mm"
INPUT_NAME, OUTPUT_NAME = "images", "output0"
#: The pixels in a batch. ONNX Runtime is fastest while a layer's activations fit in the CPU cache.
_BATCH_PIXEL_COUNT = 2**17
_MAX_FILE_BYTES = 2**31  # the limit of a protobuf message


class OnnxRuntime:
    """A ``Runtime`` for a file that ``ams export`` wrote. Its fingerprint is the SHA-256 of the file.

    Args:
        path: The file.
        device: "cpu", the default, or a CUDA device if onnxruntime-gpu is installed.

    Raises:
        InputError: If ONNX Runtime or the device is unavailable, or the file is corrupt or not from ``ams export``.
    """

    def __init__(self, path: FilePath, device: str | None = None) -> None:
        if not os.path.isfile(path) or os.path.getsize(path) >= _MAX_FILE_BYTES:
            raise InputError(f"model={os.fspath(path)!r} is not a file of under 2 GiB. Check the path.")
        content = Path(path).read_bytes()
        self.device = device or "cpu"
        try:
            self._session = create_session(content, self.device)
            metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            check_format_version(path, metadata["format_version"], FORMAT_VERSION)
            self._normalization = metadata["input"]["mean"], metadata["input"]["std"]
            self.dimensions = int(metadata["output"]["dimensions"])
            self.size = height, width = tuple(metadata["input"]["size"])
            self.batch_size = max(1, min(256, _BATCH_PIXEL_COUNT // (height * width)))
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise InputError(
                f"model={os.fspath(path)!r} is corrupt or was not written by `ams export`. Export the model again."
            ) from error
        self.fingerprint = hashlib.sha256(content).hexdigest()
        self.provenance: dict[str, Any] = {}
        self.decode_thread_count = get_thread_count()

    def embed(self, crops: Any, job_size: int = 0) -> Embeddings:
        """See ``Runtime.embed``."""
        return self._session.run([OUTPUT_NAME], {INPUT_NAME: normalize_crops(crops, *self._normalization)})[0]


def import_onnxruntime(feature: str) -> ModuleType:
    """Import ONNX Runtime with its telemetry disabled.

    Args:
        feature: What needs it, as the subject of the error message.

    Returns:
        The module.

    Raises:
        InputError: If it is not installed.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_optional("onnxruntime", feature, "export")
    except InputError:
        if sys.version_info < (3, 15):
            raise
        raise InputError(f"{feature} needs onnxruntime, which has no build for Python 3.15. Use Python 3.14.") from None


def create_session(content: bytes, device: str = "cpu") -> Any:
    """Load a serialized ONNX model.

    Args:
        content: The model, with its weights inside it.
        device: "cpu", "cuda" or "cuda:N".

    Returns:
        An ``onnxruntime.InferenceSession``.

    Raises:
        InputError: If the installed ONNX Runtime cannot use the device.
    """
    onnxruntime = import_onnxruntime("An .onnx model")
    device_type, _, index = device.partition(":")
    provider = f"{device_type.upper()}ExecutionProvider"
    if device_type not in ("cpu", "cuda") or provider not in onnxruntime.get_available_providers():
        raise InputError(f"device={device!r} is not available to ONNX Runtime. Use cpu, or install onnxruntime-gpu.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_thread_count()
    options.log_severity_level = 3  # errors only
    options.add_session_config_entry("session.force_spinning_stop", "1")  # decoding needs the cores between batches
    provider_options = {"device_id": index or "0"} if device_type == "cuda" else {}
    return onnxruntime.InferenceSession(content, options, [(provider, provider_options)])


def get_thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, as PyTorch does, and otherwise the number of usable CPUs."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def normalize_crops(crops: Any, mean: Any, std: Any) -> np.ndarray:
    """Convert crops to an exported file's input.

    Args:
        crops: uint8 RGB [N, H, W, 3].
        mean: The three channel means, on the scale 0 to 255.
        std: The three channel standard deviations.

    Returns:
        float32 [N, 3, H, W] values of ``(crops - mean) / std``.
    """
    images = np.asarray(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    images -= np.array(mean, np.float32)[:, None, None]
    images /= np.array(std, np.float32)[:, None, None]
    return images
