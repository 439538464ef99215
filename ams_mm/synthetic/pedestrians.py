"""Procedural pedestrians: the appearance is fixed for an identity, and the pose is sampled for each image."""

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ams_mm.fileio.images import Pixels

_SKIN, _HAIR, _TOP, _TRIM, _BOTTOM, _SHOES, _BAG, _SLEEVE, _EYES = range(1, 10)
_SKIN_COLORS = ((241, 200, 170), (224, 172, 130), (190, 135, 95), (140, 95, 65), (100, 68, 48))
_HAIR_COLORS = ((28, 24, 22), (70, 45, 28), (130, 80, 40), (205, 170, 95), (170, 170, 172), (150, 55, 30))
_PATTERNS = ("plain", "stripes", "band", "jacket", "logo", "checks", "yoke")
_SUPERSAMPLING = 2


@dataclass(frozen=True)
class Person:
    """The appearance of one identity.

    Attributes:
        palette: The RGB color of each body part ID, of shape (256, 3).
        pattern: The pattern of the upper garment.
        legwear: "trousers", "shorts" or "skirt".
        hair: "short", "long" or "cap".
        bag: "none", "shoulder", "backpack" or "hand".
        has_long_sleeves: Whether the sleeves reach the wrists.
        body_width: The multiplier of the torso's and legs' width.
    """

    palette: Pixels
    pattern: str
    legwear: str
    hair: str
    bag: str
    has_long_sleeves: bool
    body_width: float


def sample_person(rng: np.random.Generator) -> Person:
    """Sample the appearance of a new identity from ``rng``."""

    def sample_clothing_color(max_saturation: float, max_brightness: float) -> tuple[float, ...]:
        is_gray = rng.random() < 0.2
        brightness = rng.uniform(0.15, 0.95) if is_gray else rng.uniform(0.4, max_brightness)
        color = colorsys.hsv_to_rgb(rng.random(), 0.05 if is_gray else rng.uniform(0.35, max_saturation), brightness)
        return tuple(255 * channel for channel in color)

    palette = np.zeros((256, 3), np.uint8)
    palette[_SKIN], palette[_HAIR], palette[_EYES] = rng.choice(_SKIN_COLORS), rng.choice(_HAIR_COLORS), (45, 35, 32)
    palette[[_TOP, _TRIM, _BAG]] = [sample_clothing_color(0.85, 0.95) for _ in range(3)]
    palette[[_BOTTOM, _SHOES]] = [sample_clothing_color(0.7, 0.7) for _ in range(2)]
    palette[_SLEEVE] = palette[_TOP] * 0.86
    return Person(
        palette,
        pattern=str(rng.choice(_PATTERNS)),
        legwear=str(rng.choice(["trousers", "shorts", "skirt"], p=[0.6, 0.22, 0.18])),
        hair=str(rng.choice(["short", "long", "cap"], p=[0.5, 0.35, 0.15])),
        bag=str(rng.choice(["none", "shoulder", "backpack", "hand"], p=[0.4, 0.2, 0.2, 0.2])),
        has_long_sleeves=bool(rng.random() < 0.55),
        body_width=rng.uniform(0.85, 1.2),
    )


