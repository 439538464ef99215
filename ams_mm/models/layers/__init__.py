"""AMS and its parts as plain `nn.Module`s."""

from ams_mm.models.layers.ams import AMS
from ams_mm.models.layers.gates import ChannelGate, SpatialGate
from ams_mm.models.layers.norms import GroupWhitening, InstanceNorm

__all__ = ["AMS", "ChannelGate", "GroupWhitening", "InstanceNorm", "SpatialGate"]
