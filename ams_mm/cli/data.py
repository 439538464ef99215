"""Check, split and prepare datasets."""

import argparse
import json

from ams_mm.cli.label_options import add_dataset_label_arguments, apply_label_arguments
from ams_mm.cli.model_options import add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions and their arguments to ``parser``."""
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=summary, description=summary)

    check = add_action("check", "Count a dataset and list its problems. Exits with 1 if it is unusable.")
    split = add_action(
        "split", "Divide user data by identity into train, query and gallery, or export a small benchmark's splits."
    )
    for action in (check, split):
        action.add_argument("data", metavar="DATA", help="a directory, a CSV manifest or a benchmark's name")
        action.add_argument("--data-root", metavar="DIR", help="benchmark directory (default: $AMS_DATA_ROOT, ./data)")
        add_dataset_label_arguments(action)
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.set_defaults(action=_check_dataset)
    split.add_argument("-o", "--output", required=True, help="a .csv manifest; .json for viper, prid, grid and ilids")
    split.add_argument(
        "--test-fraction", type=float, metavar="F", help="the fraction of identities to test (default: 0.5)"
    )
    split.add_argument("--seed", type=int, help="selects the test identities and the queries (default: 0)")
    add_overwrite_argument(split)
    split.set_defaults(action=_split_dataset)

    crop = add_action("crop-cuhk-sysu", "Crop CUHK-SYSU's boxes from its scenes.")
    crop.add_argument("release", metavar="DIR", help="the unpacked release, with annotation/ and Image/SSM/")
    crop.add_argument("-o", "--output", required=True, help="where cropped_images/ goes: DATA_ROOT/cuhk_sysu")
    crop.set_defaults(action=_crop_scenes)


def run(args: argparse.Namespace) -> int | None:
    """Run the action that ``args`` selects, and return its exit status."""
    return args.action(args)


def _check_dataset(args: argparse.Namespace) -> int:
    from ams_mm.apis.data import check_data, format_check

    report = check_data(apply_label_arguments(args, [args.data])[0], args.data_root)
    print(json.dumps(report, indent=2) if args.json else format_check(report))
    return 0 if report["usable"] else 1


def _split_dataset(args: argparse.Namespace) -> None:
    from ams_mm.apis.data import format_counts, split_data

    (spec,) = apply_label_arguments(args, [args.data])
    counts, description = split_data(spec, args.output, args.data_root, args.test_fraction, args.seed, args.overwrite)
    if description:
        print(description)
    print(format_counts(counts))
    print(f"Wrote {args.output}")


def _crop_scenes(args: argparse.Namespace) -> None:
    from ams_mm.apis.crop_cuhk_sysu import crop_cuhk_sysu

    directory, crop_count = crop_cuhk_sysu(args.release, args.output)
    print(f"Wrote {crop_count:,} crops to {directory}")