def draw_person(
    person: Person, rng: np.random.Generator, size: tuple[int, int] = (128, 64), phase: float | None = None
) -> tuple[Pixels, NDArray[np.float32]]:
    """Draw a person in one pose.

    Args:
        person: The appearance.
        rng: The source of the position, scale and orientation.
        size: The output's (height, width).
        phase: The phase of the gait cycle in radians, or None for a random one.

    Returns:
        RGB pixels of shape (H, W, 3), and an alpha mask of shape (H, W) from 0 to 1. Composite them as
        ``pixels * mask[..., None] + background * (1 - mask[..., None])``.
    """
    height, width = size
    canvas = _Canvas(height * _SUPERSAMPLING, width * _SUPERSAMPLING, rng)
    swing = np.sin(rng.uniform(0, 2 * np.pi) if phase is None else phase)
    half_width = 10.5 * person.body_width * rng.uniform(0.85, 1.05)
    is_rear_view = rng.random() < 0.35
    if person.bag == "backpack":
        canvas.draw_rectangle(_BAG, -half_width - 5, 30, 0, 58)
    _draw_legs(canvas, person, half_width, swing)
    _draw_torso(canvas, person, half_width, swing)
    _draw_head(canvas, person, is_rear_view)
    _draw_bag(canvas, person, half_width, is_rear_view)

    silhouette = (canvas.part_ids > 0).astype(np.uint8)
    blurred_silhouette = cv2.blur(silhouette * 255, (max(width // 4, 1), max(width // 8, 1))).astype(np.float32) / 255
    mask = cv2.resize(silhouette * 255, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    colors = cv2.resize(person.palette.take(canvas.part_ids, axis=0), (width, height), interpolation=cv2.INTER_AREA)
    shading = (0.6 + 0.45 * blurred_silhouette[::_SUPERSAMPLING, ::_SUPERSAMPLING]) / np.maximum(mask, 1e-3)
    return (colors * shading[..., None]).clip(0, 255).astype(np.uint8), mask.astype(np.float32)


class _Canvas:
    """A map of body part IDs. Its coordinate system is 128 units tall, with x = 0 on the spine."""

    def __init__(self, height: int, width: int, rng: np.random.Generator) -> None:
        self.part_ids = np.zeros((height, width), np.uint8)
        zoom = rng.uniform(0.86, 1.02)
        self.scale = zoom * width / 64 * rng.choice([-1, 1]), zoom * height / 128
        self.center = width * rng.uniform(0.43, 0.57), height * rng.uniform(0.475, 0.525)
        self.shear = rng.uniform(-0.04, 0.04)

    def to_pixel(self, x: float, y: float) -> tuple[int, int]:
        column = self.center[0] + (x + self.shear * (y - 64)) * self.scale[0]
        return round(column), round(self.center[1] + (y - 64) * self.scale[1])

    def draw_polyline(self, part_id: int, thickness: float, *points: tuple[float, float]) -> None:
        vertices = np.array([self.to_pixel(*point) for point in points], np.int32)
        cv2.polylines(self.part_ids, [vertices], False, (part_id,), max(1, round(thickness * abs(self.scale[0]))))

    def draw_polygon(self, part_id: int, *points: tuple[float, float]) -> None:
        cv2.fillPoly(self.part_ids, [np.array([self.to_pixel(*point) for point in points], np.int32)], (part_id,))

    def draw_rectangle(self, part_id: int, left: float, top: float, right: float, bottom: float) -> None:
        corners = (left + 1, top + 1), (right - 1, top + 1), (right - 1, bottom - 1), (left + 1, bottom - 1)
        self.draw_polygon(part_id, *corners)
        self.draw_polyline(part_id, 2, *corners, corners[0])

    def draw_ellipse(
        self, part_id: int, x: float, y: float, x_radius: float, y_radius: float, start_angle: int = 0
    ) -> None:
        axes = round(x_radius * abs(self.scale[0])), round(y_radius * self.scale[1])
        cv2.ellipse(self.part_ids, self.to_pixel(x, y), axes, 0, start_angle, 360, (part_id,), -1)


def _draw_legs(canvas: _Canvas, person: Person, half_width: float, swing: float) -> None:
    for side in (-1, 1):
        stride = side * swing
        hip, knee = (side * half_width * 0.45, 67), (side * half_width * 0.45 + 4 * stride + 1, 92)
        ankle = (side * half_width * 0.4 + 8 * stride, 117 - 2 * max(-stride, 0))
        canvas.draw_polyline(
            _BOTTOM if person.legwear == "trousers" else _SKIN, 6.5 * person.body_width, hip, knee, ankle
        )
        if person.legwear != "skirt":
            canvas.draw_polyline(_BOTTOM, 9 * person.body_width, hip, (knee[0], 86))
        canvas.draw_polyline(_SHOES, 5, (ankle[0] - 1, ankle[1] + 3), (ankle[0] + 4, ankle[1] + 4))
    if person.legwear == "skirt":
        canvas.draw_polygon(
            _BOTTOM, (-half_width + 1, 62), (half_width - 1, 62), (half_width + 4, 90), (-half_width - 4, 90)
        )


def _draw_torso(canvas: _Canvas, person: Person, half_width: float, swing: float) -> None:
    canvas.draw_polyline(_SKIN, 5, (0, 18), (0, 26))
    canvas.draw_polygon(
        _TOP,
        (-3, 24),
        (0, 27),
        (3, 24),
        (half_width, 27),
        (half_width - 0.5, 66),
        (0.5 - half_width, 66),
        (-half_width, 27),
    )
    trim_rectangles: dict[str, list[tuple[float, float, float, float]]] = {
        "stripes": [(-half_width, y, half_width, y + 3) for y in range(31, 64, 7)],
        "band": [(-half_width, 39, half_width, 50)],
        "jacket": [(-3.5, 27, 3.5, 66)],
        "logo": [(-5, 35, 5, 46)],
        "checks": [
            (x * half_width / 2, 29 + 6 * y, (x + 1) * half_width / 2, 35 + 6 * y)
            for y in range(6)
            for x in (y % 2 - 2, y % 2)
        ],
        "yoke": [(-half_width, 27, half_width, 40)],
    }
    for rectangle in trim_rectangles.get(person.pattern, []):
        canvas.draw_rectangle(_TRIM, *rectangle)
    for side in (-1, 1):
        shoulder, elbow = (side * (half_width + 0.5), 30), (side * (half_width + 3) - 1.5 * side * swing, 47)
        wrist = (side * (half_width + 3) - 4 * side * swing, 63)
        canvas.draw_polyline(_SKIN, 4.2, elbow, wrist, (wrist[0], 67))
        canvas.draw_polyline(_SLEEVE, 5.6, shoulder, elbow, wrist if person.has_long_sleeves else elbow)


def _draw_head(canvas: _Canvas, person: Person, is_rear_view: bool) -> None:
    if person.hair == "long":
        canvas.draw_rectangle(_HAIR, -7.5, 11, 7.5, 34 if is_rear_view else 25)
    canvas.draw_ellipse(_HAIR, 0, 12.5, 7, 8.5)
    if not is_rear_view:
        canvas.draw_ellipse(_SKIN, 0.8, 15.5, 5.4, 7)
        for x in (-1.2, 3.2):
            canvas.draw_ellipse(_EYES, x, 14.5, 0.6, 0.6)
    if person.hair == "cap":
        canvas.draw_ellipse(_TRIM, 0, 11, 7.4, 7.5, start_angle=180)
        canvas.draw_polyline(_TRIM, 1.6, (-6, 11), (10, 11))


def _draw_bag(canvas: _Canvas, person: Person, half_width: float, is_rear_view: bool) -> None:
    if person.bag == "shoulder":
        canvas.draw_polyline(_BAG, 1.8, (2 - half_width, 27), (half_width, 60))
        canvas.draw_rectangle(_BAG, half_width - 5, 58, half_width + 7, 72)
    elif person.bag == "hand":
        canvas.draw_polyline(_BAG, 1.2, (half_width, 75), (half_width + 3, 66), (half_width + 7, 75))
        canvas.draw_rectangle(_BAG, half_width - 2, 74, half_width + 10, 90)
    elif person.bag == "backpack":
        for side in (-1, 1):
            canvas.draw_polyline(_BAG, 2.4, (side * half_width * 0.6, 26), (side * half_width * 0.75, 50))
        if is_rear_view:
            canvas.draw_rectangle(_BAG, -half_width * 0.75, 35, half_width * 0.55, 58)
