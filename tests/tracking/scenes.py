"""Scripted walks with simulated embeddings, for testing association without a model."""

from typing import NamedTuple

import numpy as np

from ams_mm.tracking.association import EmbeddedFragments
from ams_mm.tracking.detections import Detections
from ams_mm.tracking.fragments import build_fragments

FRAME_RATE = 10
FRAME_SIZE = (720, 640)
DIMENSIONS = 64


class Walk(NamedTuple):
    """A straight walk of a 40x100 box. ``hidden`` holds the frames since entry that have no detection."""

    person: int
    first_frame: int
    top: float = 0
    lefts: tuple = (20, 420)
    frame_count: int = 40
    hidden: range = range(0)
    score: float = 0.95


def script_detections(walks):
    """Return the detections of the walks, and the person of each."""
    rows = [
        (walk.first_frame + age, left, walk.top, left + 40, walk.top + 100, walk.score, walk.person)
        for walk in walks
        for age, left in enumerate(np.linspace(*walk.lefts, walk.frame_count))
        if age not in walk.hidden
    ]
    table = np.array(sorted(rows), float).reshape(-1, 7)
    return Detections(table[:, 0].astype(int), table[:, 1:5], table[:, 5]), table[:, 6].astype(int)


def simulate_embeddings(people, camera, rng, noise=0.5):
    """Return unit embeddings: each person's vector, plus a bias for the camera, plus noise."""
    appearances = np.random.default_rng(1).standard_normal((256, DIMENSIONS))
    bias = np.random.default_rng([2, camera]).standard_normal(DIMENSIONS)
    embeddings = appearances[people] + 0.6 * bias + noise * rng.standard_normal((len(people), DIMENSIONS))
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)


def simulate_camera(walks, camera=0):
    """Return the embedded fragments of the walks, and the person of each detection."""
    detections, people = script_detections(walks)
    frame_seconds = np.arange(detections.frames.max(initial=9)) / FRAME_RATE
    fragments = build_fragments(detections, frame_seconds, FRAME_SIZE, min_score=0.5)
    rng = np.random.default_rng(camera)
    sums, weights = np.zeros((len(fragments.rows), DIMENSIONS), np.float32), np.zeros(len(fragments.rows))
    has_crop = np.zeros(len(detections), bool)
    for index, rows in enumerate(map(fragments.select_crops, fragments.rows)):
        sums[index] = fragments.quality[rows] @ simulate_embeddings(people[rows], camera, rng)
        weights[index], has_crop[rows] = fragments.quality[rows].sum(), True
    return EmbeddedFragments(fragments, sums, weights, has_crop), people


def schedule_crowd(people, interval=12):
    """Return walks on separate lanes, of which about three are in view at a time."""
    return [Walk(person, 1 + interval * index, top=110 * (index % 6)) for index, person in enumerate(people)]
