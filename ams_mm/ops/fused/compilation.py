"""Compilation of a pass: once for each map size and dtype, with a dynamic batch size."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

MAX_SPECIALIZATIONS = 32
INDUCTOR_OPTIONS: dict[str, Any] = {
    # Recompute a map-sized expression in each of its consumers. `materialize` marks the tensors to store.
    "realize_reads_threshold": 1000,
    "realize_acc_reads_threshold": 1000,
    "realize_opcount_threshold": 1000,
    # Keep every tensor dense.
    "shape_padding": False,
    "comprehensive_padding": False,
    # Autotune the block shape on a GPU: the default for a sum over channels is only two positions.
    "max_autotune_pointwise": True,
}


def materialize(tensor: Tensor) -> Tensor:
    """Return ``tensor`` contiguous, and make compiled code store it instead of recomputing it in each consumer."""
    tensor = tensor.contiguous()
    return tensor.as_strided(tensor.shape, tensor.stride())


def _mark_batch_dynamic(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        argument = argument.detach()  # the compiler would otherwise also specialize on the base of a view
        torch._dynamo.maybe_mark_dynamic(argument, 0)
    return argument


def compile_pass[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on its first call.

    It is specialized on the numeric arguments and on the first argument's dtype, device and sizes other than the
    batch size. Calls that would exceed ``MAX_SPECIALIZATIONS`` run uncompiled, with a warning.

    Args:
        function: Its tensor arguments have a batch size of at least 2 in dimension 0. Parameters come in a tuple.

    Returns:
        A function with the same signature.
    """
    specializations: set[tuple[object, ...]] = set()
    get_compiled = functools.cache(
        lambda: torch.compile(function, fullgraph=True, dynamic=False, options=INDUCTOR_OPTIONS)
    )

    @functools.wraps(function)
    def call_compiled(*arguments: Any) -> Any:
        first = arguments[0]
        numbers = [argument for argument in arguments if isinstance(argument, int | float)]
        key = (first.shape[1:], first.dtype, first.device, *numbers)
        if key not in specializations and len(specializations) >= MAX_SPECIALIZATIONS:
            message = f"AMS reached {MAX_SPECIALIZATIONS} compiled map sizes; others run uncompiled. Use fewer sizes."
            warnings.warn(message, stacklevel=2)
            return function(*arguments)
        specializations.add(key)
        with torch._dynamo.config.patch(recompile_limit=8 * MAX_SPECIALIZATIONS):
            return get_compiled()(*map(_mark_batch_dynamic, arguments))

    return cast(Function, call_compiled)
