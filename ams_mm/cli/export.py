"""Export a model to ONNX, and check the file against PyTorch."""

import argparse

from ams_mm.cli.model_options import IMAGES_HELP, MODEL_HELP, add_overwrite_argument, require_suffix

#: The smallest cosine with float32 at which running the file in float16 is reported as safe.
_MIN_FLOAT16_COSINE = 0.99


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("-o", "--output", required=True, type=require_suffix(".onnx"), metavar="OUT.onnx")
    parser.add_argument(
        "--int8", nargs="+", metavar="CROPS", help=f"quantize the backbone, for crops like these: {IMAGES_HELP}"
    )
    parser.add_argument(
        "--normalize-in-graph",
        action="store_true",
        help="take pixels divided by 255, as Ultralytics passes them, instead of ImageNet-normalized ones",
    )
    add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from ams_mm.allocator import configure_allocator
    from ams_mm.apis.export import export_onnx
    from ams_mm.fileio.overwrite import OutputKind, check_output
    from ams_mm.parsers.image_paths import find_images

    configure_allocator()
    check_output(args.output, OutputKind.EXPORT, args.int8 or (), args.overwrite)  # manifests are inputs too
    crops = args.int8 and find_images(args.int8)
    cosines, float16_cosine = export_onnx(args.model, args.output, crops, args.normalize_in_graph, args.overwrite)
    scaling = "RGB crops divided by 255" if args.normalize_in_graph else "ImageNet-normalized RGB crops"
    print(f"Wrote {args.output}. It takes {scaling} as float32 [batch, 3, height, width].")
    print(
        "Minimum cosine with PyTorch: " + ", ".join(f"{value:.6f} at batch {size}" for size, value in cosines.items())
    )
    if float16_cosine is not None:
        advice = "" if float16_cosine >= _MIN_FLOAT16_COSINE else ". Do not run this file in float16"
        print(f"Minimum cosine in simulated float16: {float16_cosine:.4f}{advice}.")
