"""Generated multi-camera sites: people walk through several cameras, recorded as MOTChallenge sequences."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ams_mm.fileio.cache import get_cached_directory
from ams_mm.fileio.images import Pixels
from ams_mm.synthetic.pedestrians import draw_person, sample_person

#: Part of the cache directory's name. Increment it whenever the generated frames change.
VERSION = 1
CAMERA_NAMES = ("door", "hall", "yard")
#: A person is detected only if at least this fraction of the box is not covered by nearer people.
MIN_VISIBLE_FRACTION = 0.35
#: The least time between two passes of one person.
TRANSIT_SECONDS = 3
MISS_RATE = 0.03
FALSE_DETECTION_RATE = 0.05
#: The standard deviation of each detected edge, as a fraction of the box height.
BOX_NOISE = 0.012

#: (camera index, person index, frames since entry, (height, width)) -> RGB pixels and opacities ``[H, W]``.
type SpriteFunction = Callable[[int, int, int, tuple[int, int]], tuple[Pixels, NDArray[np.float32]]]
#: Frame index -> (person index, frames since entry, box as left, top, right, bottom) of each person in the frame.
type Occupants = dict[int, list[tuple[int, int, NDArray[np.int64]]]]
#: Person index -> the first and last frame index of each pass through a camera.
type Visits = dict[int, list[tuple[int, int]]]


@dataclass(frozen=True)
class SiteConfig:
    """The parameters of a generated site.

    Attributes:
        person_count: The number of people.
        camera_count: The number of cameras.
        visit_probability: The probability that a person passes through a given camera.
        return_probability: The probability that a person passes through that camera a second time.
        density: The mean number of people in a frame.
        frame_size: The (height, width) of a frame in pixels.
        frame_rate: Frames per second.
        color_cast: The largest relative change of a camera's gain in one color channel.
        seed: The seed of all random choices.
    """

    person_count: int = 12
    camera_count: int = 3
    visit_probability: float = 1.0
    return_probability: float = 0.25
    density: float = 2.5
    frame_size: tuple[int, int] = (270, 480)
    frame_rate: int = 10
    color_cast: float = 0.12
    seed: int = 0


DEMO_SITES = {"demo_video": SiteConfig()}


def generate_demo_site(name: str) -> list[Path]:
    """Return the sequence directories of the site ``DEMO_SITES[name]``, generating them in the cache on first use."""

    def write_sequences(directory: Path) -> None:
        write_site(directory, DEMO_SITES[name])

    return sorted(get_cached_directory(f"video-v{VERSION}/{name}", write_sequences).iterdir())


def write_site(directory: Path, config: SiteConfig, draw_sprite: SpriteFunction | None = None) -> list[Path]:
    """Write one MOTChallenge sequence per camera, with noisy detections and site-wide ground-truth IDs.

    Args:
        directory: The parent directory of the sequences.
        config: The parameters of the site.
        draw_sprite: Draws the people. By default they are generated pedestrians.

    Returns:
        The sequence directories.
    """
    draw_sprite = draw_sprite or _create_pedestrian_sprites(config)
    names = [*CAMERA_NAMES, *(f"camera{index + 1}" for index in range(len(CAMERA_NAMES), config.camera_count))]
    sequences = [directory / name for name in names[: config.camera_count]]
    visits: Visits = defaultdict(list)
    for camera_index, sequence in enumerate(sequences):
        rng = np.random.default_rng([config.seed, camera_index])
        _write_sequence(sequence, _plan_walks(config, visits, rng), config, partial(draw_sprite, camera_index), rng)
    return sequences


def _create_pedestrian_sprites(config: SiteConfig) -> SpriteFunction:
    rng = np.random.default_rng([config.seed, 1 << 16])
    people = [sample_person(rng) for _ in range(config.person_count)]

    def draw_sprite(camera: int, person: int, age: int, size: tuple[int, int]) -> tuple[Pixels, NDArray[np.float32]]:
        pose_rng = np.random.default_rng([config.seed, person, camera])  # the same heading in every frame
        return draw_person(people[person], pose_rng, size, phase=6 * age / config.frame_rate)

    return draw_sprite


def _plan_walks(config: SiteConfig, visits: Visits, rng: np.random.Generator) -> Occupants:
    """Schedule one camera's passes and add them to ``visits``, so that nobody is in two cameras at once."""
    visitors = np.flatnonzero(rng.random(config.person_count) < config.visit_probability)
    returning = visitors[rng.random(len(visitors)) < config.return_probability]
    queue = rng.permutation(np.concatenate([visitors, returning])).tolist()
    margin = TRANSIT_SECONDS * config.frame_rate
    occupants: Occupants = defaultdict(list)
    entry = 0
    while queue:
        boxes = _sample_path(config, rng)
        last = entry + len(boxes) - 1
        absent = (p for p in queue if all(stop + margin < entry or last < start - margin for start, stop in visits[p]))
        if (person := next(absent, None)) is not None:
            queue.remove(person)
            visits[person].append((entry, last))
            for age, box in enumerate(boxes):
                occupants[entry + age].append((person, age, box))
        entry += math.ceil(rng.uniform(0.3, 1.7) * len(boxes) / config.density)
    return occupants


