import numpy as np
import pytest

from ams_mm.errors import InputError
from ams_mm.tracking.metrics import evaluate_tracks
from ams_mm.tracking.mot import format_tracks, read_detections


def write_file(path, text):
    path.write_text(text)
    return path


def format_rows(frames, identity, left=0, suffix="1,1,1"):
    return "".join(f"{frame},{identity},{left},0,40,100,{suffix}\n" for frame in frames)


@pytest.mark.parametrize(
    "text",
    [
        "2,-1,5,6,10,20,0.5,-1,-1,-1\n1,-1,1,2,3,4,0.9,-1,-1,-1\n",
        "\ufeff1 -1 1 2 3 4 0.9\r\n\r\n2.0, -1, 5, 6, 10, 20, .5,\r\n",
    ],
)
def test_detections_are_sorted_and_written_back(tmp_path, text):
    detections = read_detections(write_file(tmp_path / "det.txt", text))
    assert detections.boxes.tolist() == [[1, 2, 4, 6], [5, 6, 15, 26]]
    expected = "1,7,1.0,2.0,3.0,4.0,0.900,-1,-1,-1\n2,8,5.0,6.0,10.0,20.0,0.500,-1,-1,-1\n"
    assert format_tracks(detections, np.array([7, 8])) == expected


@pytest.mark.parametrize("suffix", ["", ",-1", ",0"])
def test_detections_without_scores_are_all_confident(tmp_path, suffix):
    assert read_detections(write_file(tmp_path / "det.txt", f"1,-1,1,2,30,40{suffix}\n")).scores.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,id,x,y,w,h\n", "not a MOTChallenge file"),
        ("1,2,3\n", "3 columns"),
        ("0,-1,1,2,30,40,1\n", "frames from 1"),
        ("1,-1,nan,2,30,40,1\n", "invalid row"),
        ("1,-1,0.1,0.2,0.3,0.4,1\n", "normalized"),
        ("1,-1,1,2,30,40,1\n" * 2001, "2,001 boxes in one frame"),
    ],
    ids=["header", "columns", "frame_0", "nan", "normalized", "crowded"],
)
def test_invalid_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"det.txt.*{message}"):
        read_detections(write_file(tmp_path / "det.txt", text))


def test_scores_match_a_manual_calculation(tmp_path):
    truth = write_file(tmp_path / "gt.txt", format_rows(range(1, 11), 1))
    tracks = write_file(tmp_path / "out.txt", format_rows(range(1, 7), 5) + format_rows(range(7, 11), 9))
    association_accuracy = (6 * 0.6 + 4 * 0.4) / 10
    assert evaluate_tracks([(truth, tracks)]) == pytest.approx((60, 100 * association_accuracy**0.5, 1))
    assert evaluate_tracks([(truth, write_file(tmp_path / "empty.txt", ""))]) == (0, 0, 0)


def test_identities_must_agree_across_cameras(tmp_path):
    truth, first, second = (write_file(tmp_path / f"{n}.txt", format_rows(range(1, 5), n)) for n in (1, 2, 3))
    assert evaluate_tracks([(truth, first), (truth, first)]).idf1 == 100
    assert evaluate_tracks([(truth, first), (truth, second)]).idf1 == 50


@pytest.mark.parametrize(
    ("first_suffix", "second_suffix", "expected"),
    [("1,1,1", "0,8,1", 100), ("1,1,1", "0,3,1", 200 / 3), ("1,-1,-1", "1,-1,-1", 100), ("1,-4.2,7.1", "1,2,5.5", 100)],
    ids=["distractor", "car", "no_classes", "world_coordinates"],
)
def test_ground_truth_classes_follow_motchallenge(tmp_path, first_suffix, second_suffix, expected):
    truth = write_file(
        tmp_path / "gt.txt", format_rows([1], 1, 0, first_suffix) + format_rows([1], 2, 99, second_suffix)
    )
    tracks = write_file(tmp_path / "out.txt", format_rows([1], 1) + format_rows([1], 2, 99))
    assert evaluate_tracks([(truth, tracks)]).idf1 == pytest.approx(expected)
