"""The exception for invalid user input, and helpers that build its messages."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """A file or a parameter is invalid.

    The message has one or two lines: the parameter and its value, the cause and the fix. The command line prints it
    without a traceback.
    """


def format_truncated_list(items: Iterable[object], limit: int = 3) -> str:
    """Join the first items for an error message, and count the others.

    Args:
        items: The items.
        limit: The number of items to name.

    Returns:
        For example ``a, b, c and 4 more``.
    """
    names = [str(item) for item in items]
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def format_suggestion(value: str, candidates: Iterable[str]) -> str:
    """Suggest the closest valid value.

    Args:
        value: The invalid value.
        candidates: The valid values.

    Returns:
        `` Did you mean X?``, or an empty string if no candidate is close.
    """
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(value, list(candidates), n=1))


def import_optional(module_name: str, feature: str, extra: str) -> Any:
    """Import an optional dependency.

    Args:
        module_name: The module.
        feature: What needs it, as the subject of the error message.
        extra: The extra of ``setup.py`` that installs it.

    Returns:
        The module.

    Raises:
        InputError: If it is not installed.
    """
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(f'{feature} needs {module_name}. In the checkout, run: pip install ".[{extra}]"') from error


def check_format_version(origin: object, format_version: object, max_version: int) -> None:
    """Refuse a stored file that this release cannot read.

    Args:
        origin: The file, for the error message.
        format_version: The version that it declares.
        max_version: The newest supported version.

    Raises:
        InputError: If the version is invalid or too new.
    """
    if type(format_version) is not int or format_version < 1:
        raise InputError(f"{origin} has no valid format version, so ams_mm did not write it.")
    if format_version > max_version:
        raise InputError(
            f"{origin} has format version {format_version}, but this release reads up to {max_version}. Upgrade ams_mm."
        )
