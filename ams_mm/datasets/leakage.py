"""The check for leakage between what a model is trained on and what it is scored on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

from ams_mm.datasets.digests import DigestSet
from ams_mm.errors import InputError, format_truncated_list
from ams_mm.parsers.catalog import BENCHMARKS
from ams_mm.parsers.records import DISTRACTOR
from ams_mm.structures import Sources, Target, Targets

#: The key of a serialized ``DigestSet`` in a model's provenance.
DIGESTS_KEY = "training_images"


@dataclass(frozen=True)
class Leakage:
    """What one target shares with the training data.

    Attributes:
        images: Test images that were trained on: the same file, a link to it, or a byte-identical copy.
        identities: Test identities of which any image was trained on.
        source: A source that holds the test identities of the same benchmark, even if in other files.
    """

    images: list[str]
    identities: set[str]
    source: str | None


def find_leakage(target: Target, source_info: Mapping[str, Any], training_images: DigestSet | None) -> Leakage:
    """Compare a target with the training data.

    Args:
        target: The test set.
        source_info: The provenance of each source, by name.
        training_images: The digests of the training images. Without them, as for a model of the first release,
            only the names of the datasets are compared.

    Returns:
        What they share.
    """
    records = [*target.records.values(), *target.other_records]
    if training_images is not None:
        trained = list(compress(records, training_images.contains(record.path for record in records)))
    else:
        trained = [record for record in target.other_records if record.split == "train" and target.name in source_info]
    same_benchmark = (
        name
        for name, info in source_info.items()
        if info.get("format") in BENCHMARKS
        and info["format"] == target.info.get("format")
        and (info["splits"] != ["train"] or info["variant"] == "merged")
    )
    return Leakage(
        images=[record.path for record in trained if record.path in target.records],
        identities={record.identity for record in trained} - {DISTRACTOR},
        source=next(same_benchmark, None),
    )


def check_no_overlap(source_info: Mapping[str, Any], training_images: DigestSet, targets: Targets) -> None:
    """Refuse to train on test images.

    Args:
        source_info: The provenance of each source, by name.
        training_images: The digests of the training images.
        targets: The test sets.

    Raises:
        InputError: If a test image is a training image, or a source holds a target benchmark's test identities.
    """
    for target in targets.targets:
        leakage = find_leakage(target, source_info, training_images)
        if leakage.images:
            raise InputError(
                f"{len(leakage.images):,} test images are also training images: "
                f"{format_truncated_list(leakage.images, 2)}.\n"
                "Remove them from --sources or --targets; `ams data split` splits user data by identity."
            )
        if leakage.source:
            raise InputError(f"The source {leakage.source} holds the test identities of {target.name}. Remove one.")


def label_leakage(targets: Targets, provenance: Mapping[str, Any], sources: Sources | None = None) -> None:
    """Record each target's leakage in its ``info``: counts under ``leakage``, and a note to print beside the score.

    Args:
        targets: The test sets.
        provenance: The provenance of the model that is scored.
        sources: The training sets, if they are open. Identities are then also compared by name, which a model file
            does not store.
    """
    training_images = DigestSet.from_json(provenance[DIGESTS_KEY]) if DIGESTS_KEY in provenance else None
    qualifier = "at least " if training_images and training_images.is_sampled else ""
    for target in (target for target in targets.targets if target.records):
        leakage = find_leakage(target, provenance.get("sources") or {}, training_images)
        identities = leakage.identities | (_find_shared_identity_names(sources, target) if sources else set())
        if leakage.images:
            cause = f"{qualifier}{len(leakage.images):,} of {len(target.records):,} test images"
        elif identities:
            cause = f"{qualifier}{len(identities):,} of {target.info['identities']:,} test identities"
        elif leakage.source:
            cause = f"the test identities, in the source {leakage.source}"
        else:
            continue
        target.info["leakage"] = dict(images=len(leakage.images), identities=len(identities), source=leakage.source)
        target.info["notes"].append(f"LEAKAGE: the model was trained on {cause}, so the score is too high")


def _find_shared_identity_names(sources: Sources, target: Target) -> set[str]:
    """Find test identities that have the name of a training identity, in user data.

    Unrelated datasets number their identities alike, so a number counts only if the images share a directory.
    """
    if target.info.get("format") in BENCHMARKS:
        return set()

    def build_key(identity: str, path: str) -> tuple[str, str]:
        return identity, os.path.dirname(path) if any(map(str.isdigit, identity)) else ""

    rows = zip(sources.labels.tolist(), sources.paths, strict=True)
    training_keys = {build_key(sources.identity_names[label], path) for label, path in rows}
    return {r.identity for r in target.records.values() if build_key(r.identity, r.path) in training_keys}
