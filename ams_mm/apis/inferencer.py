"""The Re-ID inferencer, in MMEngine's convention."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.infer import BaseInferencer
from numpy.typing import ArrayLike

from ams_mm.apis.embedder import Embedder
from ams_mm.apis.image_inputs import ImageInput, Inputs, crop_boxes, expand_inputs
from ams_mm.apis.runtimes import Embeddings
from ams_mm.apis.runtimes.pytorch import PyTorchRuntime
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.models import ReIDModel


class ReIDInferencer(Embedder, BaseInferencer):  # type: ignore[misc]
    """An ``Embedder``, with the same arguments, that is also MMEngine's ``BaseInferencer``.

    ``BaseInferencer``'s constructor is not called, because it executes the config that a checkpoint holds.
    """

    _allows_standalone_model = False

    @property
    def model(self) -> ReIDModel:  # type: ignore[override]
        """The model, as ``prepare_for_inference`` leaves it. An ``.onnx`` file has none, and raises ``InputError``."""
        if not isinstance(self.runtime, PyTorchRuntime):
            raise InputError(f"model={self.origin!r} is an exported file. This needs the model.safetensors.")
        return self.runtime.model

    def preprocess(  # type: ignore[override]
        self, inputs: Iterable[ImageInput], batch_size: int = 1, channel_order: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """As ``Embedder.preprocess``, but with tensors, which ``model.data_preprocessor`` takes."""
        for batch in super().preprocess(inputs, batch_size, channel_order):
            yield {"inputs": torch.from_numpy(batch["inputs"])}

    def visualize(  # type: ignore[override]
        self,
        inputs: Inputs,
        preds: Embeddings,
        show: bool = False,
        *,
        boxes: ArrayLike | None = None,
        channel_order: str | None = None,
        topk: int = 5,
        show_dir: FilePath | None = None,
    ) -> list[np.ndarray]:
        """Draw each input beside the other inputs that are most similar to it, with their cosine similarities.

        Args:
            inputs: The images, as they were passed to ``__call__``.
            preds: Their [N, D] embeddings.
            show: Whether to open each drawing in the system's image viewer.
            boxes: As in ``__call__``.
            channel_order: As in ``__call__``.
            topk: The number of neighbors in each drawing.
            show_dir: If given, the directory in which to save the drawings as ``INDEX.png``.

        Returns:
            One uint8 RGB [H, W, 3] drawing for each input.

        Raises:
            InputError: If ``preds`` does not have one row for each input, or a drawing would replace another file.
        """
        from ams_mm.visualization.search_image import render_search_picture, save_search_picture

        if boxes is not None:
            inputs, channel_order = crop_boxes(inputs, boxes, channel_order), "rgb"  # type: ignore[arg-type]
        crops = [self.pipeline(image, channel_order=channel_order).copy() for image in expand_inputs(inputs)]
        embeddings = np.asarray(preds)
        if len(embeddings) != len(crops) or topk < 1:
            raise InputError(f"preds needs {len(crops)} rows, not {len(embeddings)}; topk={topk} must be positive.")
        drawings = []
        for index, crop in enumerate(crops):
            similarities = embeddings @ embeddings[index]
            neighbors = [other for other in np.argsort(-similarities, kind="stable")[: topk + 1] if other != index]
            matches = [(crops[other], f"{similarities[other]:.3f}\ninput {other}") for other in neighbors[:topk]]
            drawing = render_search_picture([(crop, matches)])
            if show_dir is not None:
                save_search_picture(Path(show_dir, f"{index}.png"), [(crop, matches)])
            if show:
                drawing.show()
            drawings.append(np.array(drawing))
        return drawings
