"""Inference of a layout pattern from the paths of a directory. An ambiguous layout is refused."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.parsers.name_kinds import Level, NameKind, is_date_or_time, is_identity_container
from ams_mm.parsers.tree import NAME_PATTERNS, Directory, Tree

IDENTITY, CAMERA, SPLIT, ANY = "{identity}", "{camera}", "{split}", "*"
_MAX_CANDIDATES = 6
_LAST_NUMBER = re.compile(r"([0-9]+)[^0-9]*$")


class AmbiguousLayoutError(InputError):
    """No pattern, or more than one, fits the paths.

    Args:
        tree: The paths.
        cause: Why no pattern is accepted.
        candidates: The patterns to suggest.
    """

    def __init__(self, tree: Tree, cause: str, candidates: Iterable[str]) -> None:
        options = " or ".join(f"--pattern '{text}'" for text in list(dict.fromkeys(candidates))[:_MAX_CANDIDATES])
        super().__init__(
            f"The layout of {tree.root or os.curdir} is ambiguous: {cause}.\n"
            f"Pass {options}, or list the images in a CSV manifest."
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[object, ...]]:
        return InputError, self.args


def infer_identity_pattern(tree: Tree, requires_identity: bool) -> str:
    """Infer the pattern of a directory whose subdirectories or file names may be identities.

    Args:
        tree: The paths.
        requires_identity: Whether the directory is a dataset, in which every image needs an identity.

    Returns:
        The pattern. It has one alternative for each depth, if splits differ in depth.

    Raises:
        AmbiguousLayoutError: If the evidence fits no pattern, or several.
    """
    if tree.name_pattern and _are_names_identities(tree):
        return _build_name_pattern(tree)
    if mixed := tree.find_mixed_depths():
        prefix = "".join(f"{role}/" for role in tree.get_prefix_roles())
        candidates = [f"{prefix}{IDENTITY}/**/*", f"{prefix}**/{IDENTITY}/*", f"{prefix}**/{IDENTITY}_*"]
        raise AmbiguousLayoutError(tree, "{} and {} are at different depths".format(*mixed), candidates)
    alternatives = []
    for directories in _group_by_depth(tree):
        roles = _assign_roles(tree, directories, requires_identity)
        has_name_camera = tree.name_pattern and CAMERA not in roles and not tree.unmatched_count
        alternatives.append("/".join([*roles, tree.name_pattern.replace("identity", "") if has_name_camera else ANY]))
    return "|".join(alternatives)


def infer_camera_pattern(tree: Tree) -> str:
    """Infer the pattern of a directory whose subdirectories are cameras.

    Args:
        tree: The paths.

    Returns:
        The pattern. An image that it gives no camera belongs to the camera that the root names.

    Raises:
        AmbiguousLayoutError: If the subdirectories are evidently not cameras, and no other level is.
    """
    if tree.name_pattern and not tree.unmatched_count:
        _check_name_cameras(tree)
        return _build_name_pattern(tree)
    roles = tree.get_prefix_roles()
    levels = _build_levels(tree.directories)
    indices = range(len(roles), len(levels))
    cameras = [index for index in indices if levels[index].kind is NameKind.CAMERA]
    unknown = [index for index in indices if levels[index].kind is NameKind.UNKNOWN]
    is_root_camera = Level([os.path.basename(os.path.abspath(tree.root))]).kind is NameKind.CAMERA
    if not indices or (is_root_camera and not cameras and all(levels[index].suggests_identity for index in unknown)):
        return "/".join([*roles, "**", ANY])
    index = (cameras or unknown or indices)[0]
    is_deeper_than_images = index > len(roles) and any(len(directory) <= index for directory in tree.directories)
    has_rival = not cameras and len(unknown) > 1 and len(levels[index].names) > len(levels[unknown[1]].names)
    is_not_camera = levels[index].kind is NameKind.IDENTITY or all(map(is_date_or_time, levels[index].names))
    candidates = {at: "/".join([*roles, *[ANY] * (at - len(roles)), CAMERA, "**", ANY]) for at in indices}
    if is_deeper_than_images or has_rival or is_not_camera:
        cause = f"{_format_names(levels[index])} may not be cameras"
        raise AmbiguousLayoutError(tree, cause, [*candidates.values(), f"**/{CAMERA}_*"])
    has_root_images = any(len(directory) == len(roles) for directory in tree.directories)
    return candidates[index] + ("|" + "/".join([*roles, ANY]) if has_root_images else "")


def _build_levels(directories: Collection[Directory]) -> list[Level]:
    depth = max(map(len, directories))
    return [Level({names[index] for names in directories if len(names) > index}) for index in range(depth)]


def _format_names(level: Level) -> str:
    return format_truncated_list(f"{name}/" for name in sorted(level.names))


def _build_name_pattern(tree: Tree) -> str:
    prefix = tree.get_prefix_roles()
    alternatives = []
    for directories in _group_by_depth(tree):
        levels = _build_levels(directories)[len(prefix) :]
        roles = [SPLIT if level.kind is NameKind.SPLIT else ANY for level in levels]
        alternatives.append([*prefix, *roles, tree.name_pattern])
    if len(alternatives) > 1 and not any(SPLIT in roles[len(prefix) :] for roles in alternatives):
        alternatives = [[*prefix, "**", tree.name_pattern]]
    return "|".join(map("/".join, alternatives))


def _group_by_depth(tree: Tree) -> list[list[Directory]]:
    return [list(group) for _, group in groupby(sorted(tree.directories, key=len), key=len)]


def _collect_name_labels(tree: Tree, index: int, field: int) -> dict[str, set[str]]:
    """Map each directory name at depth ``index`` to the identities (field 0) or cameras (1) in its file names."""
    values: dict[str, set[str]] = {}
    for directory, labels in tree.name_labels.items():
        if len(directory) > index:
            values.setdefault(directory[index], set()).update(label[field] for label in labels)
    return values


def _is_one_to_one(values: dict[str, set[str]]) -> bool:
    return all(len(each) == 1 for each in values.values()) and len(set().union(*values.values())) == len(values)


def _parse_last_number(name: str) -> int | None:
    return int(match[1]) if (match := _LAST_NUMBER.search(name)) else None


def _check_name_cameras(tree: Tree) -> None:
    """Refuse camera directories whose file names share camera numbers, as separate exports of each camera do."""
    for index, level in enumerate(_build_levels(tree.directories)):
        cameras = _collect_name_labels(tree, index, 1).values()
        if level.kind is NameKind.CAMERA and sum(map(len, cameras)) > len(set().union(*cameras)):
            by_directory = "/".join([*[ANY] * index, CAMERA, "**", tree.name_pattern.replace("camera", "")])
            cause = f"{_format_names(level)} and the file names disagree about the camera"
            raise AmbiguousLayoutError(tree, cause, [by_directory, _build_name_pattern(tree)])


def _are_names_identities(tree: Tree) -> bool:
    """Decide between the numbers in file names such as ``17_c1_0.jpg`` and a directory level."""
    identities = {label[0] for labels in tree.name_labels.values() for label in labels}
    start = len(tree.get_prefix_roles())
    parent_name = os.path.basename(os.path.abspath(tree.root))
    for index, level in enumerate(_build_levels(tree.directories)):
        is_in_container = is_identity_container(parent_name)
        parent_name = min(level.names)
        if index < start or not level.may_be_identity:
            continue
        values = _collect_name_labels(tree, index, 0)
        if all(_parse_last_number(name) == _parse_last_number(value) for name in values for value in values[name]):
            break  # the directories repeat the numbers in the names
        if len(level.names) == 1 and (len(identities) > 1 or tree.split_index is not None):
            continue  # a wrapper
        if _is_one_to_one(values):
            return False
        if _is_one_to_one(_collect_name_labels(tree, index, 1)) and not is_in_container:
            continue  # cameras
        has_one_number_each = all(len(each) <= 1 for each in values.values()) and not any(map(str.isdigit, values))
        is_named = is_in_container and not (level.has_other_names or level.suggests_camera)
        if level.kind is NameKind.IDENTITY or has_one_number_each or is_named:
            return False
        by_directory = "/".join([*tree.get_prefix_roles(), *[ANY] * (index - start), IDENTITY, "**"])
        raise AmbiguousLayoutError(
            tree,
            f"{_format_names(level)} and the file names disagree about the identity",
            [f"{by_directory}/{tree.name_pattern.replace('identity', '')}", _build_name_pattern(tree)],
        )
    if all(map(is_date_or_time, identities)):
        cause = f"the file names start with dates, such as {min(identities)}"
        candidates = [_build_name_pattern(tree).replace("identity", ""), _build_name_pattern(tree)]
        raise AmbiguousLayoutError(tree, cause, candidates)
    _check_name_cameras(tree)
    return True


def _assign_roles(tree: Tree, directories: list[Directory], requires_identity: bool) -> list[str]:
    """Return the pattern of each directory level, for directories of one depth."""
    levels = _build_levels(directories)
    roles = tree.get_prefix_roles()
    indices = range(len(roles), len(levels))
    roles += [SPLIT if levels[index].kind is NameKind.SPLIT else ANY for index in indices]
    cameras = [index for index in indices if levels[index].kind is NameKind.CAMERA]
    candidates = [index for index in indices if levels[index].may_be_identity]

    def build_error(cause: str) -> AmbiguousLayoutError:
        example = tree.get_example(directories[0])
        return AmbiguousLayoutError(tree, f"in {example}, {cause}", _list_candidates(roles, levels, cameras))

    while len(candidates) > 1 and len(levels[candidates[0]].names) == 1:
        upper, lower = (levels[index] for index in candidates[:2])
        is_wrapper = len(candidates) + len(cameras) > 2 or (requires_identity and len(lower.names) > 1)
        if upper.kind is NameKind.IDENTITY or not (is_wrapper or lower.suggests_identity):
            break
        del candidates[0]
    if len(candidates) == 2 and not cameras:
        if (order := _order_levels(directories, levels, *candidates)) is None:
            raise build_error(" or ".join(_format_names(levels[index]) for index in candidates) + " may be identities")
        candidates, cameras = [order[0]], [order[1]]
    if len(candidates) > 1:
        raise build_error("more than one directory level may be the identity")
    if requires_identity and not candidates:
        raise build_error(f"no directory is an identity, and the file is not named like {NAME_PATTERNS[0]}")
    if candidates:
        (index,) = candidates
        if requires_identity and len(levels[index].names) == 1 and SPLIT not in roles:
            raise build_error(f"{_format_names(levels[index])} would be the only identity")
        roles[index] = IDENTITY
        for upper_index in range(indices.start, index):
            is_session = levels[upper_index].kind is NameKind.SESSION
            if (is_session or upper_index in cameras) and _may_restart(directories, upper_index, index, is_session):
                shared = [CAMERA if at in cameras else role for at, role in enumerate(roles)]
                separate = [IDENTITY if at == upper_index else role for at, role in enumerate(shared)]
                cause = f"equal numbers in {_format_names(levels[upper_index])} may be different people"
                raise AmbiguousLayoutError(tree, cause, ["/".join([*each, ANY]) for each in (shared, separate)])
    varying_cameras = [index for index in cameras if len(levels[index].names) > 1]
    for index in varying_cameras or cameras[-1:]:
        roles[index] = CAMERA
    return roles


def _order_levels(directories: list[Directory], levels: list[Level], first: int, second: int) -> tuple[int, int] | None:
    """Return the indices of the identity and the camera among two levels of unknown names, or None if ambiguous."""
    upper, lower = levels[first], levels[second]
    pair_count = len({(names[first], names[second]) for names in directories})
    is_repeated = pair_count > len(lower.names)
    if lower.suggests_identity and not upper.suggests_identity:
        return (second, first) if upper.suggests_camera and (is_repeated or upper.has_other_names) else None
    if lower.kind is NameKind.IDENTITY or (upper.has_other_names and not lower.suggests_camera):
        return None
    if lower.suggests_camera and not upper.suggests_camera:
        return first, second
    if upper.suggests_camera and not lower.suggests_camera:
        return None
    if not is_repeated or upper.suggests_session or lower.suggests_session:
        return None
    if lower.suggests_identity and any(len(name) > 3 for name in lower.names):
        return None  # tracklet numbers
    is_padded = all(len(name) > 3 and name.isdigit() for name in upper.names)
    if (upper.kind is NameKind.IDENTITY or is_padded) and not lower.suggests_identity:
        return first, second
    # Each camera sees several identities, and a site has more of them than cameras: by a factor of two if the names
    # give no evidence, such as small numbers below other names.
    is_numbered = [all(map(str.isdigit, level.names)) for level in (upper, lower)]
    has_evidence = not lower.suggests_identity and (upper.suggests_identity or is_numbered == [False, True])
    min_identity_count = len(lower.names) + (not upper.suggests_identity) if has_evidence else 2 * len(lower.names)
    return (first, second) if len(upper.names) >= min_identity_count else None


def _may_restart(directories: list[Directory], upper_index: int, index: int, is_session: bool) -> bool:
    """Return whether numbered identities look like counters that restart in each directory of an upper level."""
    groups: dict[str, set[int | None]] = {}
    for names in directories:
        groups.setdefault(names[upper_index], set()).add(_parse_last_number(names[index]))
    numbers = set().union(*groups.values())
    if None in numbers or sum(map(len, groups.values())) == len(numbers):
        return False
    are_counters = all(group in (set(range(len(group))), set(range(1, len(group) + 1))) for group in groups.values())
    return is_session or (are_counters and len(set(map(len, groups.values()))) > 1)


def _list_candidates(roles: Sequence[str], levels: list[Level], cameras: list[int]) -> list[str]:
    """List the patterns to suggest: levels that may be the identity first, the one with the most names at the top."""
    free = [index for index, role in enumerate(roles) if role == ANY]
    free.sort(key=lambda index: (not levels[index].may_be_identity, -len(levels[index].names)))

    def format_pattern(assigned: dict[int, str], file_name: str = ANY) -> str:
        return "/".join([*(assigned.get(index, role) for index, role in enumerate(roles)), file_name])

    patterns = []
    if not any(levels[index].may_be_identity and len(levels[index].names) > 1 for index in free):
        patterns.append(format_pattern(dict.fromkeys(cameras, CAMERA), f"{IDENTITY}_*"))
    for index in free:
        rivals = [rival for rival in cameras or free if rival != index]
        patterns += [format_pattern({index: IDENTITY, rival: CAMERA}) for rival in rivals[:1]]
        patterns.append(format_pattern({index: IDENTITY}))
    return patterns