def _sample_path(config: SiteConfig, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return the ``[T, 4]`` boxes of a straight walk from one side of the frame to the other."""
    frame_height, frame_width = config.frame_size
    depths = np.clip(rng.uniform(0, 1) + np.array([0, rng.uniform(-0.3, 0.3)]), 0, 1)
    heights = frame_height * (0.3 + 0.14 * depths)
    speed = rng.uniform(0.7, 1.1) * heights.mean() / config.frame_rate  # pixels per frame
    progress = np.linspace(0, 1, round((frame_width - heights.max() / 2) / speed))
    height = np.interp(progress, (0, 1), heights)
    bottom = frame_height * (0.5 + 0.48 * np.interp(progress, (0, 1), depths))
    left = (progress if rng.random() < 0.5 else 1 - progress) * (frame_width - height / 2)
    return np.stack([left, bottom - height, left + height / 2, bottom], axis=1).astype(np.int64)


def _draw_background(frame_size: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float32]:
    height, width = frame_size
    horizon = round(0.42 * height)
    wall_color, ground_color = rng.uniform(120, 175) + rng.uniform(-20, 20, 3), rng.uniform(105, 145) + np.zeros(3)
    background = np.empty((height, width, 3), np.float32)
    background[:horizon], background[horizon:] = wall_color, ground_color
    for left in range(width // 30, width, width // 7):
        bottom = horizon if rng.random() < 0.3 else 2 * horizon // 3
        background[horizon // 4 : bottom, left : left + width // 14] *= rng.uniform(0.55, 0.85)
        cv2.line(background, (left, horizon), (2 * left - width // 2, height), (0.88 * ground_color).tolist())
    background[horizon :: height // 9] *= 0.88
    return background


def _write_sequence(
    sequence: Path, occupants: Occupants, config: SiteConfig, draw_sprite: Callable, rng: np.random.Generator
) -> None:
    background = _draw_background(config.frame_size, rng)
    gain = (1 + rng.uniform(-config.color_cast, config.color_cast, 3)).astype(np.float32)
    frame_count = max(occupants, default=config.frame_rate) + 1
    frame_height, frame_width = config.frame_size
    for name in ("img1", "det", "gt"):
        (sequence / name).mkdir(parents=True)

    detection_rows, truth_rows = [], []
    for number in range(1, frame_count + 1):
        pixels = background.copy()
        owners = np.full(config.frame_size, -1, np.int32)
        people = sorted(occupants[number - 1], key=lambda occupant: occupant[2][3])  # from far to near
        for person, age, (left, top, right, bottom) in people:
            sprite, opacity = draw_sprite(person, age, (int(bottom - top), int(right - left)))
            region = pixels[top:bottom, left:right]
            region += (sprite - region) * opacity[..., None]
            owners[top:bottom, left:right][opacity > 0.5] = person
        for person, _, box in people:
            visible_fraction = np.isin(owners[box[1] : box[3], box[0] : box[2]], (person, -1)).mean()
            truth_rows.append(f"{number},{person + 1},{_format_box(box)},1,1,{visible_fraction:.2f}\n")
            if visible_fraction >= MIN_VISIBLE_FRACTION and rng.random() >= MISS_RATE:
                noisy_box = box + rng.normal(0, BOX_NOISE * (box[3] - box[1]), 4)
                score = 0.55 + 0.4 * visible_fraction + rng.uniform(-0.04, 0.04)
                detection_rows.append(f"{number},-1,{_format_box(noisy_box)},{score:.3f},-1,-1,-1\n")
        if rng.random() < FALSE_DETECTION_RATE:
            corner = rng.uniform(0, (0.85 * frame_width, 0.65 * frame_height))
            false_box = np.concatenate([corner, corner + np.array([0.15, 0.3]) * frame_height])
            detection_rows.append(f"{number},-1,{_format_box(false_box)},{rng.uniform(0.3, 0.7):.3f},-1,-1,-1\n")
        image = Image.fromarray((pixels * gain).clip(0, 255).astype(np.uint8))
        image.save(sequence / "img1" / f"{number:06d}.jpg", quality=90)

    (sequence / "det" / "det.txt").write_text("".join(detection_rows))
    (sequence / "gt" / "gt.txt").write_text("".join(truth_rows))
    (sequence / "seqinfo.ini").write_text(
        f"[Sequence]\nname={sequence.name}\nimDir=img1\nframeRate={config.frame_rate}\nseqLength={frame_count}\n"
        f"imWidth={frame_width}\nimHeight={frame_height}\nimExt=.jpg\n"
    )


def _format_box(box: NDArray) -> str:
    left, top, right, bottom = box
    return f"{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f}"
