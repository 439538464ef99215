"""The arguments and the output format that ``ams gallery`` and ``ams search`` share."""

import argparse
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ams_mm.retrieval.gallery import Entry, Filter


def add_gallery_argument(parser: argparse.ArgumentParser) -> None:
    """Add the positional ``GALLERY`` to ``parser``."""
    parser.add_argument("gallery", metavar="GALLERY", help="the gallery's file")


def add_site_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``--calibration`` and ``--camera`` to ``parser``."""
    parser.add_argument("--calibration", metavar="FILE", help="the output of `ams calibrate` that the gallery uses")
    parser.add_argument("--camera", metavar="NAME", help="the camera of all these crops")


def add_filter_arguments(parser: argparse.ArgumentParser, identity_flag: str, camera_flag: str) -> None:
    """Add the arguments that :func:`build_filter_from_args` reads.

    Args:
        parser: The command's parser.
        identity_flag: The flag that selects identities.
        camera_flag: The flag that selects cameras.
    """
    group = parser.add_argument_group("selection of entries; all given conditions apply")
    for flag, destination, metavar, help_text in (
        (identity_flag, "identities", "NAME", "any of these identities"),
        (camera_flag, "cameras", "NAME", "any of these cameras"),
        ("--run", "runs", "RUN", "any of these outputs of `ams track`: a directory, a name from `info`, or none"),
    ):
        group.add_argument(flag, dest=destination, nargs="+", action="extend", metavar=metavar, help=help_text)
    group.add_argument("--since", metavar="TIME", help="this time or later: ISO 8601, or seconds since 1970")
    group.add_argument("--until", metavar="TIME", help="this time or earlier; a day, month or year is included whole")


def build_filter_from_args(args: argparse.Namespace) -> "Filter":
    """Build the filter of ``args.gallery`` that the arguments of :func:`add_filter_arguments` describe."""
    from ams_mm.apis.gallery import build_filter

    return build_filter(
        args.gallery,
        identities=args.identities,
        cameras=args.cameras,
        since=args.since,
        until=args.until,
        runs=args.runs,
    )


def format_tracklet(entry: "Entry") -> list[str]:
    """Return the video, time span and identity of an entry from tracking."""
    from ams_mm.parsers.timestamps import format_duration

    span = " to ".join(format_duration(seconds or 0) for seconds in (entry.start_seconds, entry.end_seconds))
    return [str(entry.video), span, f"identity {entry.identity or 'unknown'}"]


def format_entry(entry: "Entry") -> str:
    """Return the labels and the key of an entry on one line."""
    from ams_mm.parsers.timestamps import format_time

    cells = [
        (entry.identity or "unknown") if entry.run is None else ", ".join(format_tracklet(entry)),
        entry.run and f"run {os.path.basename(entry.run)}",
        entry.camera and f"camera {entry.camera}",
        None if entry.time is None else format_time(entry.time),
        entry.key,
    ]
    return "  ".join(filter(None, cells))
