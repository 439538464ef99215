"""Images to embeddings, with as few imports as the model allows."""

import os
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from ams_mm.apis.image_inputs import ImageInput, Inputs, crop_boxes, expand_inputs, load_batches, load_crop
from ams_mm.apis.runtimes import Embeddings, Runtime
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath


class _ProgressBar(tqdm):
    """A bar with a thread lock. tqdm's default lock starts multiprocessing's resource tracker process."""

    _lock = threading.RLock()


class Embedder:
    """Embeds crops of people with the preprocessing of testing.

    The commands use this class. ``ReIDInferencer`` adds MMEngine's interface, which takes seconds to import.

    Args:
        model: A ``model.safetensors``, a training checkpoint, or an ``.onnx`` file from ``ams export``.
        device: Such as "cpu" or "cuda:1". By default a GPU if there is one, but the CPU for an ``.onnx`` file.
        amp: Whether to use mixed precision where it is faster. An ``.onnx`` file keeps its own precision.
        show_progress: Whether a job of over a second shows a progress bar on a terminal.

    Attributes:
        origin: The path of ``model``.
        fingerprint: Identifies the model to galleries and calibrations.
        provenance: How the model was trained; empty for an ``.onnx`` file.
        size: The (height, width) to which crops are resized.
        dimensions: The embedding length D.
        device: The device, such as "cuda:0".
        batch_size: The default batch size.

    Raises:
        InputError: If the model cannot be loaded or the device is unavailable.
    """

    #: Whether a transformer may be loaded without its ``ReIDModel``.
    _allows_standalone_model = True

    def __init__(
        self, model: FilePath, device: str | None = None, amp: bool = True, show_progress: bool = True
    ) -> None:
        self.origin = os.fspath(model)
        self.runtime = runtime = self._load_runtime(device and str(device), amp)
        self.fingerprint, self.provenance = runtime.fingerprint, runtime.provenance
        self.size, self.dimensions = runtime.size, runtime.dimensions
        self.device, self.batch_size = runtime.device, runtime.batch_size
        self.pipeline = self._init_pipeline()
        self.show_progress = show_progress
        self._image_count = self._job_size = 0

    def __call__(
        self,
        inputs: Inputs,
        boxes: ArrayLike | None = None,
        *,
        channel_order: str | None = None,
        batch_size: int | None = None,
    ) -> Embeddings:
        """Embed images.

        Args:
            inputs: An image or any iterable of images: paths, PIL images, or uint8 [H, W, C] arrays. The path of a
                directory or a manifest stands for its images.
            boxes: [N, 4] (left, top, right, bottom) in pixels, to crop from ``inputs``, which is then one frame.
                They are clipped to the frame.
            channel_order: "bgr" or "rgb". Color arrays need it.
            batch_size: By default, the ``batch_size`` attribute.

        Returns:
            float32 [N, D] embeddings of unit length, in the order of the inputs.

        Raises:
            InputError: If an image or a box is invalid, or the model's output is not finite.
        """
        return self.postprocess(list(self.stream(inputs, boxes, channel_order=channel_order, batch_size=batch_size)))

    def stream(
        self,
        inputs: Inputs,
        boxes: ArrayLike | None = None,
        *,
        channel_order: str | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Embeddings]:
        """Embed images one batch at a time, in constant memory. The arguments are those of ``__call__``.

        Yields:
            float32 [B, D] embeddings of unit length.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size={batch_size} must be at least 1.")
        if boxes is not None:
            inputs, channel_order = crop_boxes(inputs, boxes, channel_order), "rgb"  # type: ignore[arg-type]
        images = expand_inputs(inputs)
        total = len(images) if isinstance(images, list) else None
        self._job_size = self._image_count + (total or 0)
        disable = not self.show_progress or None  # None disables the bar only if stderr is not a terminal
        with _ProgressBar(total=total, desc="Embedding", unit="img", delay=1, disable=disable) as bar:
            for batch in self.preprocess(images, batch_size or self.batch_size, channel_order):
                yield self.forward(batch)
                bar.update(len(batch["inputs"]))

    def preprocess(
        self, inputs: Iterable[ImageInput], batch_size: int = 1, channel_order: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """Decode and resize single images.

        Args:
            inputs: The images.
            batch_size: The number of images in each batch but the last.
            channel_order: "bgr" or "rgb". Color arrays need it.

        Yields:
            Dicts whose ``inputs`` is a uint8 RGB [B, H, W, 3] batch.
        """
        load = partial(self.pipeline, channel_order=channel_order)
        for batch in load_batches(inputs, load, batch_size, self.runtime.decode_thread_count, self.device != "cpu"):
            yield {"inputs": batch}

    def forward(self, inputs: dict[str, Any]) -> Embeddings:
        """Embed one batch from ``preprocess`` as float32 [B, D]."""
        self._image_count += len(inputs["inputs"])
        embeddings = self.runtime.embed(inputs["inputs"], max(self._job_size, self._image_count))
        if not np.isfinite(embeddings).all():
            raise InputError(f"model={self.origin!r} gives NaN or infinite embeddings. Train or export it again.")
        return embeddings

    def postprocess(self, preds: list[Embeddings]) -> Embeddings:
        """Concatenate the batches' embeddings into float32 [N, D]."""
        return np.concatenate(preds) if preds else np.zeros((0, self.dimensions), np.float32)

    def _init_pipeline(self, cfg: Any = None) -> Any:
        return partial(load_crop, size=self.size)

    def _load_runtime(self, device: str | None, amp: bool) -> Runtime:
        if self.origin.lower().endswith(".onnx"):
            from ams_mm.apis.runtimes.onnx import OnnxRuntime

            return OnnxRuntime(self.origin, device)
        from ams_mm.apis.runtimes.pytorch import PyTorchRuntime

        return PyTorchRuntime(self.origin, device, amp, self._allows_standalone_model)
