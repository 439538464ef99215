"""The dtypes in which statistics are computed."""

import torch
from torch import Tensor

from ams_mm.ops.tracing import assume_constant_result


@assume_constant_result
def _is_matmul_precision_reduced(is_cuda: bool) -> bool:
    if is_cuda:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.backends.mkldnn.matmul.fp32_precision == "bf16"  # type: ignore[attr-defined]


def get_accumulation_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype for sums over ``x``: float64 for float64, and float32 otherwise."""
    return torch.promote_types(x.dtype, torch.float32)


def get_covariance_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype for matrix products that need full float32 precision.

    Args:
        x: An operand of the product.

    Returns:
        The accumulation dtype, or float64 if the process lets float32 products round their operands (TF32), which
        would give a covariance negative eigenvalues.
    """
    return torch.float64 if _is_matmul_precision_reduced(x.is_cuda) else get_accumulation_dtype(x)
