"""The demo datasets: generated pedestrians in domains that differ in illumination, color, background and blur."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ams_mm.fileio.cache import get_cached_directory
from ams_mm.fileio.images import Pixels
from ams_mm.synthetic.pedestrians import Person, draw_person, sample_person

#: Part of the cache directory's name. Increment it whenever the generated pixels change.
CACHE_VERSION = 2
HEIGHT, WIDTH = 128, 64
CAMERA_COUNT = 4
SAMPLES_PER_CAMERA = 2

Color = tuple[float, float, float]


@dataclass(frozen=True)
class Domain:
    """The parameters of a generated dataset. Each camera perturbs the colors, gain, haze and blur.

    Attributes:
        seed: The seed of the dataset's random number generator.
        identity_count: The number of identities.
        wall_color: The RGB color of the upper background, from 0 to 255.
        ground_color: The RGB color of the lower background.
        gain: The multiplier of each RGB channel.
        haze: The weight, from 0 to 1, of a uniform light gray overlay.
        blur_sigma: The standard deviation of the Gaussian blur, in pixels.
        is_target: Whether the images form query and gallery splits instead of a training split.
    """

    seed: int
    identity_count: int
    wall_color: Color
    ground_color: Color
    gain: Color
    haze: float
    blur_sigma: float
    is_target: bool = False


DOMAINS = {
    "demo_a": Domain(
        1,
        50,
        wall_color=(186, 160, 132),
        ground_color=(150, 146, 138),
        gain=(1.12, 1.02, 0.84),
        haze=0.02,
        blur_sigma=0.4,
    ),
    "demo_b": Domain(
        2,
        50,
        wall_color=(120, 135, 155),
        ground_color=(92, 96, 106),
        gain=(0.66, 0.74, 0.92),
        haze=0.04,
        blur_sigma=0.7,
    ),
    "demo_c": Domain(
        3, 50, wall_color=(98, 138, 88), ground_color=(168, 152, 122), gain=(0.94, 1.06, 0.94), haze=0.2, blur_sigma=1.0
    ),
    "demo_unseen": Domain(
        4,
        100,
        wall_color=(172, 170, 168),
        ground_color=(122, 122, 116),
        gain=(1.0, 0.92, 0.96),
        haze=0.1,
        blur_sigma=0.7,
        is_target=True,
    ),
}


def generate_domain(name: str) -> Path:
    """Generate a demo dataset in the Market-1501 layout, unless it is already cached.

    Args:
        name: A key of ``DOMAINS``.

    Returns:
        The dataset's directory.
    """
    return get_cached_directory(
        f"demo-v{CACHE_VERSION}/{name}", lambda directory: _write_domain(DOMAINS[name], directory)
    )


def _write_domain(domain: Domain, directory: Path) -> None:
    rng = np.random.default_rng(domain.seed)
    cameras = [_Camera(domain, rng) for _ in range(CAMERA_COUNT)]
    for identity in range(1, domain.identity_count + 1):
        person = sample_person(rng)
        for camera_index, camera in enumerate(cameras):
            for sample_index in range(SAMPLES_PER_CAMERA):
                is_query = sample_index == 0 and camera_index % 2 == identity % 2
                split = ("query" if is_query else "bounding_box_test") if domain.is_target else "bounding_box_train"
                path = directory / split / f"{identity:04d}_c{camera_index + 1}s1_{sample_index:06d}_00.jpg"
                path.parent.mkdir(exist_ok=True)
                Image.fromarray(camera.render_crop(person, rng)).save(path, quality=90)


class _Camera:
    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.gain = (domain.gain * rng.uniform(0.9, 1.1, 3) * rng.uniform(0.8, 1.15)).astype(np.float32)
        self.haze = domain.haze * rng.uniform(0.5, 1.5)
        self.blur_sigma = domain.blur_sigma * rng.uniform(0.7, 1.3)
        self.scene = _draw_scene(domain, rng)
        self.noise = rng.normal(0, 2.5, (2 * HEIGHT, WIDTH, 1)).astype(np.float32)

    def render_crop(self, person: Person, rng: np.random.Generator) -> Pixels:
        top, left = rng.integers(len(self.scene) - HEIGHT), rng.integers(self.scene.shape[1] - WIDTH)
        background = self.scene[top : top + HEIGHT, left : left + WIDTH]
        pixels, mask = draw_person(person, rng, (HEIGHT, WIDTH))
        image = background + (pixels - background) * mask[..., None]
        image = image * (self.gain * rng.uniform(0.88, 1.12) * (1 - self.haze)) + 200 * self.haze
        image = cv2.GaussianBlur(image, (5, 5), self.blur_sigma) + self.noise[rng.integers(HEIGHT) :][:HEIGHT]
        return image.clip(0, 255).astype(np.uint8)


def _draw_scene(domain: Domain, rng: np.random.Generator) -> NDArray[np.float32]:
    """Draw a background that is larger than a crop: a wall with doors and windows above a paved ground."""
    height, width, horizon = HEIGHT + 32, 12 * WIDTH, int(rng.integers(70, 105))
    scene = np.empty((height, width, 3), np.float32)
    wall_color, ground_color = (
        np.array(color) + rng.uniform(-22, 22, 3) for color in (domain.wall_color, domain.ground_color)
    )
    scene[:horizon], scene[horizon:] = wall_color, ground_color
    for left in range(0, width, 36):
        top = rng.integers(5, 45)
        bottom = horizon if rng.random() < 0.4 else top + rng.integers(15, 28)
        scene[top:bottom, left : left + rng.integers(8, 30)] = wall_color * rng.uniform(0.5, 1.25) + rng.uniform(
            -25, 25, 3
        )
        cv2.line(scene, (left, horizon), (left + (left - width // 2) // 6, height), (ground_color * 0.85).tolist())
    scene[horizon : horizon + 2] *= 0.7
    scene[horizon + 14 :: 18] *= 0.88
    illumination = cv2.resize(rng.uniform(0.85, 1.15, (5, 24)), (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(scene * illumination[..., None], (0, 0), 0.9).astype(np.float32)
