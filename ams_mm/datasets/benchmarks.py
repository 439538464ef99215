"""One registered dataset for each public benchmark."""

from typing import Any, ClassVar

from ams_mm.datasets.parsed import ParsedReIDDataset
from ams_mm.parsers.catalog import BENCHMARKS
from ams_mm.registry import DATASETS


class BenchmarkDataset(ParsedReIDDataset):
    """A public benchmark.

    Args:
        data_root: The directory that contains the benchmark's directory, or that directory itself.
        split: See ``ParsedReIDDataset``.
        **kwargs: The benchmark's options, which docs/datasets.md lists, and arguments of ``BaseReIDDataset``.
    """

    BENCHMARK_NAME: ClassVar[str]

    def __init__(self, data_root: str | None = None, split: str | None = None, **kwargs: Any) -> None:
        options = {key: kwargs.pop(key) for key in BENCHMARKS[self.BENCHMARK_NAME].options if key in kwargs}
        super().__init__(self.BENCHMARK_NAME, data_root, split, options, **kwargs)


@DATASETS.register_module()
class Market1501(BenchmarkDataset):
    """Market-1501. Option: ``distractors``."""

    BENCHMARK_NAME = "market1501"


@DATASETS.register_module()
class DukeMTMCReID(BenchmarkDataset):
    """DukeMTMC-reID."""

    BENCHMARK_NAME = "dukemtmc"


@DATASETS.register_module()
class CUHK02(BenchmarkDataset):
    """CUHK02, a source only."""

    BENCHMARK_NAME = "cuhk02"


@DATASETS.register_module()
class CUHK03(BenchmarkDataset):
    """CUHK03. Option: ``variant``."""

    BENCHMARK_NAME = "cuhk03"


@DATASETS.register_module()
class CUHKSYSU(BenchmarkDataset):
    """CUHK-SYSU, a source only."""

    BENCHMARK_NAME = "cuhk_sysu"


@DATASETS.register_module()
class MSMT17(BenchmarkDataset):
    """MSMT17. Option: ``variant``."""

    BENCHMARK_NAME = "msmt17"


@DATASETS.register_module()
class VIPeR(BenchmarkDataset):
    """VIPeR. Options: ``seed``, ``splits``, ``both_directions``."""

    BENCHMARK_NAME = "viper"


@DATASETS.register_module()
class PRID2011(BenchmarkDataset):
    """PRID2011, single-shot. Options: ``seed``, ``splits``."""

    BENCHMARK_NAME = "prid"


@DATASETS.register_module()
class GRID(BenchmarkDataset):
    """GRID. Options: ``seed``, ``splits``."""

    BENCHMARK_NAME = "grid"


@DATASETS.register_module()
class ILIDS(BenchmarkDataset):
    """QMUL i-LIDS. Options: ``seed``, ``splits``."""

    BENCHMARK_NAME = "ilids"
