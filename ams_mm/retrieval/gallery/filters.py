"""Selection of a gallery's entries, and the diagnosis of a selection that is empty or ambiguous."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.parsers.timestamps import format_time
from ams_mm.retrieval.gallery.entries import as_texts, normalize_label
from ams_mm.retrieval.gallery.store import Store, format_placeholders

#: The run of the entries that do not come from tracking.
NO_RUN = "none"
#: The SQL expression of each label that a filter can test.
LABEL_EXPRESSIONS = dict(identity="identity", camera="camera", run=f"coalesce(run, '{NO_RUN}')")
#: The namespace of an identity, in SQL. Each tracking run numbers its identities from 1; a name is global.
IDENTITY_SCOPE = f"coalesce(CASE WHEN identity NOT GLOB '*[^0-9]*' THEN run END, '{NO_RUN}')"
MAX_SUGGESTIONS = 5


@dataclass(frozen=True)
class Filter:
    """Conditions that an entry must all satisfy. An entry that lacks a tested label fails the test.

    Attributes:
        identities: Any of these identities, in any Unicode normal form.
        cameras: Any of these cameras, in any Unicode normal form.
        since: This time or later.
        until: This time or earlier.
        runs: Any of these tracking runs, as in ``GalleryInfo.runs``. ``"none"`` selects the entries of no run.
    """

    identities: Collection[str] | None = None
    cameras: Collection[str] | None = None
    since: float | None = None
    until: float | None = None
    runs: Collection[str] | None = None

    def get_labels(self) -> dict[str, list[str]]:
        """Return the accepted values of each tested label, by its key in ``LABEL_EXPRESSIONS``."""
        labels = dict(identity=self.identities, camera=self.cameras, run=self.runs)
        return {
            name: as_texts(values) if name == "run" else list(map(normalize_label, as_texts(values)))
            for name, values in labels.items()
            if values is not None
        }

    def to_sql(self) -> tuple[str, list[Any]]:
        """Return a ``WHERE`` condition and its parameters."""
        conditions: dict[str, list[Any]] = {
            f"{LABEL_EXPRESSIONS[name]} IN ({format_placeholders(values)})": values
            for name, values in self.get_labels().items()
        }
        bounds = {"time >= ?": self.since, "time <= ?": self.until}
        conditions |= {condition: [float(bound)] for condition, bound in bounds.items() if bound is not None}
        return " AND ".join(conditions) or "1", [value for values in conditions.values() for value in values]

    def format_conditions(self) -> str:
        """Describe the conditions for an error message."""
        conditions = [
            f"{name}={format_truncated_list(map(repr, values))}" for name, values in self.get_labels().items()
        ]
        bounds = dict(since=self.since, until=self.until)
        conditions += [f"{name}={format_time(bound)}" for name, bound in bounds.items() if bound is not None]
        return " and ".join(conditions)


def diagnose_filter(store: Store, where: Filter) -> str | None:
    """Explain why a filter, or one of its values, selects nothing. Call it inside a transaction.

    Args:
        store: The gallery's file.
        where: The filter.

    Returns:
        An error message with the closest stored values, or None if the filter has no such defect.
    """
    for name, values in where.get_labels().items():
        expression = LABEL_EXPRESSIONS[name]
        present = {value for (value,) in store.select_in(f"DISTINCT {expression}", expression, values)}
        if absent := [value for value in values if value not in present]:
            stored = [value for (value,) in store.select(f"DISTINCT {expression}", f"{expression} NOT NULL")]
            return (
                f"{name}={format_truncated_list(map(repr, absent))} selects nothing in {store.path}. "
                f"{_format_suggestions(name, absent, stored)}"
            )
    if where == Filter() or store.select("1", *where.to_sql(), "LIMIT 1").fetchall():
        return None
    message = f"{where.format_conditions()} selects nothing in {store.path}"
    label_condition = Filter(where.identities, where.cameras, runs=where.runs).to_sql()
    count, earliest, latest = store.select("count(*), min(time), max(time)", *label_condition).fetchone()
    if not count:
        return f"{message}: no entry satisfies all conditions. Omit one of them."
    subject = "the entries with these labels" if where.get_labels() else "its entries"
    if earliest is None:
        return f"{message}: {subject} have no times. Add them again with --time, or omit the time filter."
    return f"{message}: the times of {subject} range from {format_time(earliest)} to {format_time(latest)}."


def check_identities_unambiguous(store: Store, where: Filter) -> None:
    """Refuse an identity number that several tracking runs use, unless the filter selects the runs.

    Args:
        store: The gallery's file, inside a transaction.
        where: The filter.

    Raises:
        InputError: If ``where.runs`` is None and one of ``where.identities`` stands for several people.
    """
    if where.runs is not None:
        return
    scopes: dict[str, list[str]] = {}
    identities = where.get_labels().get("identity", [])
    for identity, scope in store.select_in(f"DISTINCT identity, {IDENTITY_SCOPE}", "identity", list(set(identities))):
        scopes.setdefault(identity, []).append(scope)
    for identity, runs in scopes.items():
        if len(runs) > 1:
            raise InputError(
                f"identity={identity!r} is ambiguous in {store.path}: each tracking run numbers its own identities. "
                f"Select one with --run: {format_truncated_list(runs, MAX_SUGGESTIONS)}."
            )


def _format_suggestions(name: str, absent: list[str], stored: list[str]) -> str:
    if not stored:
        return f"No entry has a label {name!r}."
    spellings: dict[str, list[str]] = {}
    for value in stored:
        spellings.setdefault(_simplify_spelling(value), []).append(value)
    closest = [
        value
        for query in absent[:MAX_SUGGESTIONS]
        for spelling in difflib.get_close_matches(_simplify_spelling(str(query)), spellings)
        for value in spellings[spelling]
    ]
    if closest:
        return f"Closest values: {format_truncated_list(dict.fromkeys(closest), MAX_SUGGESTIONS)}."
    return f"It has: {format_truncated_list(sorted(stored), 12)}."


def _simplify_spelling(value: str) -> str:
    return value.casefold().strip().lstrip("0")
