"""AMS as a few passes over the feature map, with an analytic backward pass that saves no intermediate map.

The passes are tensor expressions that ``torch.compile`` turns into CPU or GPU code, between PyTorch's matrix products.

A map is [B, H, W, C], with P = H W positions. Its channels form C / g slices, each with one channel of each of the
g groups, so it is also N = P C / g rows of g values.

    Y = x * scale + shift               instance normalization
    U = Y * spatial gate - center       the center is the mean of each group
    V = U W                             W, the whitener, is the inverse square root of Uᵀ U / N
    Z = V * weight + bias
    output = Z * channel gate

A gate is its attention plus ``gate_offset``, which is 1 for a residual gate and 0 for a plain one.
"""

from ams_mm.ops.fused.availability import is_available
from ams_mm.ops.fused.function import apply_ams
from ams_mm.ops.fused.parameters import Weights

__all__ = ["Weights", "apply_ams", "is_available"]
