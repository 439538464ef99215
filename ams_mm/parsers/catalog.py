"""Dataset specs, as given to ``--sources`` and ``--targets``, and the listings that they name."""

import logging
import os
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.images import list_subdirectories
from ams_mm.parsers.benchmarks import (
    cuhk02,
    cuhk03,
    cuhk_sysu,
    dukemtmc,
    grid,
    ilids,
    market1501,
    msmt17,
    prid,
    viper,
)
from ams_mm.parsers.benchmarks.base import Benchmark
from ams_mm.parsers.manifest import find_manifest
from ams_mm.parsers.pattern import Pattern
from ams_mm.parsers.records import Listing, Trial
from ams_mm.parsers.splits import import_trials
from ams_mm.parsers.user_data import read_user_data
from ams_mm.synthetic import domains

#: A name or a path, optionally followed by ``:option=value,...``; or a dict of options with that as its ``name``.
DatasetSpec = str | os.PathLike[str] | Mapping[str, Any]

BENCHMARKS = {
    module.BENCHMARK.name: module.BENCHMARK
    for module in (market1501, dukemtmc, cuhk02, cuhk03, cuhk_sysu, msmt17, viper, prid, grid, ilids)
}
DATASET_NAMES = (*BENCHMARKS, *domains.DOMAINS)
SPLIT_SELECTIONS = ("train", "all")
_USER_DATA_OPTIONS = dict(pattern=Pattern, distractors=list)


def parse_spec(spec: DatasetSpec) -> tuple[str, dict[str, Any]]:
    """Split a dataset spec into its name and its validated options.

    Args:
        spec: The spec.

    Returns:
        The name or path, and the options.

    Raises:
        InputError: If the name is missing, or an option is unknown or has an invalid value.
    """
    if isinstance(spec, Mapping):
        options = {key: value for key, value in spec.items() if key not in _USER_DATA_OPTIONS or value is not None}
        if "name" not in options:
            raise InputError(f"The dataset {options} has no name. Add name=, with a benchmark's name or a path.")
        name = str(options.pop("name"))
    else:
        name, text = _split_spec(spec) if isinstance(spec, str) else (str(spec), "")
        pairs = (item.partition("=") for item in text.split(",") if item.strip())
        options = {key.strip(): value.strip() for key, _, value in pairs}
    types: dict[str, Any] = {"use": SPLIT_SELECTIONS}
    types |= BENCHMARKS[name].options if name in BENCHMARKS else {} if name in DATASET_NAMES else _USER_DATA_OPTIONS
    if unknown := [key for key in options if key not in types]:
        raise InputError(f"{name} has no option {format_truncated_list(unknown)}. Its options: {', '.join(types)}.")
    return name, {key: _convert_option(f"{name}: {key}", value, types[key]) for key, value in options.items()}


def add_label_options(spec: DatasetSpec, pattern: str | None, distractors: Sequence[str]) -> DatasetSpec:
    """Return ``spec`` with these defaults for its label options if it is a path, or else unchanged."""
    name, options = parse_spec(spec)
    defaults = {key: value for key, value in dict(pattern=pattern, distractors=list(distractors)).items() if value}
    return dict(name=name, **defaults | options) if defaults and name not in DATASET_NAMES else spec


def open_listing(spec: DatasetSpec, data_root: str | None = None) -> Listing:
    """Find and list one dataset, without opening its images.

    Args:
        spec: The dataset.
        data_root: The directory of the benchmarks. None means ``$AMS_DATA_ROOT``, or else ``./data``.

    Returns:
        The listing.

    Raises:
        InputError: If the dataset is missing, or its labels cannot be read.
    """
    name, options = parse_spec(spec)
    options.pop("use", None)
    if name in BENCHMARKS:
        root = _get_absolute_path(data_root or os.environ.get("AMS_DATA_ROOT") or "data")
        return _open_benchmark(BENCHMARKS[name], root, **options)
    if name in domains.DOMAINS:
        listing = read_user_data(domains.generate_domain(name))
        listing.name, listing.format, listing.description = name, "generated", ""
        return listing
    path = _get_absolute_path(name)
    if not name or not path.exists():
        raise InputError(f"{name!r} is neither a file, a directory nor a known dataset ({', '.join(DATASET_NAMES)}).")
    may_be_benchmark = path.is_dir() and "pattern" not in options and not find_manifest(path)
    listing = (_detect_benchmark(path) if may_be_benchmark else None) or read_user_data(path, **options)
    listing.name = listing.name or (path.name if path.is_dir() else path.stem)
    return listing


