"""The parameters and options of the fused operator."""

from typing import NamedTuple

from torch import Tensor


class Weights(NamedTuple):
    """The learned parameters, or their gradients."""

    norm_weight: Tensor  # [C], of the instance normalization
    norm_bias: Tensor  # [C]
    kernel: Tensor  # [1, 2, K, K], of the spatial attention
    weight: Tensor  # [C], of the whitening
    bias: Tensor  # [C]
    squeeze: Tensor  # [hidden, C], of the channel attention
    expand: Tensor  # [C, hidden]


class Options(NamedTuple):
    """The constants of a call."""

    groups: int
    gate_offset: float
    solver: str
