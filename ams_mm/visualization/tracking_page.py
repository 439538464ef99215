"""The page of a tracking run: each identity's crops and a timeline by camera, in one HTML file with no script."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ams_mm import __version__
from ams_mm.fileio.images import load_image
from ams_mm.parsers.timestamps import format_duration, format_time
from ams_mm.tracking.cameras import Camera
from ams_mm.tracking.output import Tracklet, TrackletCrop
from ams_mm.visualization.annotated_video import get_identity_color
from ams_mm.visualization.html_page import encode_data_uri, render_template

#: Limits that keep the page of a long recording under about 20 MB. The longest identities and tracklets are shown.
MAX_IDENTITIES, MAX_TRACKLETS_PER_IDENTITY, MAX_CROPS_PER_IDENTITY = 400, 50, 12
THUMBNAIL_SIZE = (128, 64)
TICK_COUNT = 5


def render_tracking_page(
    cameras: Sequence[Camera],
    durations: Mapping[str, float],
    tracklets: Sequence[Tracklet],
    facts: Mapping[str, str],
    warnings: Sequence[str],
) -> str:
    """Render the page. All text is escaped.

    Args:
        cameras: The cameras. They share a wall-clock axis if all have a start time, and otherwise each starts at 0.
        durations: The length of each camera's recording in seconds.
        tracklets: All tracklets.
        facts: Labels and values for the header.
        warnings: Messages about the inputs.

    Returns:
        The HTML text.
    """
    start_times = [camera.start_time for camera in cameras if camera.start_time is not None]
    origin = min(start_times) if len(start_times) == len(cameras) else None
    offsets = {camera.name: 0.0 if origin is None else (camera.start_time or 0) - origin for camera in cameras}
    axis_seconds = max(1.0, *(offsets[name] + durations[name] for name in offsets))

    def describe_bar(tracklet: Tracklet) -> dict[str, Any]:
        return dict(
            identity=tracklet.identity,
            color=_format_color(tracklet.identity),
            left=100 * (offsets[tracklet.camera] + tracklet.start_seconds) / axis_seconds,
            width=100 * _get_duration(tracklet) / axis_seconds,
            span=f"{format_duration(tracklet.start_seconds)} to {format_duration(tracklet.end_seconds)}",
        )

    by_identity = defaultdict(list)
    for tracklet in tracklets:
        by_identity[tracklet.identity].append(tracklet)
    total_seconds = {identity: sum(map(_get_duration, group)) for identity, group in by_identity.items()}
    shown_by_camera: dict[str, list[Tracklet]] = {name: [] for name in offsets}
    identities = []
    for identity in sorted(heapq.nlargest(MAX_IDENTITIES, total_seconds, key=total_seconds.__getitem__)):
        shown = heapq.nlargest(MAX_TRACKLETS_PER_IDENTITY, by_identity[identity], key=_get_duration)
        bars = defaultdict(list)
        for tracklet in sorted(shown, key=lambda tracklet: tracklet.number):
            bars[tracklet.camera].append(describe_bar(tracklet))
            shown_by_camera[tracklet.camera].append(tracklet)
        identities.append(
            dict(
                number=identity,
                color=_format_color(identity),
                duration=format_duration(total_seconds[identity]),
                tracklet_count=len(by_identity[identity]),
                omitted_count=len(by_identity[identity]) - len(shown),
                bars=bars,
                crops=[_describe_crop(tracklet, crop) for tracklet, crop in _select_crops(shown)],
            )
        )
    ticks = np.linspace(0, axis_seconds, TICK_COUNT).tolist()
    return render_template(
        "tracking.html",
        facts=facts,
        warnings=warnings,
        origin=None if origin is None else format_time(origin),
        ticks=[format_duration(seconds) for seconds in ticks],
        lanes={
            name: [[describe_bar(tracklet) for tracklet in lane] for lane in _pack_lanes(group)]
            for name, group in shown_by_camera.items()
        },
        identities=identities,
        omitted_count=len(by_identity) - len(identities),
        version=__version__,
    )


def _get_duration(tracklet: Tracklet) -> float:
    return tracklet.end_seconds - tracklet.start_seconds


def _format_color(identity: int) -> str:
    return f"#{bytes(get_identity_color(identity)).hex()}"


def _pack_lanes(tracklets: list[Tracklet]) -> list[list[Tracklet]]:
    """Distribute one camera's tracklets over as few rows as possible, with no overlap in a row."""
    lanes: list[list[Tracklet]] = [[]]
    for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.first_frame):
        lane = next((lane for lane in lanes if not lane or lane[-1].last_frame < tracklet.first_frame), None)
        if lane is None:
            lanes.append([tracklet])
        else:
            lane.append(tracklet)
    return lanes


def _select_crops(tracklets: list[Tracklet]) -> list[tuple[Tracklet, TrackletCrop]]:
    """Take crops from each camera in turn, and within a camera from each tracklet in turn, middle crops first."""
    by_camera = defaultdict(list)
    for tracklet in tracklets:
        middle = len(tracklet.crops) // 2
        by_camera[tracklet.camera].append(
            [(tracklet, crop) for crop in tracklet.crops[middle:] + tracklet.crops[:middle]]
        )
    selected = _interleave([_interleave(groups) for groups in by_camera.values()])[:MAX_CROPS_PER_IDENTITY]
    return sorted(selected, key=lambda item: (item[0].number, item[1].frame))


def _interleave[T](groups: list[list[T]]) -> list[T]:
    return [item for items in zip_longest(*groups) for item in items if item is not None]


def _describe_crop(tracklet: Tracklet, crop: TrackletCrop) -> dict[str, Any]:
    uri = encode_data_uri(load_image(crop.path, THUMBNAIL_SIZE))
    return dict(uri=uri, camera=tracklet.camera, tracklet=tracklet.number, time=format_duration(crop.seconds))
