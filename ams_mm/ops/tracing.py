"""Cooperation with ``torch.compile`` and ``torch.export`` that does not import ``torch._dynamo``, which is slow."""

from collections.abc import Callable

import torch


def assume_constant_result[Function: Callable[..., object]](function: Function) -> Function:
    """Apply the mark of ``torch.compiler.assume_constant_result``, without that function's import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@assume_constant_result
def is_exporting() -> bool:
    """Return whether the call is being exported or traced, as opposed to executed or compiled."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def is_eager() -> bool:
    """Return whether the call is being executed, as opposed to compiled, exported or traced."""
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing()
