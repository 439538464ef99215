"""Video with each person's box and identity drawn on it."""

import colorsys
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2

from ams_mm.fileio.images import Pixels
from ams_mm.fileio.signatures import ANNOTATED_VIDEO_SIGNATURE
from ams_mm.fileio.video import Frame, write_video
from ams_mm.tracking.detections import Detections, Floats, Indices, clip_boxes

_GOLDEN_RATIO = 0.618034


def get_identity_color(identity: int) -> tuple[int, ...]:
    """Return a light RGB color, on which black text is legible. Consecutive identities get distant hues."""
    color = colorsys.hls_to_rgb(identity * _GOLDEN_RATIO % 1, (0.62, 0.7, 0.78)[identity % 3], 0.85)
    return tuple(round(255 * channel) for channel in color)


def draw_identities(pixels: Pixels, boxes: Floats, identities: Indices) -> Pixels:
    """Return a copy of an RGB frame with ``[N, 4]`` boxes drawn on it, labeled with their ``[N]`` identities."""
    pixels = pixels.copy()
    scale = max(0.45, len(pixels) / 1200)
    thickness = max(1, round(2 * scale))
    corners = clip_boxes(boxes, (pixels.shape[0], pixels.shape[1])).round().astype(int)
    for (left, top, right, bottom), identity in zip(corners.tolist(), identities.tolist(), strict=True):
        color, label = get_identity_color(identity), str(identity)
        (width, height), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
        baseline = max(top, height + 4)
        cv2.rectangle(pixels, (left, top), (right, bottom), color, thickness + 1)
        cv2.rectangle(pixels, (left, baseline - height - 4), (left + width + 4, baseline), color, cv2.FILLED)
        cv2.putText(pixels, label, (left + 2, baseline - 2), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), thickness)
    return pixels


def write_annotated_video(
    path: Path, frames: Iterable[Frame], frame_rate: float, detections: Detections, identities: Indices
) -> None:
    """Draw the tracks on the frames and encode them, keeping each frame's timestamp.

    Args:
        path: The output ``.mp4`` file.
        frames: The frames of the recording.
        frame_rate: Its nominal frame rate.
        detections: The N tracked boxes.
        identities: ``[N]`` identities.
    """

    def iter_annotated_frames() -> Iterator[tuple[float, Pixels]]:
        for frame in frames:
            if (pixels := frame.load_pixels()) is not None:
                rows = detections.get_frame_slice(frame.number)
                yield frame.seconds, draw_identities(pixels, detections.boxes[rows], identities[rows])

    write_video(path, iter_annotated_frames(), frame_rate, ANNOTATED_VIDEO_SIGNATURE)
