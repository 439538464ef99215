"""Datasets that merge several datasets and apply one pipeline to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import BaseDataset

from ams_mm.datasets.base import BaseReIDDataset, build_data_list
from ams_mm.datasets.parsed import ParsedReIDDataset
from ams_mm.datasets.sources import load_holdout, load_sources
from ams_mm.datasets.specs import DatasetInput, RootedSpec
from ams_mm.datasets.style_shift import add_shifted_targets, shift_style
from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from ams_mm.fileio.images import resize_image
from ams_mm.parsers.records import DISTRACTOR, Listing, Record
from ams_mm.registry import DATASETS
from ams_mm.structures import Sources, Targets

type DatasetConfig = dict[str, Any] | BaseDataset


class _WrapperDataset(BaseReIDDataset):
    SPLITS: tuple[str, ...]

    def __init__(self, datasets: Sequence[DatasetConfig], data_root: str | None, **kwargs: Any) -> None:
        self._extra_fields: dict[str, dict[str, Any]] = {}
        self._inputs = [self._convert_dataset(dataset) for dataset in datasets]
        super().__init__(data_root=data_root, **kwargs)

    def _convert_dataset(self, dataset: DatasetConfig) -> DatasetInput:
        if isinstance(dataset, dict):
            dataset_class = DATASETS.get(dataset["type"]) if isinstance(dataset["type"], str) else dataset["type"]
            is_parsed = isinstance(dataset_class, type) and issubclass(dataset_class, ParsedReIDDataset)
            dataset = DATASETS.build({**dataset, "type": dataset_class, "lazy_init": True} if is_parsed else dataset)
        assert isinstance(dataset, BaseDataset)
        name = type(dataset).__name__
        if dataset.pipeline.transforms:
            raise InputError(f"{name}.pipeline is not used inside {type(self).__name__}. Move it to the wrapper.")
        if isinstance(dataset, ParsedReIDDataset):
            if dataset._indices is not None:
                raise InputError(f"{name}.indices is not used inside {type(self).__name__}. Move it to the wrapper.")
            if dataset.split not in (None, *self.SPLITS):
                choices = " or ".join(self.SPLITS)
                raise InputError(f"{name}: split={dataset.split!r} does not fit {type(self).__name__}. Use {choices}.")
            return RootedSpec(dataset.spec, dataset.data_root)
        dataset.full_init()
        records = [self._convert_item(dataset.get_data_info(index), name) for index in range(len(dataset))]
        return Listing(Path(dataset.data_root or "."), records, name=name, format=name)

    def _convert_item(self, data_info: dict[str, Any], dataset_name: str) -> Record:
        if missing := {"img_path", "gt_label"} - data_info.keys():
            raise InputError(f"An item of {dataset_name} has no {min(missing)}. Return it from load_data_list.")
        path, label = str(data_info.pop("img_path")), data_info.pop("gt_label")
        camera, split = data_info.pop("camera", None), data_info.pop("split", "")
        if extra_fields := {key: value for key, value in data_info.items() if key != "sample_idx"}:
            self._extra_fields[path] = extra_fields
        return Record(path, DISTRACTOR if label == -1 else _format_label(label), _format_label(camera), split)

    def _build_data_list(self, paths: list[str], labels: Any, cameras: Any) -> list[dict[str, Any]]:
        return [self._extra_fields.get(item["img_path"], {}) | item for item in build_data_list(paths, labels, cameras)]

    def _build_test_data_list(self, targets: Targets) -> list[dict[str, Any]]:
        self._metainfo["targets"] = targets
        return self._build_data_list(targets.paths, targets.identities, targets.cameras)


def _format_label(label: Any) -> str:
    """Convert a label to text that sorts as the label does."""
    return "" if label is None else label if isinstance(label, str) else f"{int(label):012d}"


@DATASETS.register_module()
class MultiSourceDataset(_WrapperDataset):
    """The training images of several datasets. Labels and cameras are offset, so no two datasets share one.

    Args:
        datasets: Datasets without pipelines. Any ``BaseDataset`` whose items have ``img_path`` and ``gt_label``
            works; ``camera`` and ``split`` are optional, and other keys are passed on to the pipeline.
        data_root: The default ``data_root`` of the benchmarks.
        use: The default ``split`` of the benchmarks: "train" or "all".
        holdout: The number of identities to leave out for ``HoldoutDataset``.
        **kwargs: Arguments of ``BaseReIDDataset``.

    Attributes:
        sources: The merged datasets.
    """

    SPLITS = ("train", "all")
    sources: Sources

    def __init__(
        self,
        datasets: Sequence[DatasetConfig],
        data_root: str | None = None,
        use: str = "train",
        holdout: int = 0,
        **kwargs: Any,
    ) -> None:
        self.use, self.holdout = use, holdout
        super().__init__(datasets, data_root, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Merge the datasets. Each item also has ``domain``, the index of its dataset."""
        self.sources = sources = load_sources(self._inputs, self.data_root, self.use, self.holdout)
        self._metainfo["num_identities"] = sources.num_identities
        data_list = self._build_data_list(sources.paths, sources.labels, sources.cameras)
        return [item | dict(domain=domain) for item, domain in zip(data_list, sources.domains.tolist(), strict=True)]


@DATASETS.register_module()
class HoldoutDataset(MultiSourceDataset):
    """The identities that a ``MultiSourceDataset`` with the same arguments leaves out, as the target ``val``."""

    def load_data_list(self) -> list[dict[str, Any]]:
        """List the held-out images. Each one queries all the others."""
        return self._build_test_data_list(load_holdout(self._inputs, self.data_root, self.use, self.holdout))


@DATASETS.register_module()
class MultiTargetDataset(_WrapperDataset):
    """The test images of several datasets, each listed once. ``metainfo["targets"]`` has the splits' indices.

    Args:
        datasets: Datasets without pipelines, as for ``MultiSourceDataset``. An item's ``split`` is "query" or
            "gallery"; without that key, every image queries all the others.
        data_root: The default ``data_root`` of the benchmarks.
        style_shift: Whether to add a copy ``NAME+shift`` of each target in which one camera is restyled.
        **kwargs: Arguments of ``BaseReIDDataset``.

    Attributes:
        input_size: The (height, width) at which the style shift is applied. ``ReIDSetupHook`` sets the model's.
    """

    SPLITS = ("test",)
    input_size: tuple[int, int] | None = None

    def __init__(
        self, datasets: Sequence[DatasetConfig], data_root: str | None = None, style_shift: bool = False, **kwargs: Any
    ) -> None:
        self.style_shift = style_shift
        self._shifted_indices: frozenset[int] = frozenset()
        super().__init__(datasets, data_root, **{"test_mode": True, **kwargs})

    def load_data_list(self) -> list[dict[str, Any]]:
        """Merge the datasets."""
        targets = load_targets(self._inputs, self.data_root)
        if self.style_shift:
            targets, self._shifted_indices = add_shifted_targets(targets)
        return self._build_test_data_list(targets)

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline on item ``idx``, then apply the style shift if it belongs to a shifted camera."""
        item = super().prepare_data(idx)
        if idx in self._shifted_indices:
            image = item["inputs"].numpy()
            item["inputs"] = torch.from_numpy(shift_style(resize_image(image, self.input_size or image.shape[:2])))
        return item
