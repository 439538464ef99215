import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ams_mm.tracking.association import associate_fragments
from tests.tracking.scenes import Walk, schedule_crowd, script_detections, simulate_camera


def associate_walks(*walks_by_camera, threshold=None):
    """Return the association, and its set of (person, identity) pairs."""
    cameras, people = zip(*(simulate_camera(walks, index) for index, walks in enumerate(walks_by_camera)), strict=True)
    association = associate_fragments(cameras, threshold)
    pairs = {
        (person, item.identity)
        for tracks, camera_people in zip(association.tracks, people, strict=True)
        for item in tracks.passes
        for person in camera_people[item.rows].tolist()
    }
    return association, pairs


def assert_one_identity_per_person(pairs, person_count):
    assert (
        len(pairs) == len({person for person, _ in pairs}) == len({identity for _, identity in pairs}) == person_count
    )


@pytest.mark.parametrize("person_count", [1, 2, 3, 8, 40])
@pytest.mark.parametrize("interval", [12, 90], ids=["crowded", "never_together"])
def test_people_keep_their_identity_across_biased_cameras(person_count, interval):
    rng = np.random.default_rng(0)
    _, pairs = associate_walks(*(schedule_crowd(rng.permutation(person_count), interval) for _ in range(3)))
    assert_one_identity_per_person(pairs, person_count)


def test_people_who_return_keep_their_identity_and_strangers_get_their_own():
    association, pairs = associate_walks(schedule_crowd([*range(20), *range(10), *range(20, 30)]))
    assert_one_identity_per_person(pairs, 30)
    assert len(association.tracks[0].passes) == 40


def test_cameras_with_no_person_in_common_share_no_identity():
    _, pairs = associate_walks(*(schedule_crowd(range(start, start + 20)) for start in (0, 20, 40)))
    assert_one_identity_per_person(pairs, 60)


def test_crossing_people_are_not_swapped():
    walks = [Walk(0, 1, lefts=(20, 420), hidden=range(18, 23)), Walk(1, 1, top=4, lefts=(420, 20))]
    assert_one_identity_per_person(associate_walks(walks)[1], 2)


def test_people_who_meet_and_turn_back_are_told_apart_by_appearance():
    walks = [Walk(0, 1, lefts=(20, 220)), Walk(1, 1, lefts=(420, 220))]
    walks += [Walk(0, 41, lefts=(220, 20)), Walk(1, 41, lefts=(220, 420))]
    assert_one_identity_per_person(associate_walks(walks)[1], 2)


def test_short_gap_is_filled_on_the_true_path():
    association, _ = associate_walks([Walk(0, 1, hidden=range(15, 25))])
    filled, identities = association.tracks[0].fill_gaps()
    expected, _ = script_detections([Walk(0, 1)])
    assert filled.frames.tolist() == expected.frames.tolist()
    assert filled.boxes == pytest.approx(expected.boxes)
    assert set(identities) == {1}


@pytest.mark.parametrize("second_walk", [Walk(0, 100, lefts=(420, 20)), Walk(0, 45)], ids=["long", "wide"])
def test_gap_that_cannot_be_walked_unseen_stays_empty(second_walk):
    association, pairs = associate_walks([Walk(0, 1), second_walk])
    assert pairs == {(0, 1)}
    assert len(association.tracks[0].fill_gaps()[0]) == 80


def test_person_who_enters_where_another_leaves_gets_another_identity():
    walks = [Walk(0, 1, lefts=(200, 590)), Walk(1, 41, lefts=(590, 200)), *schedule_crowd(range(8), 12)[2:6]]
    association, _ = associate_walks(walks)
    assert len({item.identity for item in association.tracks[0].passes}) == 6


def test_false_detections_are_dropped_and_a_standing_person_is_kept():
    sign = Walk(1, 1, top=200, lefts=(300, 300), score=0.6)
    flash = Walk(2, 10, top=400, lefts=(50, 60), frame_count=4)
    standing = Walk(3, 1, top=600, lefts=(300, 300))
    _, pairs = associate_walks([Walk(0, 1), sign, flash, standing])
    assert {person for person, _ in pairs} == {0, 3}


def test_cameras_that_see_nobody_have_no_tracks():
    association, pairs = associate_walks([], [Walk(0, 1)], [])
    assert pairs == {(0, 1)}
    assert [len(tracks.fill_gaps()[0]) for tracks in association.tracks] == [0, 40, 0]
    assert associate_walks([], [])[1] == set()


WALKS = st.builds(
    Walk,
    person=st.integers(0, 2),
    first_frame=st.integers(1, 80),
    top=st.floats(0, 150),
    lefts=st.tuples(st.floats(-30, 400), st.floats(-30, 400)),
    frame_count=st.integers(1, 50),
    hidden=st.builds(range, st.integers(0, 30), st.integers(0, 30)),
)


@settings(max_examples=25)
@given(st.lists(st.lists(WALKS, max_size=8), min_size=1, max_size=2), st.sampled_from([None, -1.0]))
def test_no_identity_is_twice_in_one_frame(walks_by_camera, threshold):
    for tracks in associate_walks(*walks_by_camera, threshold=threshold)[0].tracks:
        filled, identities = tracks.fill_gaps()
        assert len(set(zip(filled.frames, identities, strict=True))) == len(filled)
        assert all(len(item.crop_rows) for item in tracks.passes)
