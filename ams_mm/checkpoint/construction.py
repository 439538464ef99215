"""Limits on building an architecture that was read from a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ams_mm.errors import InputError
from ams_mm.models.mmpretrain_compat import get_mmpretrain_registry, get_registered_class

#: How many more elements than its file holds a model may allocate, so that missing keys can still be named.
MAX_EXTRA_ELEMENTS = 2**28
#: The types that a backbone's settings, such as ``norm_cfg``, may name.
_BASIC_LAYER_TYPES = {"BN", "BN1d", "BN2d", "SyncBN", "GN", "IN", "IN2d", "LN", "LN2d", "GRN", "Conv", "Conv2d"}
_BASIC_LAYER_TYPES |= {"ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Swish", "HSwish", "HSigmoid"}
_BASIC_LAYER_TYPES |= {"Sigmoid", "Tanh", "Conv2dAdaptivePadding"}
#: Settings with which a constructor would import a module or read another file.
_FORBIDDEN_SETTINGS = {"_scope_", "init_cfg", "pretrained", "checkpoint_path"}
_ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_RANDOM_INITIALIZERS = (nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_, Tensor.uniform_, Tensor.normal_)


def check_architecture(node: Any, origin: object) -> None:
    """Accept only registered module types, because a registry would import any other dotted name.

    Args:
        node: An architecture, or any value inside one.
        origin: The file that error messages name.

    Raises:
        InputError: If a type is not allowed, or a setting would import a module or read a file.
    """
    if isinstance(node, dict):
        if forbidden_keys := [key for key in node.keys() & _FORBIDDEN_SETTINGS if node[key] is not None]:
            raise InputError(f"{origin} sets {min(forbidden_keys)}, which a model file may not. It was not loaded.")
        if "type" in node and not _is_allowed_type(node["type"]):
            raise InputError(
                f"{origin} has type={node['type']!r}, which is not a registered module. "
                "If it is your own, import the module that registers it first."
            )
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        check_architecture(child, origin)


@contextmanager
def guard_construction(weights: Mapping[str, Any], origin: object) -> Iterator[None]:
    """Limit the memory of the modules that this thread builds, and skip their random initialization.

    Args:
        weights: The state dict that will overwrite every parameter.
        origin: The file that error messages name.

    Raises:
        InputError: If the construction fails or allocates far more than ``weights`` holds.
    """
    element_count = sum(value.numel() for value in weights.values() if isinstance(value, Tensor))
    try:
        with _ConstructionMode(element_count + MAX_EXTRA_ELEMENTS):
            yield
    except InputError:
        raise
    except Exception as error:  # constructors reject arguments with errors of any type
        raise InputError(f"{origin} describes an architecture that cannot be built: {error}") from error


class _ConstructionMode(TorchFunctionMode):
    """Counts allocated elements and zeroes parameters instead of sampling them. A mode affects only its thread."""

    def __init__(self, max_elements: int) -> None:
        super().__init__()
        self.remaining_elements = max_elements

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_INITIALIZERS and isinstance(tensor := args[0] if args else kwargs["tensor"], nn.Parameter):
            tensor.detach().zero_()
            return tensor
        result = func(*args, **kwargs)
        if func in _ALLOCATORS:
            self.remaining_elements -= result.numel()
            if self.remaining_elements < 0:
                raise MemoryError("it has far more weights than the file holds.")
        return result


def _is_allowed_type(name: object) -> bool:
    if not isinstance(name, str):
        return False
    if name.startswith("mmpretrain."):
        module_class = get_mmpretrain_registry().module_dict.get(name.removeprefix("mmpretrain."))
        module_path = getattr(module_class, "__module__", "").split(".")
        # TIMMBackbone downloads whichever model it is given the name of.
        return bool({"backbones", "necks"} & set(module_path)) and "timm_backbone" not in module_path
    return name in _BASIC_LAYER_TYPES or get_registered_class(name) is not None
