"""The arguments that ``train``, ``test`` and ``sweep`` share."""

import argparse
from typing import Any

from ams_mm.cli.label_options import add_dataset_label_arguments
from ams_mm.config.data_section import LABEL_KEYS
from ams_mm.errors import InputError

#: The config key that each argument overrides.
_CONFIG_KEYS = dict(
    work_dir="work_dir",
    data_root="data.root",
    sources="data.sources",
    targets="data.targets",
    amp="amp",
    launcher="launcher",
    resume="resume",
    load_from="load_from",
    seed="randomness.seed",
    holdout="data.holdout",
    style_shift="data.style_shift",
    flip="model.flip_average",
    rerank="test_evaluator.rerank",
    debias="test_evaluator.debias",
    far="test_evaluator.far",
)
CONFIG_HELP = "a config file, or a built-in name such as demo, ams_protocol1 or recipes/quick"


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that override the data, the precision and the evaluation of a config."""
    parser.add_argument(
        "--data-root", metavar="DIR", help="the benchmarks' directory (default: $AMS_DATA_ROOT or data)"
    )
    parser.add_argument("--sources", nargs="+", metavar="DATA", help="benchmark names or paths to train on")
    parser.add_argument("--targets", nargs="*", metavar="DATA", help="benchmark names or paths to test on")
    add_dataset_label_arguments(parser)
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, help="mixed precision (default: where faster)")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override config settings"
    )
    evaluation = parser.add_argument_group("evaluation options")
    evaluation.add_argument(
        "--flip", action=argparse.BooleanOptionalAction, help="average each image with its mirror image"
    )
    for flag, help_text in {
        "--rerank": "k-reciprocal re-ranking",
        "--debias": "subtract each camera's mean embedding",
        "--style-shift": "also test with one camera of each target restyled",
    }.items():
        evaluation.add_argument(flag, action="store_true", default=None, help=help_text)
    evaluation.add_argument(
        "--far", nargs="+", type=float, metavar="RATE", help="true-accept rate at these false-accept rates"
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the work directory, the launcher and the arguments of ``add_config_arguments``."""
    parser.add_argument("--work-dir", metavar="DIR", help="the output directory (default: work_dirs/CONFIG)")
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), help="the distributed launcher")
    add_config_arguments(parser)


def build_config_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Convert parsed arguments into config overrides.

    Args:
        args: Parsed by a parser that has ``add_config_arguments``.

    Returns:
        Values by dotted key. A flag wins over ``--cfg-options``.

    Raises:
        InputError: If an item of ``--cfg-options`` has no ``=``.
    """
    from mmengine.config import DictAction

    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise InputError(f"--cfg-options {malformed[0]} must have the form KEY=VALUE, without spaces.")
    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, args.cfg_options)
    flags = {key: getattr(args, name, None) for name, key in _CONFIG_KEYS.items()}
    flags |= {f"data.{key}": getattr(args, key) or None for key in LABEL_KEYS}
    return parsed.options | {key: value for key, value in flags.items() if value is not None}
