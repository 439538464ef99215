"""Datasets, transforms and samplers. Importing this package registers them."""

from ams_mm.datasets.base import BaseReIDDataset
from ams_mm.datasets.benchmarks import (
    CUHK02,
    CUHK03,
    CUHKSYSU,
    GRID,
    ILIDS,
    MSMT17,
    PRID2011,
    DukeMTMCReID,
    Market1501,
    VIPeR,
)
from ams_mm.datasets.collate import collate_crops
from ams_mm.datasets.custom import CustomReIDDataset, SyntheticReIDDataset
from ams_mm.datasets.samplers import InferenceBatchSampler, PKBatchSampler, PKSampler
from ams_mm.datasets.transforms import LoadReIDImage, PackReIDInputs
from ams_mm.datasets.wrappers import HoldoutDataset, MultiSourceDataset, MultiTargetDataset

__all__ = [
    "CUHK02",
    "CUHK03",
    "CUHKSYSU",
    "GRID",
    "ILIDS",
    "MSMT17",
    "PRID2011",
    "BaseReIDDataset",
    "CustomReIDDataset",
    "DukeMTMCReID",
    "HoldoutDataset",
    "InferenceBatchSampler",
    "LoadReIDImage",
    "Market1501",
    "MultiSourceDataset",
    "MultiTargetDataset",
    "PKBatchSampler",
    "PKSampler",
    "PackReIDInputs",
    "SyntheticReIDDataset",
    "VIPeR",
    "collate_crops",
]
