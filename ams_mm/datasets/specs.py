"""Opening the datasets that sources and targets consist of."""

from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple

from ams_mm.parsers.catalog import DatasetSpec, make_unique_name, open_named_listing, parse_spec
from ams_mm.parsers.records import Listing


class RootedSpec(NamedTuple):
    """A dataset spec with a data root of its own, which overrides the common one unless it is None."""

    spec: DatasetSpec
    data_root: str | None


type DatasetInput = DatasetSpec | RootedSpec | Listing


def open_dataset(
    dataset: DatasetInput, data_root: str | None, used_names: Container[str]
) -> tuple[Listing, dict[str, Any]]:
    """List one dataset under a unique name.

    Args:
        dataset: A spec, or a listing that has been read already.
        data_root: The directory that contains the benchmarks.
        used_names: Names that the listing must not get.

    Returns:
        The listing, and the options of its spec.
    """
    if isinstance(dataset, Listing):
        return replace(dataset, name=make_unique_name(dataset.name, used_names)), {}
    if isinstance(dataset, RootedSpec):
        return open_dataset(dataset.spec, dataset.data_root or data_root, used_names)
    return open_named_listing(dataset, data_root, used_names), parse_spec(dataset)[1]
