"""Making a model fast without changing what it computes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ams_mm.models.backbones.folded_vit import VIT_SETTINGS, FoldedViT, supports_plugins
from ams_mm.models.layers import AMS
from ams_mm.models.plugins import PluginModule, run_probe_image
from ams_mm.ops import fused

if TYPE_CHECKING:
    from ams_mm.models.reid.reid_model import ReIDModel

#: The float32 lanes of an AVX-512 register.
_MAX_VECTOR_WIDTH = 16


def get_autocast_dtype(device: torch.device | str) -> torch.dtype | None:
    """Choose the reduced-precision dtype that is faster than float32 on a device.

    Args:
        device: Such as "cpu" or "cuda:1".

    Returns:
        bfloat16 where the hardware has it, float16 on an older GPU, and otherwise None.
    """
    device = torch.device(device)
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Make float32 convolutions and matrix products on a GPU use all 24 significant bits, rather than TF32's 11."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # Reading allow_tf32 raises once fp32_precision has been set; writing it keeps both interfaces consistent.
    is_enabled = {cudnn: cudnn.conv.fp32_precision == "tf32", matmul: matmul.fp32_precision == "tf32"}
    backends = [backend for backend in is_enabled if is_enabled[backend]]
    for backend in backends:
        backend.allow_tf32 = False
    try:
        yield
    finally:
        for backend in backends:
            backend.allow_tf32 = True


def rewrite_narrow_strided_convs(module: nn.Module) -> None:
    """Make each strided 1x1 convolution with few input channels subsample its input first and use stride 1.

    The result is the same. oneDNN's channels-last backward kernel for such a convolution writes out of bounds when
    there are fewer input channels than vector lanes.

    Args:
        module: The model, which is changed in place. Its state dict stays the same.
    """
    for conv in module.modules():
        if not isinstance(conv, nn.Conv2d) or conv.kernel_size != (1, 1) or conv.padding not in ((0, 0), "valid"):
            continue
        if conv.stride != (1, 1) and conv.in_channels // conv.groups < _MAX_VECTOR_WIDTH:
            conv.register_forward_pre_hook(_Subsampler(conv.stride))
            conv.stride = (1, 1)


class _Subsampler:
    """A forward pre-hook that keeps every ``stride``-th row and column."""

    def __init__(self, stride: Sequence[int]) -> None:
        self.stride = stride

    def __call__(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][..., :: self.stride[0], :: self.stride[1]]


def set_workload_size(model: nn.Module, images: int, training: bool) -> None:
    """Tell the AMS layers the length of the coming job, so that they compile only if that saves time.

    Args:
        model: Any module that contains AMS layers.
        images: The total number of images in the job.
        training: Whether the job includes backward passes.
    """
    for module in model.modules():
        if isinstance(module, AMS):
            module.set_workload_size(images, training)


def compile_blocks(backbone: nn.Module) -> None:
    """Compile each repeated block of a backbone, if a compiler is available.

    Args:
        backbone: The backbone. Blocks of one class share compiled code, and plugins run outside it.
    """
    if not fused.is_available(next(backbone.parameters()).device):
        return
    containers = [module for module in backbone.modules() if isinstance(module, nn.Sequential | nn.ModuleList)]
    blocks = [block for container in containers for block in container if next(block.children(), None) is not None]
    config: Any = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, 64)  # one block class runs on many shapes
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=False)


def fold_batch_norms(model: "ReIDModel") -> None:
    """Fold each BatchNorm of the backbone into the convolution whose output it takes.

    Pairs are found by running the model. The folding is undone if it changes the output, as it does when another
    operation also reads a convolution's output.

    Args:
        model: A model on the CPU. It is changed in place, and can then only be evaluated.
    """
    model.eval()
    names = {m: name for name, m in model.backbone.named_modules() if type(m) in (nn.Conv2d, nn.BatchNorm2d)}
    if not any(type(layer) is nn.BatchNorm2d for layer in names):
        return
    producers: dict[int, tuple[nn.Module, Tensor]] = {}  # holding each output keeps its id unique
    pairs: dict[nn.Module, nn.Module] = {}

    def record_call(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            producers[id(output)] = (module, output)
        elif id(inputs[0]) in producers:
            pairs[producers[id(inputs[0])][0]] = module

    handles = [layer.register_forward_hook(record_call) for layer in names if not layer._forward_hooks]
    expected = run_probe_image(model, model.data_preprocessor.size)
    for handle in handles:
        handle.remove()
    for conv, norm in pairs.items():
        model.backbone.set_submodule(names[conv], fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
        model.backbone.set_submodule(names[norm], nn.Identity())
    if pairs and not torch.allclose(run_probe_image(model, model.data_preprocessor.size), expected, atol=1e-4):
        for layer in (*pairs, *pairs.values()):
            model.backbone.set_submodule(names[layer], layer)


def is_foldable_transformer(architecture: Mapping[str, Any]) -> bool:
    """Return whether ``FoldedViT`` implements the backbone of a stored architecture, with its plugins."""
    backbone = architecture["backbone"]
    is_supported = backbone["type"] in ("TimmViT", "ams_mm.TimmViT") and backbone["name"] in VIT_SETTINGS
    return is_supported and supports_plugins(architecture.get("plugins") or {})


def fold_transformer(model: "ReIDModel", packed_dtype: torch.dtype | None = None) -> None:
    """Replace a supported ``TimmViT`` backbone by a ``FoldedViT``. Any other model is left unchanged.

    Args:
        model: A model on the CPU. It is changed in place, and can then only be evaluated.
        packed_dtype: Passed to ``FoldedViT``.
    """
    if isinstance(model.backbone, FoldedViT) or not is_foldable_transformer(model.architecture):
        return
    name, size = model.architecture["backbone"]["name"], model.data_preprocessor.size
    model.backbone = FoldedViT(name, size, model.backbone.state_dict(), packed_dtype).eval()
    for plugin in model.plugins.modules():
        if isinstance(plugin, PluginModule):
            plugin.attach(model.backbone)


def get_packed_dtype(amp: bool) -> torch.dtype | None:
    """Choose the dtype of a ``FoldedViT``'s oneDNN layers on this CPU.

    Args:
        amp: Whether reduced precision is allowed.

    Returns:
        The dtype, or None without AVX-512, where PyTorch's default matrix product is faster than oneDNN's.
    """
    if not (torch.cpu._is_avx512_supported() and torch.backends.mkldnn.is_available()):
        return None
    return (get_autocast_dtype("cpu") if amp else None) or torch.float32


def prepare_for_inference(model: "ReIDModel", device: torch.device | str, amp: bool = True) -> "ReIDModel":
    """Optimize a model for inference on a device, in place. It cannot be trained, saved or moved afterwards.

    Args:
        model: A model on the CPU.
        device: Where it will run.
        amp: Whether to use mixed precision where it is faster.

    Returns:
        ``model``.
    """
    fold_batch_norms(model)
    if torch.device(device).type == "cpu":
        fold_transformer(model, get_packed_dtype(amp))
    model.requires_grad_(False).to(device).to(memory_format=torch.channels_last)
    model.autocast_dtype = get_autocast_dtype(device) if amp else None
    if model.autocast_dtype is not None:  # autocast would convert these weights again for every batch
        for module in model.backbone.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.to(model.autocast_dtype)
    return model


def get_inference_batch_size(size: Sequence[int], device: torch.device | str) -> int:
    """Choose a batch size beyond which embedding gains little speed.

    Args:
        size: The input (height, width).
        device: Where the model runs.

    Returns:
        A batch size from 1 to 256.
    """
    pixel_count = 2**23 if torch.device(device).type == "cuda" else 2**20
    return min(256, max(1, pixel_count // (size[0] * size[1])))
