"""Embed crops of people into an .npz file."""

import argparse

from ams_mm.cli.label_options import add_label_arguments, read_crops_from_args
from ams_mm.cli.model_options import (
    IMAGES_HELP,
    add_model_arguments,
    add_overwrite_argument,
    build_inferencer,
    require_suffix,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=IMAGES_HELP)
    parser.add_argument(
        "-o", "--output", required=True, type=require_suffix(".npz"), metavar="OUT.npz", help="the archive to write"
    )
    add_label_arguments(parser)
    add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from ams_mm.apis.embed import write_embeddings
    from ams_mm.fileio.overwrite import OutputKind, check_output

    check_output(args.output, OutputKind.EMBEDDINGS, args.inputs, args.overwrite)  # manifests are inputs too
    paths = [crop.path for crop in read_crops_from_args(args, args.inputs, paths_only=True)]
    write_embeddings(build_inferencer(args), paths, args.output, args.overwrite)
    print(f"Wrote {len(paths):,} embeddings to {args.output}")
