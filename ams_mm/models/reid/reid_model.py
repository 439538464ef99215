"""The Re-ID model: a backbone with plugins, a neck and a head."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor

from ams_mm.models.acceleration import rewrite_narrow_strided_convs
from ams_mm.models.architecture import extract_architecture
from ams_mm.models.data_preprocessors import ReIDPreprocessor
from ams_mm.models.mmpretrain_compat import build_module, build_with_default_args
from ams_mm.models.plugins import attach_plugins, run_probe_image
from ams_mm.models.weights import load_pretrained
from ams_mm.registry import MODELS
from ams_mm.structures import ReIDDataSample


@MODELS.register_module()
class ReIDModel(BaseModel):
    """Maps normalized [B, 3, H, W] crops to L2-normalized [B, D] embeddings.

    Args:
        data_preprocessor: The config of a ``ReIDPreprocessor``, which holds the input size.
        backbone: The config of a module that returns a feature map or tokens, or a tuple that ends with them.
        neck: The config of a module that pools those into a vector.
        head: The config of a module that maps the vector to an embedding and computes the losses.
        plugins: Named configs of layers to attach to the backbone. See ``attach_plugins``.
        pretrained: A weight file or Hugging Face model for the backbone, which ``init_weights`` loads.
        flip_average: Whether an embedding is the mean over a crop and its mirror image, at twice the cost.

    Attributes:
        autocast_dtype: The dtype in which the backbone runs, or None for float32. Neck and head use float32.
        pretrained_revision: The Hugging Face model and commit that ``init_weights`` loaded, if any.
        architecture: A config, in JSON types, that builds this model for inference.
    """

    data_preprocessor: ReIDPreprocessor

    def __init__(
        self,
        data_preprocessor: dict[str, Any],
        backbone: dict[str, Any],
        neck: dict[str, Any],
        head: dict[str, Any],
        plugins: dict[str, Any] | None = None,
        pretrained: str | None = None,
        flip_average: bool = False,
    ) -> None:
        super().__init__(data_preprocessor=build_module(data_preprocessor))
        size = self.data_preprocessor.size
        self.backbone = build_with_default_args(backbone, size=size)
        rewrite_narrow_strided_convs(self.backbone)
        self.neck = build_module(neck)
        self.head: Any = build_module(head, in_channels=self._apply_neck(run_probe_image(self.backbone, size)).shape[1])
        self.plugins = attach_plugins(self.backbone, plugins, size)
        self.pretrained = pretrained
        self.pretrained_revision: str | None = None
        self.flip_average = flip_average
        self.autocast_dtype: torch.dtype | None = None
        components = extract_architecture(dict(backbone=backbone, plugins=plugins or {}, neck=neck, head=head))
        self.architecture = dict(
            type=type(self).__name__, data_preprocessor=self.data_preprocessor.settings, **components
        )
        if flip_average:
            self.architecture["flip_average"] = True
        self.to(memory_format=torch.channels_last)

    @property
    def precision(self) -> str:
        """The name of the dtype in which the backbone runs."""
        return str(self.autocast_dtype or torch.float32).removeprefix("torch.")

    def init_weights(self) -> None:
        """Load the pretrained backbone, or else let the backbone initialize itself."""
        if self.pretrained:
            self.pretrained_revision = load_pretrained(self.backbone, self.pretrained)
        elif hasattr(self.backbone, "init_weights"):
            self.backbone.init_weights()  # type: ignore[operator]

    def forward(
        self, inputs: Tensor, data_samples: Sequence[ReIDDataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        """Run the model.

        Args:
            inputs: [B, 3, H, W] normalized crops.
            data_samples: B data samples. ``mode="loss"`` needs their ``gt_label``.
            mode: "tensor", "predict" or "loss".

        Returns:
            For "tensor", [B, D] embeddings. For "predict", data samples with ``pred_feature``. For "loss", a dict
            of losses.
        """
        if mode == "tensor":
            return self.extract_feat(inputs)
        if mode == "predict":
            return self.predict(inputs, data_samples)
        if mode == "loss" and data_samples is not None:
            return self.loss(inputs, data_samples)
        raise ValueError(f"mode={mode!r} must be 'tensor', 'predict' or, with data_samples, 'loss'.")

    def extract_feat(self, inputs: Tensor) -> Tensor:
        """Return the [B, D] embeddings of [B, 3, H, W] normalized crops."""
        if not torch.compiler.is_compiling() and inputs.shape[0] == 0:
            return inputs.new_zeros(0, self.head.out_channels)
        views = torch.cat([inputs, inputs.flip(3)]) if self.flip_average else inputs
        embeddings = F.normalize(self.head(self._extract_pooled(views)))
        return F.normalize(embeddings.unflatten(0, (2, -1)).sum(0)) if self.flip_average else embeddings

    def predict(self, inputs: Tensor, data_samples: Sequence[ReIDDataSample] | None = None) -> list[ReIDDataSample]:
        """Set each data sample's ``pred_feature`` to its crop's embedding. Missing data samples are created."""
        results = list(data_samples or (ReIDDataSample() for _ in inputs))
        for data_sample, embedding in zip(results, self.extract_feat(inputs), strict=True):
            data_sample.pred_feature = embedding
        return results

    def loss(self, inputs: Tensor, data_samples: Sequence[ReIDDataSample]) -> dict[str, Tensor]:
        """Return the head's losses for a batch of crops and their data samples."""
        labels = torch.tensor([int(data_sample.gt_label) for data_sample in data_samples], pin_memory=inputs.is_cuda)
        pooled = self._extract_pooled(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            return self.head.loss(pooled, labels.to(inputs.device, non_blocking=True))

    def _extract_pooled(self, inputs: Tensor) -> Tensor:
        if self.autocast_dtype is None:
            return self._apply_neck(self.backbone(inputs))
        with torch.autocast(inputs.device.type, self.autocast_dtype):
            features = self.backbone(inputs)
        return self._apply_neck(features)

    def _apply_neck(self, features: Tensor | tuple[Tensor, ...]) -> Tensor:
        return self.neck(features[-1] if isinstance(features, tuple | list) else features)
