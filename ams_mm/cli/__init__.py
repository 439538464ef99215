"""The ``ams`` command.

Each subcommand is a module of this package with ``add_arguments(parser)`` and ``run(args)``, which may return an exit
status. The module's docstring is its help text. It imports ``ams_mm.apis`` inside ``run``, so that ``--help`` imports
neither PyTorch nor NumPy.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ams_mm import __version__
from ams_mm.errors import InputError

COMMANDS = (
    *("train", "test", "sweep", "configs", "data"),
    *("track", "embed", "gallery", "search", "calibrate", "export", "report"),
)
_INTERRUPTED_STATUS, _BROKEN_PIPE_STATUS = 130, 141


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of ``ams`` and all its subcommands."""
    parser = argparse.ArgumentParser(prog="ams", description="Person re-identification on unseen cameras.")
    parser.add_argument("--version", action="version", version=f"ams_mm {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand. Invalid input and I/O errors are printed without a traceback.

    Args:
        argv: The arguments after the program name; by default ``sys.argv[1:]``.

    Returns:
        The exit status: 0 on success, 1 after an error, 130 after Ctrl-C, and 141 if the output pipe was closed.
    """
    args = build_parser().parse_args(argv)
    logging.raiseExceptions = False  # on a full disk, each log record would print a traceback
    try:
        return args.run(args) or 0
    except BrokenPipeError:  # the reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE_STATUS
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
