"""Inference on a model file in PyTorch."""

from contextlib import nullcontext, suppress
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.device import get_device
from torch import Tensor, nn

from ams_mm.apis.runtimes import Embeddings
from ams_mm.checkpoint.construction import check_architecture, guard_construction
from ams_mm.checkpoint.model_file import StoredModel, build_model, read_model
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.models import acceleration
from ams_mm.models.backbones.folded_vit import FoldedViT
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.models.plugins import attach_plugins, run_probe_image
from ams_mm.models.weights import load_state_dict_strict, select_by_prefix


class PyTorchRuntime:
    """A ``Runtime`` for a model file or a training checkpoint.

    Args:
        path: The file.
        device: The device; by default a GPU, if there is one.
        amp: Whether to use mixed precision where it is faster. If False, TF32 is disabled too.
        standalone: Whether ``model`` may be a ``StandaloneViT`` rather than a ``ReIDModel``.

    Raises:
        InputError: If the device is unavailable or the file cannot be loaded.
    """

    def __init__(self, path: FilePath, device: str | None, amp: bool, standalone: bool) -> None:
        self.device = _resolve_device(device or get_device())
        stored = read_model(path)
        self.fingerprint, self.provenance = stored.fingerprint, stored.provenance
        self.model: Any = None
        if standalone and self.device == "cpu":
            with suppress(InputError):  # build_model supports every architecture, and names any mismatched keys
                self.model = StandaloneViT(stored, acceleration.get_packed_dtype(amp), path)
        if self.model is None:
            self.model = acceleration.prepare_for_inference(build_model(stored, path), self.device, amp)
        self.size = tuple(stored.architecture["data_preprocessor"]["size"])
        self.dimensions: int = self.model.head.out_channels
        self.batch_size = acceleration.get_inference_batch_size(self.size, self.device)
        self.decode_thread_count = torch.get_num_threads()
        self._precision_context = nullcontext if amp or self.device == "cpu" else acceleration.disable_tf32

    @torch.no_grad()
    def embed(self, crops: Any, job_size: int) -> Embeddings:
        """See ``Runtime.embed``."""
        acceleration.set_workload_size(self.model, job_size, training=False)
        with self._precision_context():
            return self.model(self.model.data_preprocessor({"inputs": torch.as_tensor(crops)})["inputs"]).cpu().numpy()


class StandaloneViT(nn.Module):
    """What ``prepare_for_inference`` makes of a transformer on a CPU, built without timm and ``mmengine.model``.

    Importing those takes longer than importing PyTorch.

    Args:
        stored: The model.
        packed_dtype: Passed to ``FoldedViT``.
        origin: The file that error messages name.

    Raises:
        InputError: If the architecture is not a plain ``ReIDModel`` that ``FoldedViT`` supports, or the weights do
            not match it.
    """

    def __init__(self, stored: StoredModel, packed_dtype: torch.dtype | None, origin: object) -> None:
        super().__init__()
        cfg = dict(stored.architecture)
        with guard_construction(stored.weights, origin):
            preprocessor = cfg.pop("data_preprocessor")
            types = cfg.pop("type"), preprocessor["type"]
            if types != ("ReIDModel", "ReIDPreprocessor") or not acceleration.is_foldable_transformer(cfg):
                raise InputError(f"{origin} is not a ReIDModel with a backbone that FoldedViT supports.")
            check_architecture(cfg, origin)
            size = preprocessor["size"]
            self._mean, self._std = torch.tensor(preprocessor["mean"]), torch.tensor(preprocessor["std"])
            self._flip_average = cfg.get("flip_average", False)
            backbone_weights = select_by_prefix(stored.weights, "backbone.")
            self.backbone = FoldedViT(cfg["backbone"]["name"], size, backbone_weights, packed_dtype)
            self.neck = build_module(cfg["neck"])
            pooled = run_probe_image(nn.Sequential(self.backbone, self.neck), size)  # also checks the weights' shapes
            self.head = build_module(cfg["head"], in_channels=pooled.shape[1])
            self.plugins = attach_plugins(self.backbone, cfg.get("plugins"), size)
        load_state_dict_strict(self, stored.weights, origin, ignored_prefixes=("backbone.",))
        self.requires_grad_(False).eval()

    def data_preprocessor(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        """Normalize uint8 [B, H, W, 3] ``inputs`` to float32 [B, 3, H, W], as ``ReIDPreprocessor`` does."""
        rows = data["inputs"].flatten(2).float()  # whole rows vectorize, unlike a last axis of length 3
        mean, std = (values.repeat(rows.shape[2] // 3) for values in (self._mean, self._std))
        return {"inputs": torch.addcmul(-mean / std, rows, 1 / std).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)}

    def forward(self, inputs: Tensor) -> Tensor:
        """Map normalized [B, 3, H, W] crops to [B, D] embeddings of unit length."""
        views = (inputs, inputs.flip(3)) if self._flip_average else (inputs,)
        embeddings = [F.normalize(self.head(self.neck(self.backbone(view)))) for view in views]
        return F.normalize(embeddings[0] + embeddings[1]) if self._flip_average else embeddings[0]


def _resolve_device(name: str) -> str:
    try:
        return str(torch.empty(0, device=name).device)
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"device={name!r} is not available. Use cpu, or a GPU such as cuda:0.") from None
