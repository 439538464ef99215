"""List the built-in configs, or print one with everything that it inherits."""

import argparse

from ams_mm.config import apply_data_section, list_builtin_configs, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("config", nargs="?", help="the config to print")


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    if args.config:
        print(apply_data_section(load_config(args.config)).pretty_text)
        return
    descriptions = list_builtin_configs()
    width = max(map(len, descriptions))
    for name in sorted(descriptions, key=lambda name: ("/" in name, name)):
        print(f"{name:{width}}  {descriptions[name]}")
