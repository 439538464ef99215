"""The arguments that say how identities, cameras and splits are read from paths and manifests."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ams_mm.parsers.catalog import DatasetSpec
    from ams_mm.parsers.labels import Crop


def add_dataset_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``--pattern`` and ``--distractors``, which :func:`apply_label_arguments` reads."""
    parser.add_argument(
        "--pattern", help="the labels in each path below a directory, as in '{camera}/{identity}/*' (default: inferred)"
    )
    parser.add_argument(
        "--distractors",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="identities that stand for no particular person, such as unknown",
    )


def add_label_arguments(parser: argparse.ArgumentParser, folders: str | None = None) -> None:
    """Add the arguments that :func:`read_crops_from_args` reads.

    Args:
        parser: The command's parser.
        folders: The default of ``--folders``, or None for a command without that flag.
    """
    add_dataset_label_arguments(parser)
    parser.add_argument(
        "--split", nargs="+", action="extend", default=[], metavar="NAME", help="only these splits (default: all)"
    )
    if folders:
        parser.add_argument(
            "--folders",
            choices=("identity", "camera", "nothing"),
            default=folders,
            help="what subdirectories name: IDENTITY/[CAMERA/], CAMERA/, or nothing (default: %(default)s)",
        )


def read_crops_from_args(args: argparse.Namespace, inputs: Sequence[str], **options: Any) -> "list[Crop]":
    """Read the crops of ``inputs``, and print to standard error how their labels were read.

    Args:
        args: The arguments of :func:`add_label_arguments`.
        inputs: Images, directories and manifests.
        **options: Arguments of :func:`ams_mm.parsers.labels.read_crops`, which take precedence over ``args``.

    Returns:
        The crops.
    """
    from ams_mm.parsers.labels import read_crops

    defaults: dict[str, Any] = dict(pattern=args.pattern, splits=args.split, distractors=args.distractors)
    defaults["folders"] = getattr(args, "folders", "nothing")
    crops, description = read_crops(inputs, **defaults | options)
    if description:
        print(description, file=sys.stderr)
    return crops


def apply_label_arguments(args: argparse.Namespace, specs: "Sequence[DatasetSpec]") -> "list[DatasetSpec]":
    """Add ``--pattern`` and ``--distractors`` to the specs of user data.

    Args:
        args: The arguments of :func:`add_dataset_label_arguments`.
        specs: Dataset specs. Benchmarks, and options that a spec sets itself, stay unchanged.

    Returns:
        One spec for each of ``specs``.
    """
    from ams_mm.parsers.catalog import add_label_options

    return [add_label_options(spec, args.pattern, args.distractors) for spec in specs]
