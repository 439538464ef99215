"""Train and test several configs with several seeds, and compare them in one table."""

import argparse

from ams_mm.cli.run_options import add_config_arguments, build_config_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("configs", nargs="+", help="configs, or directories of them such as ablations/groups")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], metavar="SEED", help="default: 0")
    parser.add_argument("--baseline", metavar="CONFIG", help="run this too, and show each config's difference from it")
    parser.add_argument(
        "--work-dir", dest="sweep_dir", default="work_dirs/sweep", metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="concurrent runs (default: 1)")
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from ams_mm.apis.sweep import sweep

    sweep(args.configs, args.sweep_dir, args.seeds, args.baseline, build_config_overrides(args), args.jobs)
