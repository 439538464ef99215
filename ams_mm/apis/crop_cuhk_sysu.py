"""Cropping of CUHK-SYSU's annotated boxes from its scenes."""

import os
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from ams_mm.errors import InputError
from ams_mm.fileio.cache import populate_directory
from ams_mm.fileio.images import load_image
from ams_mm.parsers.benchmarks.cuhk_sysu import CROP_DIRECTORY
from ams_mm.parsers.benchmarks.matlab import open_mat_file

#: (left, top, width, height) in pixels, by the file name of the crop.
Boxes = dict[str, tuple[int, ...]]


def crop_cuhk_sysu(release: str | os.PathLike[str], output: str | os.PathLike[str]) -> tuple[Path, int]:
    """Write one JPEG per annotated appearance into ``output/cropped_images``.

    Boxes are read as 0-based and half-open, and are clipped to the scene. The directory appears whole or not at all.

    Args:
        release: The unpacked release, with ``annotation/`` and ``Image/SSM/``.
        output: The parent of the new directory.

    Returns:
        The new directory, and the number of crops.

    Raises:
        InputError: If the release is incomplete, or the directory exists.
    """
    release, target = Path(release), Path(output, CROP_DIRECTORY)
    annotation = next(
        (file for top in ("", "*/") for file in sorted(release.glob(f"{top}annotation/Person.mat"))), None
    )
    if annotation is None:
        raise InputError(f"{release} has no annotation/Person.mat. Give the directory with annotation/ and Image/SSM/.")
    if target.exists():
        raise InputError(f"{target} exists already. Remove it, or choose another directory after -o.")
    scenes = _read_boxes(annotation)

    def write_crops(directory: Path) -> None:
        for scene, boxes in tqdm(sorted(scenes.items()), desc="Cropping", unit="scene", disable=None):
            pixels = load_image(annotation.parents[1] / "Image" / "SSM" / scene)
            for name, (x, y, width, height) in boxes.items():
                crop = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
                if not crop.size:
                    raise InputError(f"{annotation}: the box of {name} lies outside {scene}. Unpack the release again.")
                Image.fromarray(crop).save(directory / name, quality=95, subsampling=0)

    populate_directory(target, write_crops)
    return target, sum(map(len, scenes.values()))


def _read_boxes(annotation: Path) -> dict[str, Boxes]:
    scenes: dict[str, Boxes] = {}
    with open_mat_file(annotation) as content:
        for person in content["Person"].ravel():
            number = int(person["idname"].item().removeprefix("p"))
            for index, appearance in enumerate(person["scene"].ravel(), 1):
                scene = Path(appearance["imname"].item())
                box = tuple(int(value) for value in appearance["idlocate"].reshape(4))
                scenes.setdefault(scene.name, {})[f"p{number}_{scene.stem}_{index}.jpg"] = box
    return scenes
