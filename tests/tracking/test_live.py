import numpy as np
import pytest

from ams_mm.errors import InputError
from ams_mm.tracking import identity_memory
from ams_mm.tracking.live import LiveAssociator
from tests.tracking.scenes import FRAME_RATE, FRAME_SIZE, Walk, schedule_crowd, script_detections, simulate_embeddings


def create_associator():
    """Return an associator whose model reads the person and the camera from a crop's center pixel."""
    rng = np.random.default_rng(0)

    def embed(crops):
        centers = [crop[len(crop) // 2, crop.shape[1] // 2] for crop in crops]
        return [simulate_embeddings([person], camera, rng)[0] for person, camera, _ in centers]

    return LiveAssociator(embed, min_score=0.5, threshold=None)


def play_walks(associator, walks, camera=0):
    """Return, for each person, the IDs in the frames that show the person."""
    detections, people = script_detections(walks)
    history = {}
    pixels = np.zeros((*FRAME_SIZE, 3), np.uint8)
    for frame in range(1, detections.frames[-1] + 1):
        rows = detections.get_frame_slice(frame)
        for person, (left, top, right, bottom) in zip(people[rows], detections.boxes[rows].astype(int), strict=True):
            pixels[top:bottom, left:right] = person, camera, 0
        result = associator.update(
            str(camera), frame / FRAME_RATE, pixels, detections.boxes[rows], detections.scores[rows]
        )
        decided = result.identities[result.identities > 0]
        assert len(set(decided)) == len(decided)
        for person, identity in zip(people[rows].tolist(), result.identities.tolist(), strict=True):
            history.setdefault(person, []).append(identity)
    return history


def get_decided_ids(history):
    return {person: set(identities) - {-1} for person, identities in history.items()}


@pytest.mark.parametrize(("person_count", "interval"), [(1, 90), (2, 90), (3, 30), (10, 12)])
def test_returning_person_gets_the_old_id(person_count, interval):
    history = play_walks(create_associator(), schedule_crowd([*range(person_count)] * 2, interval))
    assert get_decided_ids(history) == {person: {person + 1} for person in range(person_count)}
    assert all(identities.count(-1) <= 10 for identities in history.values())


def test_person_gets_the_same_id_in_another_camera():
    associator = create_associator()
    first = play_walks(associator, schedule_crowd(range(12)))
    second = play_walks(associator, schedule_crowd(range(15, 3, -1)), camera=1)
    assert [second[person][-1] for person in range(4, 12)] == [first[person][-1] for person in range(4, 12)]
    assert all(second[person][-1] > 12 for person in range(12, 16))


def test_id_resumes_in_the_first_frame_after_an_occlusion():
    assert set(play_walks(create_associator(), [Walk(0, 1, hidden=range(15, 25))])[0][10:]) == {1}


def test_least_recently_seen_identity_is_forgotten_at_the_limit(monkeypatch):
    monkeypatch.setattr(identity_memory, "MAX_IDENTITIES", 3)
    history = play_walks(create_associator(), schedule_crowd([0, 1, 2, 3, 2, 0], interval=80))
    assert get_decided_ids(history) == {0: {1, 5}, 1: {2}, 2: {3}, 3: {4}}


@pytest.mark.parametrize("seconds", [1.0, 0.5, float("nan")])
def test_time_must_increase(seconds):
    associator, arguments = create_associator(), (np.zeros((8, 8, 3), np.uint8), np.zeros((0, 4)), np.zeros(0))
    associator.update("door", 1.0, *arguments)
    with pytest.raises(InputError, match=f"seconds={seconds}.*camera='door'"):
        associator.update("door", seconds, *arguments)