def open_named_listing(spec: DatasetSpec, data_root: str | None, used_names: Container[str]) -> Listing:
    """Open a dataset under a unique name. Counts other than the published ones are logged and noted.

    Args:
        spec: The dataset.
        data_root: As for :func:`open_listing`.
        used_names: Names that the listing must not get; it gets a numeric suffix instead.

    Returns:
        The listing.
    """
    listing = open_listing(spec, data_root)
    if mismatch := listing.describe_count_mismatch():
        logging.getLogger("ams_mm").warning(
            f"{listing.name} in {listing.path} differs from the published set: {mismatch}.\n"
            f"Expected {BENCHMARKS[listing.name].layout}. Unpack it again, or leave it out of --sources/--targets."
        )
        listing.notes.append("counts differ from the published set")
    listing.name = make_unique_name(listing.name, used_names)
    return listing


def make_unique_name(stem: str, used_names: Container[str]) -> str:
    """Choose a dataset name that is not in use.

    Args:
        stem: The preferred name.
        used_names: Names that the result must not be.

    Returns:
        The first of ``stem``, ``stem_2``, ``stem_3``, ... that is not in ``used_names``.
    """
    name, suffix = stem, 1
    while name in used_names:
        suffix += 1
        name = f"{stem}_{suffix}"
    return name


def _split_spec(spec: str) -> tuple[str, str]:
    """Separate the options. A path may contain colons, so it is split only before the name of an option."""
    name, _, text = spec.partition(":")
    if name in DATASET_NAMES:
        return name, text
    match = re.fullmatch(r"(.+?):((?:use|pattern|distractors)=.*)", spec)
    return (match[1], match[2]) if match and not os.path.exists(spec) else (spec, "")


def _convert_option(option: str, value: Any, option_type: Any) -> Any:
    text = str(value)
    if option_type is Pattern:
        return Pattern(text).text
    if option_type is list:
        return [str(item) for item in value] if isinstance(value, list | tuple) else [text]
    if option_type is str and text:
        return text
    if option_type is int and text.isdecimal():
        return int(text)
    if option_type in (str, int):
        raise InputError(f"{option} must be {'a file' if option_type is str else 'a whole number'}, not {text!r}.")
    choices = {str(choice).lower(): choice for choice in ((True, False) if option_type is bool else option_type)}
    if text.lower() not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {text!r}.")
    return choices[text.lower()]


def _get_absolute_path(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _open_benchmark(
    benchmark: Benchmark, data_root: Path, splits: str = "", both_directions: bool = False, **options: Any
) -> Listing:
    listings = (benchmark.find_listing(root, **options) for root in benchmark.find_root_candidates(data_root))
    listing = next(filter(None, listings), None)
    if listing is None:
        title = benchmark.name + (f" ({options['variant']})" if "variant" in options else "")
        raise InputError(
            f"{title} was not found in {data_root}: looked in {', '.join(f'{name}/' for name in benchmark.root_names)} "
            f"for {benchmark.layout}.\n"
            "Point --data-root (or AMS_DATA_ROOT) at it, or run without it by naming the sets you have "
            "after --sources and --targets."
        )
    if splits:
        listing.random_trials, listing.notes = import_trials(listing, splits), [f"splits from {Path(splits).name}"]
    elif "seed" in options:
        listing.notes.append(f"split seed {options['seed']}")
    if both_directions:
        listing.random_trials += [Trial(trial.gallery, trial.query) for trial in listing.random_trials]
        listing.notes.append("both directions")
    return listing


def _detect_benchmark(path: Path) -> Listing | None:
    """Return the benchmark whose signature files ``path`` has, or whose name and layout; None for user data."""
    children = list_subdirectories(path)
    directories = [path, Path(children[0])] if len(children) == 1 else [path]
    for benchmark in BENCHMARKS.values():
        root_names = {name.lower() for name in benchmark.root_names}
        for directory in directories:
            root = directory.parent if directory.name in benchmark.options.get("variant", ()) else directory
            has_signature = any(next(directory.glob(pattern), None) for pattern in benchmark.signatures)
            if (has_signature or root.name.lower() in root_names) and (
                listing := _find_any_variant(benchmark, directory, has_signature)
            ):
                return listing
    names = [
        name
        for name, benchmark in BENCHMARKS.items()
        if any(_find_any_variant(benchmark, root, False) for root in benchmark.find_root_candidates(path))
    ]
    if names:
        raise InputError(f"{path} is a data root, with {', '.join(names)}. Name one of them, with --data-root {path}.")
    return None


def _find_any_variant(benchmark: Benchmark, directory: Path, has_signature: bool) -> Listing | None:
    """Without a signature only the name suggests the benchmark, so files that do not fit it are user data."""
    with suppress(*(() if has_signature else (InputError,))):
        for options in ({}, *(dict(variant=variant) for variant in benchmark.options.get("variant", ()))):
            if (listing := benchmark.find_listing(directory, **options)) and (has_signature or listing.records):
                return listing
    return None
