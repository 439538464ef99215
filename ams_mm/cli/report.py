"""Write an HTML page of a model's scores, rankings and attention."""

import argparse

from ams_mm.cli.label_options import add_dataset_label_arguments, apply_label_arguments
from ams_mm.cli.model_options import MODEL_HELP, add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``ams report``."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--targets", nargs="+", required=True, metavar="DATA", help="benchmark names or paths")
    parser.add_argument(
        "--data-root", metavar="DIR", help="the directory of the benchmarks (default: $AMS_DATA_ROOT or data)"
    )
    add_dataset_label_arguments(parser)
    parser.add_argument(
        "--far", type=float, default=0.001, metavar="RATE", help="the threshold's false-accept rate (default: 0.001)"
    )
    parser.add_argument(
        "-o", "--output", default="report.html", metavar="OUT.html", help="the page to write (default: %(default)s)"
    )
    add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Write the report and print its score table."""
    from ams_mm.apis.report import write_report
    from ams_mm.evaluation.table import format_scores

    targets = apply_label_arguments(args, args.targets)
    results = write_report(args.model, targets, args.output, args.data_root, args.far, args.overwrite)
    print(f"{format_scores(results)}\n\nWrote {args.output}. It contains pictures of people.")
