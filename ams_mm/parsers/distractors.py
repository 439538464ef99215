"""Identity values that stand for no particular person."""

from collections import Counter
from collections.abc import Collection
from statistics import median
from unicodedata import normalize

from ams_mm.errors import InputError
from ams_mm.parsers.directory import LabeledPaths
from ams_mm.parsers.records import DISTRACTOR_NAME, TEST, format_identity

_PLACEHOLDERS = frozenset(
    [
        "unknown",
        "unknowns",
        "unk",
        "unidentified",
        "unlabeled",
        "unlabelled",
        "unassigned",
        "unsorted",
        "unmatched",
        "undefined",
        "anonymous",
        "none",
        "null",
        "n/a",
        "#n/a",
        "?",
        "??",
        "???",
        "-",
        "--",
        "tbd",
        "other",
        "others",
        "misc",
        "distractor",
        "distractors",
        "junk",
        "background",
        "stranger",
        "strangers",
    ]
)
#: Missing values of data frames. They are matched with their case, because Nan and Na are names.
_MISSING_VALUES = ("nan", "NaN", "NA", "<NA>")
#: Identity 0 of numbered file names is a pool of distractors above this multiple of the median image count.
_POOL_FACTOR = 20


def mark_distractors(result: LabeledPaths, distractors: Collection[str], is_dataset: bool) -> None:
    """Give the identity ``DISTRACTOR_NAME`` to the named identities, and to Market-1501's pool numbered 0.

    Args:
        result: The labeled images, which are modified.
        distractors: The identities to mark. ``-1`` among them states that no other value is a placeholder.
        is_dataset: Whether identity 0 is also a pool where junk or the query split shows Market-1501's convention.

    Raises:
        InputError: If several images have an unmarked placeholder, such as ``unknown``, as their identity.
    """
    label_counts = Counter(result.labels)
    counts: Counter[str] = Counter()
    for labels, count in label_counts.items():
        counts[labels.identity] += count
    marked = {normalize("NFC", name) for name in distractors}
    if DISTRACTOR_NAME not in marked:
        _check_placeholders(result.origin, {name: count for name, count in counts.items() if name not in marked})
        zero = format_identity(0)
        zero_splits = {labels.split for labels in label_counts if labels.is_numbered and labels.identity == zero}
        if zero_splits and not zero_splits & {"train", "query"}:
            has_query = any(labels.split == "query" for labels in label_counts)
            has_convention = is_dataset and TEST not in zero_splits and (has_query or DISTRACTOR_NAME in counts)
            if has_convention or counts[zero] > _POOL_FACTOR * median(counts.values()):
                marked.add(zero)
    marked -= {DISTRACTOR_NAME}
    result.replace_labels(
        {
            each: each._replace(identity=DISTRACTOR_NAME, is_numbered=False)
            for each in label_counts
            if each.identity in marked
        }
    )
    result.notes += [f"{counts[name]:,} distractors (identity {name})" for name in sorted(marked) if counts[name]]


def _check_placeholders(origin: str, counts: dict[str, int]) -> None:
    names = sorted(
        name
        for name, count in counts.items()
        if count > 1 and (name.lower() in _PLACEHOLDERS or name in _MISSING_VALUES)
    )
    if names:
        quoted = " ".join(f"'{name}'" for name in names)
        raise InputError(
            f"{origin}: {sum(counts[name] for name in names):,} images have the identity {quoted}, "
            "which looks like a placeholder and would count as one person.\n"
            f"Pass --distractors {quoted} to mark them as distractors, or --distractors=-1 if it is one person."
        )
