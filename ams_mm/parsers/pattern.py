"""Layout patterns: where the identity, the camera and the split are in a relative path."""

import os
import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from ams_mm.errors import InputError
from ams_mm.parsers.records import DISTRACTOR_NAME, format_camera, format_identity

MAX_PATTERN_LENGTH = 256
MAX_WILDCARDS = 8
_SEPARATOR = re.escape(os.sep)
_FIELD = re.compile(r"\{(identity|camera|split|(?=:))(:d)?\}")
_TOKEN = re.compile(r"(\{[^{}]*\}|\*+)")
_SPLIT_NAME = re.compile(
    r"(?:(?:bounding_box|bbox|images?|imgs?|test)[_-])?(train|test|query|queries|probe|gallery)(?:ing)?"
    r"(?:[_-]?(?:set|data|images?|imgs?))?"
)


class PathLabels(NamedTuple):
    """The labels in one path. A field that the pattern lacks is empty."""

    identity: str
    camera: str
    split: str
    #: Whether the identity is a number that was matched by ``{identity:d}``.
    is_numbered: bool


def parse_split_name(name: str) -> str:
    """Return ``train``, ``query``, ``gallery`` or ``test`` for a spelling such as ``image_train``, or else ``""``."""
    name = name.lower()
    if name == "bounding_box_test":
        return "gallery"
    match = _SPLIT_NAME.fullmatch(name)
    return "" if match is None else "query" if match[1] in ("queries", "probe") else match[1]


class Pattern:
    """A compiled layout pattern, such as ``{camera}/{identity}/*``.

    ``{identity}``, ``{camera}``, ``{split}`` and ``*`` match as little text as possible within one name. With ``:d``
    a field matches a number, and ``{:d}`` skips one. ``**/`` matches any number of directories. The parts of a
    repeated field are joined with ``/``. ``|`` separates alternatives. Case and the file suffix are optional.

    Args:
        text: The pattern.

    Raises:
        InputError: If ``text`` is malformed, or exceeds ``MAX_PATTERN_LENGTH`` or ``MAX_WILDCARDS``.
    """

    def __init__(self, text: str) -> None:
        if not 0 < len(text) <= MAX_PATTERN_LENGTH:
            raise InputError(f"pattern={text[:40]!r} must have 1 to {MAX_PATTERN_LENGTH} characters.")
        self.text = text
        self._alternatives = [_Alternative(part) for part in text.replace("\\", "/").split("|")]

    def match(self, path: str, start: int = 0) -> PathLabels | None:
        """Return the labels in ``path[start:]``, or None if it does not match."""
        for alternative in self._alternatives:
            if match := alternative.regex.fullmatch(path, start):
                return alternative.build_labels(match.groups())
        return None

    def find_excluded_directory(self, relative_path: str) -> str:
        """Return the directory of a path that differs from a literal directory or ``{split}``, or else ``""``."""
        names = relative_path.split(os.sep)[:-1]
        depth = min(depths) if all(depths := [each.find_excluded_depth(names) for each in self._alternatives]) else 0
        return os.sep.join(names[:depth])


class _Alternative:
    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[tuple[str, bool]] = []
        *self.directories, file_name = text.removeprefix("./").split("/")
        if not all([*self.directories, file_name]):
            raise InputError(f"pattern={text!r} has an empty name. Give a relative path, as in '{{identity}}/*'.")
        if file_name == "**":
            self.directories, file_name = [*self.directories, "**"], "*"
        if self.directories.count("**") > 2:
            raise InputError(f"pattern={text!r} has more than two '**'. Use '*' for a single directory.")
        parts = [
            f"(?:[^{_SEPARATOR}]+{_SEPARATOR})*?" if name == "**" else self._translate_name(name) + _SEPARATOR
            for name in self.directories
        ]
        suffix = "" if file_name.endswith("*") else r"(?:\.[a-z]{3,4}){0,2}"
        self.regex = re.compile("".join(parts) + self._translate_name(file_name) + suffix, re.IGNORECASE)
        self.build_labels = lru_cache(maxsize=1 << 16)(self._build_labels)

    def find_excluded_depth(self, names: list[str]) -> int:
        for depth, (expected, actual) in enumerate(zip(self.directories, names, strict=False), 1):
            if expected == "**":
                break
            is_other_literal = not _TOKEN.search(expected) and expected.lower() != actual.lower()
            if is_other_literal or (expected == "{split}" and not parse_split_name(actual)):
                return depth
        return 0

    def _translate_name(self, name: str) -> str:
        tokens = _TOKEN.split(name)  # literals at even indices
        if len(tokens) // 2 > MAX_WILDCARDS:
            raise InputError(f"pattern={self.text!r} has more than {MAX_WILDCARDS} fields and '*' in one name.")
        parts = []
        for index, token in enumerate(tokens):
            if token.startswith("*"):
                parts.append(f"[^{_SEPARATOR}]*" + ("" if tokens[index + 1 :] == [""] else "?"))
            elif field := _FIELD.fullmatch(token):
                # In `*_{identity}`, the `*` takes all earlier underscores.
                delimiter = tokens[index - 1] if index > 1 and tokens[index - 2].startswith("*") else ""
                excluded = re.escape(delimiter) if delimiter in ("_", "-", ".", " ") else ""
                parts.append(self._translate_field(field[1], bool(field[2]), excluded))
            elif "{" in token or "}" in token:
                raise InputError(
                    f"pattern={self.text!r} has the unknown field {token}. Use {{identity}}, {{camera}} or {{split}}."
                )
            else:
                parts.append(re.escape(token))
        return "".join(parts)

    def _translate_field(self, name: str, is_number: bool, excluded: str) -> str:
        if not name:
            return "[0-9]++"
        self.fields.append((name, is_number))
        if not is_number:
            return f"([^{_SEPARATOR}{excluded}]+?)"
        return "(0*-1(?![0-9])|[0-9]++)" if name == "identity" else "([0-9]++)"

    def _build_labels(self, values: tuple[str, ...]) -> PathLabels | None:
        identities, cameras, split, is_numbered = [], [], "", False
        for (name, is_number), value in zip(self.fields, values, strict=True):
            if name == "split":
                if not (split := parse_split_name(value)):
                    return None
            elif name == "camera":
                cameras.append(format_camera(int(value)) if is_number else value)
            elif is_number:
                identities.append(DISTRACTOR_NAME if "-" in value else format_identity(int(value)))
                is_numbered = True
            else:
                identities.append(value)
        identity = DISTRACTOR_NAME if identities[-1:] == [DISTRACTOR_NAME] else "/".join(identities)
        return PathLabels(normalize("NFC", identity), normalize("NFC", "/".join(cameras)), split, is_numbered)
