"""Checking and splitting datasets."""

import os
from pathlib import Path
from typing import Any

from ams_mm.errors import InputError
from ams_mm.fileio.overwrite import OutputKind, check_output
from ams_mm.fileio.signatures import write_checksummed_text
from ams_mm.parsers.catalog import DatasetSpec, open_listing, parse_spec
from ams_mm.parsers.manifest import format_manifest
from ams_mm.parsers.records import DISTRACTOR, SPLITS, Listing, count_cameras, count_records
from ams_mm.parsers.splits import export_trials, split_by_identity
from ams_mm.parsers.validation import find_problems

TEST_FRACTION = 0.5


def check_data(spec: DatasetSpec, data_root: str | None = None) -> dict[str, Any]:
    """Recognize a dataset's layout, count it and decode every image.

    Args:
        spec: The dataset.
        data_root: The directory of the benchmarks.

    Returns:
        A JSON-serializable report. Its top-level counts exclude distractors, and a small benchmark shows its first
        trial. ``problems`` lists the errors, then the warnings; an unreadable layout is one of the errors.
    """
    warnings: list[str] = []
    try:
        listing = open_listing(spec, data_root)
    except InputError as error:
        listing, errors = Listing(Path(parse_spec(spec)[0]), []), [str(error)]
    else:
        errors, warnings = find_problems(listing)
    return dict(
        **listing.build_provenance(listing.get_records("all")) | dict(cameras=count_cameras(listing.records)),
        description=listing.description,
        distractors=sum(record.identity == DISTRACTOR for record in listing.records),
        splits=_count_splits(listing),
        expected={split: counts._asdict() for split, counts in listing.expected.items()},
        usable=not errors,
        problems=errors + warnings,
    )


def format_check(report: dict[str, Any], max_problems: int = 20) -> str:
    """Format the report of :func:`check_data` for a terminal, with at most ``max_problems`` problems."""
    lines = []
    if report["format"]:
        lines += [f"{report['path']}: {report['format']}, {report['cameras'] or 'no'} cameras"]
        lines += [report["description"]] if report["description"] else [f"  {note}" for note in report["notes"]]
        lines += ["", format_counts({**report["splits"], "all": report}, report["expected"]), ""]
    problems = report["problems"]
    lines += [f"- {problem}" for problem in problems[:max_problems]]
    if len(problems) > max_problems:
        lines.append(f"- and {len(problems) - max_problems:,} more; --json lists them all")
    verdict = "Usable." if problems else "No problems found."
    return "\n".join([*lines, verdict if report["usable"] else "Not usable as it is."])


def format_counts(actual: dict[str, Any], expected: dict[str, Any] | None = None) -> str:
    """Format the identity and image counts of each split as a table, beside the ``expected`` ones."""
    expected = expected or {}
    rows = [f"{'':8}{'identities':>10}{'images':>11}" + (f"{'published':>22}" if expected else "")]
    for split, counts in actual.items():
        row = f"{split:8}{counts['identities']:>10,}{counts['images']:>11,}"
        if split in expected:
            row += "{identities:,} / {images:,}".format_map(expected[split]).rjust(22)
        if counts["images"] or split in expected:
            rows.append(row)
    return "\n".join(rows)


def split_data(
    spec: DatasetSpec,
    output: str | os.PathLike[str],
    data_root: str | None = None,
    test_fraction: float | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> tuple[dict[str, dict[str, int]], str]:
    """Write a seeded train/query/gallery manifest, or a small benchmark's trials as JSON.

    Args:
        spec: The dataset.
        output: A ``.csv`` file; ``.json`` for a small benchmark.
        data_root: The directory of the benchmarks.
        test_fraction: The fraction of identities to test. None means ``TEST_FRACTION``.
        seed: Selects the test identities and the queries. None means 0.
        overwrite: Whether to replace a file that this function did not write. An input is never replaced.

    Returns:
        The counts of each split, and how the labels were read.

    Raises:
        InputError: If the dataset cannot be read or split, or ``output`` must not be written.
    """
    output = Path(output)
    listing = open_listing(spec, data_root)
    inputs = [listing.path, parse_spec(spec)[1].get("splits"), *(record.path for record in listing.records)]
    if listing.random_trials:
        if output.suffix.lower() != ".json" or test_fraction is not None or seed is not None:
            raise InputError(
                f"{listing.name} has its own protocol, so give only -o FILE.json. "
                f"For another draw, name it {listing.name}:seed=1."
            )
        check_output(output, OutputKind.SPLITS, inputs, overwrite)
        export_trials(listing, output)
    else:
        if output.suffix.lower() != ".csv":
            raise InputError(f"The split of {listing.name} is a manifest. Give -o a name that ends in .csv.")
        listing.records = split_by_identity(
            listing, TEST_FRACTION if test_fraction is None else test_fraction, seed or 0
        )
        text = format_manifest(listing.records, output.parent)
        # An identical manifest may be rewritten, even if it has no checksum file.
        is_unchanged = (
            output.is_file() and output.stat().st_size == len(data := text.encode()) and output.read_bytes() == data
        )
        check_output(output, OutputKind.TEXT, inputs, overwrite or is_unchanged)
        write_checksummed_text(output, text)
    return _count_splits(listing), listing.description


def _count_splits(listing: Listing) -> dict[str, dict[str, int]]:
    return {split: count_records(listing.get_records(split))._asdict() for split in SPLITS}
