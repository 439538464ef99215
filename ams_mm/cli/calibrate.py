"""Fit a site's camera offsets and match thresholds."""

import argparse
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from ams_mm.cli.label_options import add_label_arguments, read_crops_from_args
from ams_mm.cli.model_options import add_model_arguments, build_inferencer
from ams_mm.errors import InputError

if TYPE_CHECKING:
    from ams_mm.apis.calibrate import CalibrationResult

#: The false-accept rates that are always printed, as far as the sample supports them.
PRINTED_RATES = (0.1, 0.01, 0.001, 0.0001)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    add_model_arguments(parser)
    offsets = parser.add_mutually_exclusive_group()
    offsets.add_argument(
        "--unlabelled", nargs="+", default=[], metavar="INPUT", help="for offsets: CAMERA/ directories or manifests"
    )
    offsets.add_argument("--offsets-from", metavar="FILE", help="use this calibration's offsets; it may be the output")
    parser.add_argument(
        "--labelled", nargs="+", default=[], metavar="INPUT", help="for thresholds: IDENTITY/[CAMERA/] or manifests"
    )
    add_label_arguments(parser)
    parser.add_argument("--unlabelled-pattern", metavar="PATTERN", help="--pattern for --unlabelled, if it differs")
    parser.add_argument("--far", type=float, metavar="RATE", help="also print the threshold for this false-accept rate")
    parser.add_argument(
        "--gallery-size", type=int, default=1, metavar="N", help="entries that the printed rates assume (default: 1)"
    )
    parser.add_argument("-o", "--output", required=True, metavar="OUT.safetensors")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a calibration with other offsets, or a file of another kind; never an input or a model",
    )


def run(args: argparse.Namespace) -> None:
    """Fit and save the calibration, and print its thresholds."""
    if not args.labelled and (args.far is not None or not args.unlabelled):
        raise InputError("Pass --labelled crops for thresholds and --far, --unlabelled crops for offsets, or both.")
    # The label arguments describe --labelled, unless there is no other input than it.
    is_shared = args.labelled in ([], args.unlabelled)
    options: dict[str, object] = {} if is_shared else dict(pattern=None, splits=(), distractors=())
    if args.unlabelled_pattern:
        options["pattern"] = args.unlabelled_pattern
    unlabeled = read_crops_from_args(args, args.unlabelled, folders="camera", **options)
    labeled = read_crops_from_args(args, args.labelled, folders="identity")

    from ams_mm.apis.calibrate import calibrate
    from ams_mm.retrieval.calibration import check_false_accept_rate

    check_false_accept_rate(PRINTED_RATES[0] if args.far is None else args.far, args.gallery_size)
    result = calibrate(
        build_inferencer(args),
        unlabeled,
        labeled,
        args.output,
        offsets_from=args.offsets_from,
        other_inputs=[*args.unlabelled, *args.labelled],
        overwrite=args.overwrite,
    )
    if unlabeled and (debiasing := result.calibration.debiasing):
        from ams_mm.retrieval.gallery.entries import normalize_label

        crop_counts = Counter(normalize_label(crop.camera) for crop in unlabeled)
        for camera, count in zip(debiasing.cameras, debiasing.identity_counts, strict=True):
            print(f"Camera {camera}: {crop_counts[camera]:,} crops, equivalent to about {count:,.0f} identities")
    print(f"Wrote {args.output}. Pass it as --calibration to `ams gallery add` and `ams search`.")
    if table := result.calibration.any_camera:
        print(f"Thresholds from {table.identity_count:,} labeled identities, for `ams search --far`:")
        _print_thresholds(result, args)


def _print_thresholds(result: "CalibrationResult", args: argparse.Namespace) -> None:
    calibration, scores, size = result.calibration, result.genuine_scores, args.gallery_size
    thresholds = {}
    for rate in sorted({*PRINTED_RATES, args.far} - {None}, reverse=True):
        with suppress(InputError):
            thresholds[rate] = calibration.threshold(rate, size)
    for rate, threshold in thresholds.items():
        recall = f": finds {(scores >= threshold).mean():.1%} of true matches" if len(scores) else ""
        print(f"Threshold {threshold:.3f} for a false-accept rate of {rate:g} in a gallery of {size:,}{recall}")
    if thresholds and len(scores):
        cameras = (
            "from different cameras" if result.is_cross_camera else "from one camera, which overestimates the share"
        )
        print(f"The true matches are {len(scores):,} pairs of crops of one identity, {cameras}.")
    elif thresholds:
        print("The share of true matches is not measured: no identity has two crops.")
    try:
        if args.far is not None or not thresholds:
            calibration.threshold(args.far or PRINTED_RATES[0], size)
    except InputError as error:
        if args.far is not None:
            raise InputError(f"{error}\n{args.output} was saved and serves the supported rates.") from None
        print(error)
