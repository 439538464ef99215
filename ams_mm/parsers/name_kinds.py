"""What the names of a directory level indicate: cameras, sessions, containers or identities."""

import re
from collections import Counter
from collections.abc import Collection
from enum import Enum, auto
from unicodedata import normalize

from ams_mm.parsers.pattern import parse_split_name


class NameKind(Enum):
    """The meaning of a directory name."""

    #: ``cam1``, ``north_door``
    CAMERA = auto()
    #: ``2025-03-01``, ``day2``, ``track_7``: numbers below it may restart.
    SESSION = auto()
    #: ``images``, ``occluded``: it carries no label.
    CONTAINER = auto()
    #: ``train``, ``image_query``
    SPLIT = auto()
    #: ``person_7``
    IDENTITY = auto()
    #: ``anna``, ``0007``
    UNKNOWN = auto()


def _build_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CAMERA_PREFIXES = _build_word_set("cam camera cctv webcam ipcam")
_CAMERA_WORDS = _build_word_set(
    "ch channel view ipc sensor door doorway hall hallway lobby gate entrance entry exit corridor till checkout aisle "
    "north south east west northeast northwest southeast southwest front back rear left right side top main upper "
    "lower floor level room office kitchen garage parking lot carpark yard street road roof stairs stairwell elevator "
    "lift escalator platform reception atrium dock loading warehouse cafe cafeteria canteen foyer porch garden "
    "driveway basement plaza counter zone"
)
_SESSION_WORDS = _build_word_set(
    "day week month year date session sess seq sequence run take clip video vid recording rec batch part shard chunk "
    "scene shift site store location trial round visit track tracklet trk mot outfit clothes morning noon afternoon "
    "evening night am pm mon tue wed thu fri sat monday tuesday wednesday thursday friday saturday sunday today "
    "yesterday january february march july september october november december jan feb mar apr jul aug sep oct nov dec"
)
_IDENTITY_CONTAINERS = _build_word_set(
    "people persons identities ids subjects pedestrians staff employees visitors customers guests members watchlist"
)
_CONTAINER_WORDS = _build_word_set(
    "image images img imgs crop crops cropped photo photos picture pictures pics frames shots snapshots files data "
    "dataset set sets subset reid raw original originals processed clean resized export exports exported output "
    "outputs out unpacked extracted archive download downloads upload uploads new old all extra more other group "
    "occluded occlusion whole full partial holistic body detected detections labeled labelled unlabeled unlabelled "
    "bbox boxes rgb ir infrared thermal color gray indoor outdoor jpg jpeg png train test val valid validation query "
    "queries gallery probe cams cameras tracks tracklets videos sessions impostors strangers "
    "misc tmp temp backup samples examples assets"
)
_AUXILIARY_WORDS = _build_word_set(
    "mask masks segmentation segmentations thumbnail thumbnails thumbs preview previews annotation annotations labels "
    "docs doc figures plots meta metadata vis visualization visualizations"
)
_IDENTITY_WORDS = _build_word_set("p id pid person identity subject ped pedestrian")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_CAMERA_CODE = re.compile(r"c[_-]?\d{1,3}|\d{1,3}(\.\d{1,3}){3}", re.IGNORECASE)
_YEAR_OR_TRACKLET = re.compile(r"20[1-3]\d|[tT][_-]?\d+")
_DATE_OR_TIME = re.compile(
    r"(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])([-_T ].*|\d{4,9})?|(19|20)\d\d-(\d\d|W\d\d)"
    r"|\d\d?[-_.]\d\d?[-_.](19|20)\d\d|\d\d[-:h]\d\d([-:m]\d\d)?|1[4-9]\d{8}(\d{3})?"
)


def is_date_or_time(name: str) -> bool:
    """Return whether ``name`` is a date, a time of day or a POSIX timestamp."""
    return _DATE_OR_TIME.fullmatch(name) is not None


def is_identity_container(name: str) -> bool:
    """Return whether a directory name, such as ``people``, states that its children are identities."""
    return name.lower() in _IDENTITY_CONTAINERS


def is_auxiliary(name: str) -> bool:
    """Return whether a directory name, such as ``masks``, states that its images are not crops."""
    return name.lower() in _AUXILIARY_WORDS


def find_similar_names(names: set[str]) -> list[str]:
    """Find distinct names that differ only in case, Unicode form or a trailing dot: ``North.`` and ``north``."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(normalize("NFKC", name).casefold().removesuffix(".0").rstrip("."), []).append(name)
    return [" / ".join(group) for group in groups.values() if len(group) > 1]


def classify_name(name: str) -> NameKind:
    """Return the kind of one directory name. All of its words must agree, so ``anna_hall`` is not a camera."""
    if is_date_or_time(name):
        return NameKind.SESSION
    if name.isdigit():
        return NameKind.UNKNOWN
    if parse_split_name(name):
        return NameKind.SPLIT
    words = {word.lower() for word in _WORD.findall(name)}
    if words and words <= _IDENTITY_WORDS and any(map(str.isdigit, name)):
        return NameKind.IDENTITY
    if _CAMERA_CODE.fullmatch(name) or (words & _CAMERA_PREFIXES and name.lower() != "cam"):
        return NameKind.CAMERA
    words = {word for word in words if len(word) > 1}
    if is_identity_container(name) or (words and words <= _CONTAINER_WORDS):
        return NameKind.CONTAINER
    if not words or words - _CONTAINER_WORDS - _CAMERA_WORDS - _SESSION_WORDS:
        return NameKind.UNKNOWN
    return NameKind.CAMERA if words & _CAMERA_WORDS else NameKind.SESSION


class Level:
    """The evidence in the directory names at one depth.

    Args:
        names: The distinct names.

    Attributes:
        kind: The kind of most names.
        may_be_identity: Whether ``kind`` allows the level to be the identity.
        has_other_names: Whether any name is that of a camera, session, container or split.
        suggests_camera: Whether any name is a camera's, or most are single letters.
        suggests_session: Whether all names are like ``2025`` or ``t1``, which may also be identities.
        suggests_identity: Whether most names are like ``person_7`` or ``0007``.
    """

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        counts = Counter(map(classify_name, names))
        identity_count = counts.pop(NameKind.IDENTITY, 0)
        other_count = len(names) - identity_count - counts.pop(NameKind.UNKNOWN, 0)
        if counts[NameKind.SPLIT] == len(names):
            self.kind = NameKind.SPLIT
        elif 2 * other_count > len(names) or 2 * counts[NameKind.CAMERA] == len(names):
            kinds = (NameKind.CAMERA, NameKind.SESSION)
            self.kind = next((kind for kind in kinds if 2 * counts[kind] >= other_count), NameKind.CONTAINER)
        else:
            self.kind = NameKind.IDENTITY if 2 * identity_count > len(names) else NameKind.UNKNOWN
        self.may_be_identity = self.kind in (NameKind.IDENTITY, NameKind.UNKNOWN)
        self.has_other_names = other_count > 0
        letter_count = sum(len(name) == 1 and name.isascii() and name.isalpha() for name in names)
        self.suggests_camera = counts[NameKind.CAMERA] > 0 or 2 * letter_count > len(names)
        self.suggests_session = all(map(_YEAR_OR_TRACKLET.fullmatch, names))
        padded_count = sum(len(name) > 2 and name.isdigit() for name in names)
        self.suggests_identity = self.may_be_identity and 2 * (identity_count + padded_count) > len(names)
