"""Samplers and batch samplers."""

from ams_mm.datasets.samplers.inference_batch_sampler import InferenceBatchSampler
from ams_mm.datasets.samplers.pk_sampler import PKBatchSampler, PKSampler

__all__ = ["InferenceBatchSampler", "PKBatchSampler", "PKSampler"]
