import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.tracking.detections import compute_crop_quality, select_boxes
from ams_mm.tracking.fragments import MAX_FRAGMENT_CROPS, build_fragments
from ams_mm.tracking.pairs import find_concurrent_pairs
from tests.tracking.scenes import FRAME_SIZE, Walk, script_detections


def link_walks(walks, frame_rate=10):
    detections, people = script_detections(walks)
    return build_fragments(detections, np.arange(detections.frames[-1]) / frame_rate, FRAME_SIZE, 0.5), people


def test_duplicates_parts_and_invalid_boxes_are_rejected():
    boxes_and_scores = [
        ([100, 100, 140, 200], 0.9),
        ([101, 101, 141, 201], 0.85),  # duplicate
        ([105, 100, 135, 130], 0.6),  # head
        ([110, 140, 138, 200], 0.88),  # a child in front
        ([300, 100, 340, 200], 0.4),
        ([700, 100, 740, 200], 0.9),  # outside the frame
        ([400, 100, 400, 200], 0.9),
        ([np.nan, 100, 440, 200], 0.9),
    ]
    boxes, scores = map(np.array, zip(*boxes_and_scores, strict=True))
    assert select_boxes(boxes, scores, FRAME_SIZE, 0.5).tolist() == [0, 3]


def test_crop_quality_ranks_clear_over_occluding_over_occluded():
    boxes = np.array([[300, 100, 340, 200], [100, 110, 140, 210], [120, 100, 160, 200], [0, 100, 15, 200]], float)
    clear, in_front, behind, cut_by_border = compute_crop_quality(boxes, FRAME_SIZE)
    assert 1 == clear > in_front > behind > cut_by_border


def test_fragments_end_at_an_ambiguous_crossing():
    fragments, people = link_walks([Walk(0, 1, lefts=(100, 300)), Walk(1, 1, top=2, lefts=(300, 100))])
    assert len(fragments.rows) == 4
    assert all(len(set(people[rows])) == 1 for rows in fragments.rows)


@pytest.mark.parametrize("frame_rate", [2, 10, 60])
def test_one_walk_is_linked_at_any_frame_rate(frame_rate):
    fragments, _ = link_walks([Walk(0, 1, lefts=(20, 290), frame_count=3 * frame_rate)], frame_rate)
    assert [len(rows) for rows in fragments.rows] == [3 * frame_rate]
    assert len(fragments.select_crops(fragments.rows[0])) == MAX_FRAGMENT_CROPS


def test_crops_avoid_occlusions():
    fragments, people = link_walks([Walk(0, 1), Walk(1, 1, top=40, lefts=(420, 20))])
    rows = next(rows for rows in fragments.rows if people[rows[0]] == 0)
    assert fragments.quality[rows].min() < 0.5
    assert fragments.quality[fragments.select_crops(rows)].min() == 1


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 6)), max_size=12))
def test_concurrent_pairs_match_a_comparison_of_frame_sets(starts_and_lengths):
    spans = np.array([(start, start + length) for start, length in starts_and_lengths], int).reshape(-1, 2)
    frames = [set(range(first, last + 1)) for first, last in spans]
    expected = [[i, j] for i in range(len(spans)) for j in range(i + 1, len(spans)) if frames[i] & frames[j]]
    assert sorted(np.sort(find_concurrent_pairs(spans)).tolist()) == expected
