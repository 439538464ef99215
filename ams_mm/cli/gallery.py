"""Add crops to a gallery, list or erase its entries, or summarize it."""

import argparse
import json
import sys
from dataclasses import asdict

from ams_mm.cli.gallery_options import (
    add_filter_arguments,
    add_gallery_argument,
    add_site_arguments,
    build_filter_from_args,
    format_entry,
)
from ams_mm.cli.label_options import add_label_arguments, read_crops_from_args
from ams_mm.cli.model_options import IMAGES_HELP, add_model_arguments, build_inferencer
from ams_mm.errors import InputError, format_truncated_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions and their arguments to ``parser``."""
    subparsers = parser.add_subparsers(metavar="ACTION", required=True)
    actions = dict(add=_add_entries, list=_list_entries, remove=_remove_entries, info=_print_info)
    parsers = {}
    for name, action in actions.items():
        parsers[name] = subparsers.add_parser(name, help=action.__doc__, description=action.__doc__)
        parsers[name].set_defaults(action=action)
    add_parser, list_parser, remove_parser, info_parser = parsers.values()
    add_model_arguments(add_parser)
    for action_parser in parsers.values():
        add_gallery_argument(action_parser)

    add_parser.add_argument("inputs", nargs="+", metavar="INPUT", help=f"{IMAGES_HELP}, or the output of `ams track`")
    add_parser.add_argument("--identity", metavar="NAME", help="the identity of all these crops")
    add_parser.add_argument("--time", help="their time: ISO 8601, seconds since 1970, or mtime for each file's own")
    add_site_arguments(add_parser)
    add_label_arguments(add_parser, folders="identity")
    for action_parser in (list_parser, remove_parser):
        add_filter_arguments(action_parser, "--identity", "--camera")
    remove_parser.add_argument(
        "--image", nargs="+", action="extend", default=[], metavar="PATH", help="also erase the entries of these images"
    )
    remove_parser.add_argument(
        "--missing-ok", action="store_true", help="exit with 0 if there is nothing to erase, as in a scheduled job"
    )
    for action_parser in (list_parser, info_parser):
        action_parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    """Run the action that ``args`` selects."""
    args.action(args)


def _add_entries(args: argparse.Namespace) -> None:
    """Embed new and changed crops into the gallery, which is created if it is missing."""
    from ams_mm.parsers.timestamps import parse_time

    time = None if args.time in (None, "mtime") else parse_time(args.time)
    crops = read_crops_from_args(args, args.inputs, identity=args.identity, camera=args.camera, time=time)

    from ams_mm.apis.add_crops import add_crops

    result = add_crops(build_inferencer(args), args.gallery, crops, args.calibration, use_mtime=args.time == "mtime")
    print(f"Added {result.counts['added']:,} to {args.gallery}.")
    for count, message in (
        (result.counts["replaced"], "Replaced {:,} whose images have changed, with their labels."),
        (result.counts["relabeled"], "Relabeled {:,} that lacked a label or were tracked again."),
        (len(crops) - result.counts.total(), "Skipped {:,} that were already stored."),
    ):
        if count:
            print(message.format(count))
    if keys := result.conflicting_keys:
        print(
            f"Kept the stored labels of {len(keys):,}, which differ from those given: {format_truncated_list(keys)}. "
            "To relabel them, first run `ams gallery remove --image`."
        )
    for run_name in result.earlier_runs:
        print(f"An earlier run of the same directory remains. To erase it: `ams gallery remove --run {run_name}`.")


def _list_entries(args: argparse.Namespace) -> None:
    """Print the labels and the image of each selected entry."""
    from ams_mm.retrieval.gallery import Gallery

    where = build_filter_from_args(args)
    with Gallery(args.gallery) as gallery:
        gallery.check_filter(where)
        entries = gallery.iter_entries(where)
        if not args.json:
            sys.stdout.writelines(f"{format_entry(entry)}\n" for entry in entries)
            return
        print("[", end="")
        for index, entry in enumerate(entries):
            print(",\n" if index else "\n", json.dumps(vars(entry)), end="")
        print("\n]")


def _remove_entries(args: argparse.Namespace) -> None:
    """Erase the selected entries from the gallery's file. Their images are not deleted."""
    from ams_mm.apis.gallery import remove_entries

    result = remove_entries(args.gallery, build_filter_from_args(args), args.image)
    print(f"Erased {result.removed_count:,} entries from {args.gallery}.")
    if result.untimed_count:
        print(
            f"Kept {result.untimed_count:,} entries that have no time. Select them by identity, camera, run or image."
        )
    if result.errors and not args.missing_ok:
        raise InputError("\n".join(result.errors))
    for message in result.errors:
        print(message)


def _print_info(args: argparse.Namespace) -> None:
    """Print the gallery's model, counts and time span."""
    from ams_mm.parsers.timestamps import format_time
    from ams_mm.retrieval.gallery import Gallery

    with Gallery(args.gallery) as gallery:
        fields = asdict(gallery.get_info())
    if args.json:
        print(json.dumps(fields, indent=2))
        return
    for name, unit in (("cameras", ""), ("runs", " tracklets")):
        fields[name] = ", ".join(f"{label} ({count:,}{unit})" for label, count in fields[name].items())
    fields |= {name: format_time(fields[name]) for name in ("earliest", "latest") if fields[name] is not None}
    for name, value in fields.items():
        print(f"{name.replace('_', ' '):<12} {f'{value:,}' if isinstance(value, int) else value or 'none'}")
