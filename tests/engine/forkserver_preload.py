"""The slow imports of a training run, for a fork server to make once."""

import torch._dynamo  # noqa: F401

import ams_mm.apis.train  # noqa: F401
from ams_mm.models.mmpretrain_compat import get_mmpretrain_registry

get_mmpretrain_registry()
