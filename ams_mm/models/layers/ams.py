"""The attention-aware multi-operation module of Guo et al. (arXiv 2210.10409)."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ams_mm.errors import InputError
from ams_mm.models.layers.gates import ChannelGate, SpatialGate
from ams_mm.models.layers.norms import GroupWhitening, InstanceNorm
from ams_mm.ops import fused
from ams_mm.ops.fused.workload import Workload
from ams_mm.ops.inverse_sqrt import SOLVERS
from ams_mm.ops.tracing import is_eager, is_exporting

STRUCTURES = ("in_gw", "gw_in", "in+gw", "in+in_gw", "gw+gw_in", "in", "gw", "none")
ATTENTIONS = ("none", "sa", "ca", "casa")
GATES = ("residual", "plain")
BACKENDS = ("auto", "reference", "fused")


def _check_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"AMS {parameter}={value!r} is unknown. Use one of {', '.join(choices)}.")


class GatedNorm(nn.Module):
    """A normalization followed by an optional channel gate and an optional spatial gate.

    Args:
        norm: The normalization.
        attention: The gates: "none", "sa" (spatial), "ca" (channel) or "casa" (both).
        residual: Whether a gate multiplies by 1 + attention instead of the attention.
    """

    def __init__(self, norm: InstanceNorm | GroupWhitening, attention: str, residual: bool) -> None:
        super().__init__()
        self.norm = norm
        self.channel_gate = ChannelGate(len(norm.weight)) if "ca" in attention else None
        self.spatial_gate = SpatialGate() if "sa" in attention else None
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        """Normalize and gate ``x`` [B, C, H, W] to a tensor of the same shape and dtype."""
        x = self.norm(x)
        for gate in (self.channel_gate, self.spatial_gate):
            if gate is not None:
                x = x * (gate(x) + 1 if self.residual else gate(x)).to(x.dtype)
        return x


class AMS(nn.Module):
    """Instance normalization (IN) and group whitening (GW), each with attention. docs/method.md has the equations.

    Each image is processed independently, and identically in training and evaluation.

    Args:
        channels: The number of input channels, C.
        groups: The number of groups that GW decorrelates, a divisor of C.
        backend: "reference", "fused", or "auto", which uses the fused operator if the job is long enough to amortize
            its compilation. Variants that the fused operator does not support use the reference.
        structure: "_" composes operations from left to right and "+" adds branches: "in+in_gw" is IN(x) + GW(IN(x)).
        in_attention: The gates after IN: "none", "sa" (spatial), "ca" (channel) or "casa" (both).
        gw_attention: The gates after GW.
        gate: "residual" multiplies by 1 + attention, and "plain" by the attention.
        solver: "exact", or "five_steps" for the partial whitening of Huang et al.
        in_channels: C, under the name that ``mmcv.cnn.build_plugin_layer`` passes.

    Raises:
        InputError: If an argument has an invalid value.
    """

    def __init__(
        self,
        channels: int | None = None,
        groups: int = 64,
        backend: str = "auto",
        *,
        structure: str = "in_gw",
        in_attention: str = "sa",
        gw_attention: str = "ca",
        gate: str = "residual",
        solver: str = "exact",
        in_channels: int | None = None,
    ) -> None:
        super().__init__()
        if channels is None:
            channels = in_channels
        elif in_channels not in (None, channels):
            raise InputError(f"AMS channels={channels!r} and in_channels={in_channels!r} differ. Pass one of them.")
        if type(channels) is not int or channels < 1:
            raise InputError(f"AMS channels={channels!r} must be a positive integer.")
        _check_choice("structure", structure, STRUCTURES)
        _check_choice("in_attention", in_attention, ATTENTIONS)
        _check_choice("gw_attention", gw_attention, ATTENTIONS)
        _check_choice("gate", gate, GATES)
        _check_choice("solver", solver, SOLVERS)
        self.channels = channels
        self.structure = structure
        self.backend = backend
        residual = gate == "residual"
        if "in" in structure:
            self.normalise = GatedNorm(InstanceNorm(channels), in_attention, residual)
        if "gw" in structure:
            self.whiten = GatedNorm(GroupWhitening(channels, groups, solver), gw_attention, residual)
        self._is_fusible = (structure, in_attention, gw_attention) == ("in_gw", "sa", "ca")
        self._groups = groups
        self._workload = Workload()

    @property
    def backend(self) -> str:
        """One of "auto", "reference" and "fused". It can be set at any time."""
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        _check_choice("backend", name, BACKENDS)
        self._backend = name

    def set_workload_size(self, images: int, training: bool) -> None:
        """Set the size of a job, so that ``backend="auto"`` can choose before the first batch.

        A job whose size is not set starts on the reference, and switches after processing enough images.

        Args:
            images: The total number of images that the job passes to this module.
            training: Whether it is the training job or the inference job. They are counted separately.
        """
        self._workload.set_size(images, training)

    expect = set_workload_size  # the name in release 0.1.0

    def fuses(self, x: Tensor) -> bool:
        """Return whether a call on ``x`` [B, C, H, W] would currently use the fused operator."""
        if self.backend == "reference" or not self._is_fusible or is_exporting():
            return False
        if self.backend == "auto" and not self._workload.should_compile(x, self._groups, self._is_training_job()):
            return False
        return x.numel() > 0 and fused.is_available(x.device)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the module.

        Args:
            x: The feature map [B, C, H, W].

        Returns:
            A tensor with the shape, dtype and memory format of ``x``.

        Raises:
            InputError: If ``x`` has another shape.
        """
        if x.ndim != 4 or x.shape[1] != self.channels:
            raise InputError(f"AMS input must have shape [B, {self.channels}, H, W], but got {list(x.shape)}.")
        memory_format = torch.channels_last if x.stride(1) == 1 else torch.contiguous_format
        output = self._apply_fused(x) if self.fuses(x) else self._apply_reference(x)
        if is_eager():
            self._workload.count_batch(len(x), self._is_training_job())
        return output.contiguous(memory_format=memory_format)

    def _is_training_job(self) -> bool:
        return self.training or torch.is_grad_enabled()

    def _apply_fused(self, x: Tensor) -> Tensor:
        norm = self.normalise.norm
        whitening, spatial, channel = self.whiten.norm, self.normalise.spatial_gate, self.whiten.channel_gate
        assert isinstance(whitening, GroupWhitening) and spatial is not None and channel is not None
        weights = fused.Weights(
            norm.weight,
            norm.bias,
            spatial.conv.weight,
            whitening.weight,
            whitening.bias,
            channel.squeeze.weight,
            channel.expand.weight,
        )
        return fused.apply_ams(x, weights, whitening.groups, self.whiten.residual, whitening.solver)

    def _apply_reference(self, x: Tensor) -> Tensor:
        if self.structure == "none":
            return x
        if self.structure == "in+gw":
            return self.normalise(x) + self.whiten(x)
        first = self.normalise(x) if self.structure.startswith("in") else self.whiten(x)
        if "_" not in self.structure:
            return first
        second = self.whiten(first) if self.structure.endswith("gw") else self.normalise(first)
        return first + second if "+" in self.structure else second

    def extra_repr(self) -> str:
        return f"{self.channels}, structure={self.structure!r}, backend={self.backend!r}"
