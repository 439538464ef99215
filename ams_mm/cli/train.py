"""Train a model, then test it on the config's targets."""

import argparse

from ams_mm.cli.run_options import CONFIG_HELP, add_run_arguments, build_config_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP}; optional with --load-from")
    parser.add_argument(
        "--resume", nargs="?", const=True, metavar="FILE", help="continue from the last checkpoint, or from FILE"
    )
    parser.add_argument("--load-from", metavar="MODEL", help="fine-tune this model file, in its own architecture")
    parser.add_argument("--seed", type=int, help="seeds the weights, the batches and the augmentation")
    parser.add_argument("--holdout", type=int, metavar="N", help="validate on N source identities kept out of training")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from ams_mm.apis.train import load_training_config, train

    train(load_training_config(args.config, build_config_overrides(args)))
