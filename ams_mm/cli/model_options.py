"""The arguments that the commands which use a trained model share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ams_mm.apis.embedder import Embedder

MODEL_HELP = "a model.safetensors or a training checkpoint"
IMAGES_HELP = "images, directories of images, or CSV manifests"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that ``build_inferencer`` reads."""
    parser.add_argument(
        "model", metavar="MODEL", help="a model.safetensors, a training checkpoint or an exported .onnx"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU, if there is one)")
    parser.add_argument("--no-amp", dest="amp", action="store_false", help="compute in float32, without TF32")


def add_overwrite_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``--overwrite``."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace an existing file that this command did not write; never an input or a model",
    )


def build_inferencer(args: argparse.Namespace) -> "Embedder":
    """Load the model that the arguments of ``add_model_arguments`` name."""
    from ams_mm.allocator import configure_allocator
    from ams_mm.apis.embedder import Embedder

    configure_allocator()
    return Embedder(args.model, args.device, args.amp)


def require_suffix(*suffixes: str) -> Callable[[str], str]:
    """Return an argument type that accepts only file names with one of the lowercase ``suffixes``."""

    def check_suffix(name: str) -> str:
        if not name.lower().endswith(suffixes):
            raise argparse.ArgumentTypeError(f"{name} must end in {' or '.join(suffixes)}")
        return name

    return check_suffix
