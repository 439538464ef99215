"""Test a trained model."""

import argparse

from ams_mm.cli.run_options import CONFIG_HELP, add_run_arguments, build_config_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP} (default: the model's own architecture)")
    parser.add_argument("model", help="a model.safetensors or a checkpoint")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from ams_mm.apis.test import load_test_config, test

    test(load_test_config(args.config, args.model, build_config_overrides(args)), args.model)
