"""Measure calibration on the small benchmarks. Each split is calibrated on the identities that it does not test."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from ams_mm import ReIDInferencer
from ams_mm.errors import InputError
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.records import DISTRACTOR, Listing, Record
from ams_mm.retrieval import Calibration, evaluate

CROP_COUNTS = (10, 50)
#: (false-accept rate, gallery size)
REQUESTS = ((0.01, 1), (0.001, 1), (0.1, 10), (0.01, 10), (0.1, 100), (0.01, 100))


class Sample(NamedTuple):
    embeddings: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "Sample":
        return Sample(*(values[rows] for values in self))


def iter_splits(listing: Listing, embeddings: Mapping[str, np.ndarray]) -> Iterator[tuple[Sample, Sample, Sample]]:
    """Yield each split's calibration crops, queries and gallery. Each distractor is an identity of its own."""

    def build_sample(records: list[Record]) -> Sample:
        rows = [(embeddings[record.path], record.identity or record.path, record.camera) for record in records]
        return Sample(*map(np.array, zip(*rows, strict=True)))

    for trial in listing.get_trials():
        tested = {record.identity for record in (*trial.query, *trial.gallery)} | {DISTRACTOR}
        yield (
            build_sample([record for record in listing.records if record.identity not in tested]),
            build_sample(trial.query),
            build_sample(trial.gallery),
        )


def compute_map(calibration: Calibration, query: Sample, gallery: Sample) -> float:
    queries, entries = (calibration.apply(sample.embeddings, sample.cameras) for sample in (query, gallery))
    return evaluate(queries, entries, query.identities, gallery.identities, query.cameras, gallery.cameras).mAP


def measure_debiasing(held_out: Sample, query: Sample, gallery: Sample, rng: np.random.Generator) -> list[float]:
    """Compute mAP without debiasing, with each of ``CROP_COUNTS`` crops per camera, and with all crops."""
    camera_rows = [
        rng.permutation(np.flatnonzero(held_out.cameras == camera)) for camera in np.unique(held_out.cameras)
    ]
    samples = [
        held_out.select_rows(np.concatenate([rows[:count] for rows in camera_rows])) for count in (*CROP_COUNTS, None)
    ]
    calibrations = [Calibration("").with_debiasing(sample.embeddings, sample.cameras) for sample in samples]
    return [compute_map(calibration, query, gallery) for calibration in (Calibration(""), *calibrations)]


def measure_rate_ratios(
    held_out: Sample, query: Sample, gallery: Sample, debiased: bool, cross_camera: bool
) -> list[float]:
    """Compute the actual rate over the requested rate for each of ``REQUESTS``; NaN for a refusal.

    The actual rate is the probability that a test crop matches a random gallery of other test identities' crops.
    With ``cross_camera`` that gallery has only crops from other cameras.
    """
    calibration = Calibration("").with_debiasing(held_out.embeddings, held_out.cameras) if debiased else Calibration("")
    calibration = calibration.with_thresholds(*held_out)
    matched_gallery = gallery.select_rows(np.isin(gallery.identities, query.identities))
    test = Sample(*map(np.concatenate, zip(query, matched_gallery, strict=True)))
    unit_embeddings = calibration.apply(test.embeddings, test.cameras).numpy()
    is_impostor = test.identities[:, None] != test.identities
    if cross_camera:
        is_impostor &= test.cameras[:, None] != test.cameras
    scores, ratios = unit_embeddings @ unit_embeddings.T, []
    for far, size in REQUESTS:
        try:
            threshold = calibration.threshold(far, size, cross_camera=cross_camera)
        except InputError:
            ratios.append(np.nan)
            continue
        accepted, total = (is_impostor & (scores >= threshold)).sum(axis=1), is_impostor.sum(axis=1)
        ratios.append(hypergeom.sf(0, total, accepted, total.clip(max=size)).mean() / far)
    return ratios


def print_report(listings: Sequence[Listing], embeddings: Mapping[str, np.ndarray]) -> None:
    rng, scores = np.random.default_rng(0), defaultdict(list)
    ratios: dict[str, list[list[float]]] = defaultdict(list)
    for listing in listings:
        for samples in iter_splits(listing, embeddings):
            scores[listing.name].append(measure_debiasing(*samples, rng))
            ratios[listing.name] += [
                measure_rate_ratios(*samples, debiased, cross_camera)
                for debiased in (False, True)
                for cross_camera in (False, True)
            ]
    means = {name: np.mean(values, axis=0) for name, values in scores.items()}
    titles = ["plain", *(f"{count} a camera" for count in CROP_COUNTS), "all crops"]
    print(f"{'mAP':<8}" + "".join(f"{title:>13}" for title in titles))
    for name, row in {**means, "mean": np.mean(list(means.values()), axis=0)}.items():
        print(f"{name:<8}" + "".join(f"{value:13.1f}" for value in row))
    print("\nFalse accepts actual / requested; each split with and without debiasing, all pairs and cross-camera pairs")
    print(f"{'':<8}{'rate':>7}{'gallery':>9}{'refused':>9}{'within 2x':>11}{'beyond':>8}  median (least to most)")
    for name, table in ratios.items():
        for (far, size), column in zip(REQUESTS, np.array(table).T, strict=True):
            supported = column[~np.isnan(column)]
            hit_count = int(((supported >= 0.5) & (supported <= 2)).sum())
            spread = (
                f"{np.median(supported):.2f} ({supported.min():.2f} to {supported.max():.2f})" if len(supported) else ""
            )
            counts = f"{len(column) - len(supported):9}{hit_count:11}{len(supported) - hit_count:8}"
            print(f"{name:<8}{far:7g}{size:9}{counts}  {spread}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data-root")
    parser.add_argument("--targets", nargs="+", default=["viper", "prid", "grid"])
    args = parser.parse_args(argv)
    listings = [open_listing(name, args.data_root) for name in args.targets]
    paths = [record.path for listing in listings for record in listing.records]
    print_report(listings, dict(zip(paths, ReIDInferencer(args.model)(paths), strict=True)))


if __name__ == "__main__":
    main()
