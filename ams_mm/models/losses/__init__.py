"""Training losses. None of them synchronizes the host with the device."""

from ams_mm.models.losses.contrastive_loss import ContrastiveLoss
from ams_mm.models.losses.identity_loss import IdentityLoss
from ams_mm.models.losses.prototype_loss import PrototypeLoss
from ams_mm.models.losses.triplet_loss import TripletLoss

__all__ = ["ContrastiveLoss", "IdentityLoss", "PrototypeLoss", "TripletLoss"]
