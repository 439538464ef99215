import csv
import re
import shutil
from datetime import datetime

import numpy as np
import pytest
import torch
from PIL import Image

from ams_mm.apis.track import MultiCameraTracker
from ams_mm.cli import main
from ams_mm.errors import InputError
from ams_mm.fileio.video import FrameDirectory, VideoFile, write_video
from ams_mm.synthetic.video import SiteConfig, write_site
from ams_mm.tracking.detector import PersonDetector
from ams_mm.tracking.mot import read_detections, read_mot_rows
from ams_mm.visualization.annotated_video import get_identity_color

SITE = SiteConfig(person_count=6, frame_size=(160, 200), frame_rate=6, return_probability=0)


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("sequences"), SITE)


class ColorEmbedder:
    """Stands in for a trained model: the mean colors of bands down the middle of a crop."""

    origin, fingerprint, device, dimensions = __file__, "colors", "cpu", 36

    def __call__(self, crops, channel_order):
        bands = [np.array(Image.fromarray(crop).resize((5, 14), Image.Resampling.BOX))[1:-1, 2] for crop in crops]
        colors = np.reshape(bands, (-1, self.dimensions)).astype(np.float32) - 100
        return colors / np.linalg.norm(colors, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def tracker():
    return MultiCameraTracker(ColorEmbedder())


@pytest.fixture(scope="module")
def result(tracker, sequences, tmp_path_factory):
    start_times = {"door": "2025-03-01T14:30:00+01:00"}
    return tracker.track(sequences, tmp_path_factory.mktemp("site"), detections="public", start_times=start_times)


@pytest.fixture(scope="module")
def door_video(sequences, tmp_path_factory):
    """``door.mp4``, beside its detections ``door.txt``."""
    path = tmp_path_factory.mktemp("video") / "door.mp4"
    frames = FrameDirectory(sequences[0] / "img1", SITE.frame_rate).iter_frames()
    write_video(path, ((frame.seconds, frame.load_pixels()) for frame in frames), SITE.frame_rate)
    shutil.copy(sequences[0] / "det/det.txt", path.with_suffix(".txt"))
    return path


def read_manifest(directory):
    with (directory / "tracklets.csv").open(newline="") as stream:
        return list(csv.DictReader(stream))


def read_files(directory):
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path: (directory / path).read_bytes() for path in files if not path.parts[0].startswith(".")}


def test_identities_hold_across_cameras(result):
    assert all(scores.idf1 > 85 for scores in result.camera_scores.values())
    assert result.scores.idf1 > 70  # IDs that hold in one camera only score 33


def test_manifest_agrees_with_the_mot_files_and_the_frames(result, sequences):
    directory = result.manifest_path.parent
    rows = read_manifest(directory)
    assert {int(row["tracklet"]) for row in rows} == set(range(1, len(result.tracklets) + 1))
    tracks = {sequence.name: read_mot_rows(directory / f"{sequence.name}.txt") for sequence in sequences}
    for row in rows:
        frame, boxes = int(row["frame"]), tracks[row["camera"]]
        assert int(row["first_frame"]) <= frame <= int(row["last_frame"])
        assert float(row["end_seconds"]) == pytest.approx((int(row["last_frame"]) - 1) / SITE.frame_rate, abs=1e-3)
        (box,) = boxes[(boxes[:, 0] == frame) & (boxes[:, 1] == int(row["identity"])), 2:6]
        crop = Image.open(directory / row["path"])
        source = Image.open(sequences[0].parent / row["camera"] / f"img1/{frame:06d}.jpg")
        expected = source.crop(box.clip(0, source.size * 2).round().tolist()).resize(crop.size)
        assert np.abs(np.array(crop, int) - np.array(expected)).mean() < 6


def test_time_is_given_only_where_the_start_time_is_known(result):
    start = datetime.fromisoformat("2025-03-01T13:30:00Z")
    for row in read_manifest(result.manifest_path.parent):
        if row["camera"] == "door":
            seconds = (datetime.fromisoformat(row["time"]) - start).total_seconds()
            assert seconds == pytest.approx((int(row["frame"]) - 1) / SITE.frame_rate, abs=2e-3)
        else:
            assert row["time"] == ""


def test_page_is_self_contained_and_shows_every_identity(result):
    page = result.page_path.read_text()
    assert set(map(int, re.findall(r'id="identity-(\d+)"', page))) == {item.identity for item in result.tracklets}
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_ground_truth_does_not_affect_the_tracks(tracker, result, sequences, tmp_path):
    copies = [shutil.copytree(path, tmp_path / path.name, ignore=shutil.ignore_patterns("gt")) for path in sequences]
    assert tracker.track(copies, tmp_path / "site", detections="public").scores is None
    for name in ("door.txt", "hall.txt", "yard.txt"):
        assert (tmp_path / "site" / name).read_text() == result.manifest_path.with_name(name).read_text()


def test_command_tracks_and_renders_a_video(tiny_model, door_video, tmp_path, capsys):
    options = ["--detections", str(door_video.parent), "--render", "--start-time", "2025-03-01T14:30:00Z"]
    assert main(["track", str(tiny_model), str(door_video), "-o", str(tmp_path), *options]) == 0
    assert "Identities: " in capsys.readouterr().out
    assert {(row["video"], row["time"][:15]) for row in read_manifest(tmp_path)} == {("door.mp4", "2025-03-01T14:3")}
    number, identity, left, top, _, bottom = read_mot_rows(tmp_path / "door.txt")[5, :6].round().astype(int)
    frames = list(VideoFile(tmp_path / "door.annotated.mp4").iter_frames())
    assert len(frames) == VideoFile(door_video).frame_count
    edge_color = frames[number - 1].load_pixels()[(top + bottom) // 2, left].astype(int)
    assert np.abs(edge_color - get_identity_color(identity)).max() < 60
    assert main(["track", str(tiny_model), str(door_video), "-o", str(tmp_path), *options]) == 0


def test_demo_needs_no_detector_and_its_output_feeds_the_other_commands(tiny_model, tmp_path, capsys):
    model, site, gallery = str(tiny_model), tmp_path / "site", str(tmp_path / "gallery.db")
    assert main(["track", model, "demo_video", "-o", str(site)]) == 0
    assert re.search(r"All cameras: IDF1 [\d.]+, HOTA [\d.]+, identity switches \d+", capsys.readouterr().out)
    assert main(["gallery", "add", model, gallery, str(site)]) == 0
    row = read_manifest(site)[0]
    capsys.readouterr()
    assert main(["search", model, gallery, str(site / row["path"])]) == 0
    assert re.search(rf"{row['video']}, 00:00:\d\d to 00:00:\d\d, identity \d+", capsys.readouterr().out)


def test_interrupted_run_resumes_without_detecting_again(tracker, door_video, tmp_path, monkeypatch):
    detections = read_detections(door_video.with_suffix(".txt"))
    detected_frames = []

    def detect_people(frames):
        if len(detected_frames) == interruption:
            raise KeyboardInterrupt
        detected_frames.append(frames[0].tobytes())
        rows = detections.get_frame_slice(len(detected_frames))
        return [(detections.boxes[rows], detections.scores[rows])]

    monkeypatch.setattr(tracker.detector, "detect_people", detect_people)
    monkeypatch.setattr(tracker.detector, "batch_size", 1)
    interruption = 15
    with pytest.raises(KeyboardInterrupt):
        tracker.track(door_video, tmp_path / "resumed")
    interruption = None
    for _ in range(2):
        tracker.track(door_video, tmp_path / "resumed")
        assert detected_frames == [frame.load_pixels().tobytes() for frame in VideoFile(door_video).iter_frames()]
    detected_frames.clear()
    assert tracker.track(door_video, tmp_path / "whole").tracklets
    assert read_files(tmp_path / "resumed") == read_files(tmp_path / "whole")
    assert [path.name for path in (tmp_path / "resumed/.cache").iterdir()] == ["detections.sqlite"]


def test_truncated_sequence_is_tracked_and_reported(tracker, sequences, tmp_path):
    sequence = shutil.copytree(sequences[0], tmp_path / "door")
    for path in sorted(sequence.glob("img1/*"))[25:]:
        path.unlink()
    result = tracker.track(sequence, tmp_path / "site", detections="public")
    assert max(tracklet.last_frame for tracklet in result.tracklets) == 25
    assert "door has 25 frames, but detections up to frame" in result.warnings[0]


def test_empty_scene_gives_empty_outputs(tracker, tmp_path):
    sequences = write_site(tmp_path, SiteConfig(person_count=0, camera_count=1))
    result = tracker.track(sequences, tmp_path / "site", detections="public")
    assert read_manifest(tmp_path / "site") == result.tracklets == []
    assert (tmp_path / "site/door.txt").read_text() == ""
    assert "No person was tracked" in result.page_path.read_text()


def test_camera_names_stay_text(tracker, sequences, tmp_path):
    (tmp_path / "=1+<b>").symlink_to(sequences[0])
    result = tracker.track(tmp_path / "=1+<b>", tmp_path / "site", detections="public")
    assert {row["camera"] for row in read_manifest(tmp_path / "site")} == {"'=1+<b>"}
    assert "=1+&lt;b&gt;" in result.page_path.read_text()
    assert "<b>" not in result.page_path.read_text()


def test_results_of_other_recordings_need_overwrite(tracker, sequences, tmp_path):
    tracker.track(sequences[0], tmp_path, detections="public")
    (tmp_path / "crops/door/mine.jpg").write_bytes(b"a user's file")
    sorted_crops = shutil.copytree(tmp_path / "crops/door", tmp_path / "crops/anna")
    crop_count = len(list(sorted_crops.iterdir()))
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=r"holds results of other recordings \(door\)"):
        tracker.track(sequences[1], tmp_path, detections="public")
    assert read_files(tmp_path) == before
    tracker.track(sequences[1], tmp_path, detections="public", overwrite=True)
    assert [str(path) for path in read_files(tmp_path) if "door" in str(path)] == ["crops/door/mine.jpg"]
    assert len(list(sorted_crops.iterdir())) == crop_count


def test_foreign_files_and_inputs_are_not_replaced(tracker, door_video, tmp_path):
    (tmp_path / "index.html").write_text("my page")
    with pytest.raises(InputError, match=r"index\.html.*--overwrite"):
        tracker.track(door_video, tmp_path, detections=door_video.parent)
    with pytest.raises(InputError, match=r"door\.txt.*never overwritten"):
        tracker.track(door_video, door_video.parent, detections=door_video.parent, overwrite=True)


def test_invalid_arguments_are_refused_before_any_output(tracker, sequences, door_video, tmp_path):
    cases = [
        ([tmp_path / "missing.mp4"], {}, "missing.mp4' is not a file"),
        ([sequences[0], door_video], {}, "both camera 'door'"),
        ([sequences[0].parent], {}, "no readable frames"),
        ([sequences[0] / "img1/000001.jpg"], {}, "is one image"),
        ([door_video], {"detections": "public"}, "det.txt does not exist"),
        ([door_video], {"start_times": {"hall": 1e9}}, "names 'hall', but the cameras are door"),
        ([door_video], {"frame_rate": 0}, "frame_rate=0"),
    ]
    for inputs, options, message in cases:
        with pytest.raises(InputError, match=message):
            tracker.track(inputs, tmp_path / "site", **options)
    assert not (tmp_path / "site").exists()


def test_update_follows_people_frame_by_frame(tracker, sequences):
    truth = read_mot_rows(sequences[0] / "gt/gt.txt")
    pairs = []
    for frame in FrameDirectory(sequences[0] / "img1", SITE.frame_rate).iter_frames():
        rows = truth[truth[:, 0] == frame.number]
        people = tracker.update(
            frame.load_pixels()[..., ::-1], rows[:, 2:6], seconds=frame.seconds, channel_order="bgr"
        )
        pairs += [pair for pair in zip(rows[:, 1], people.identities, strict=True) if pair[1] > 0]
    assert len(pairs) > 0.6 * len(truth)
    assert len(set(pairs)) <= SITE.person_count + 1
    with pytest.raises(InputError, match="boxes has shape"):
        tracker.update(Image.new("RGB", (9, 9)), [[1, 2, 3]])


def save_random_detector(directory, labels):
    """Save a tiny RT-DETRv2, the default detector's architecture, that scores every query 0.5 or so per class."""
    import transformers

    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrV2Config(
        backbone_config=backbone,
        encoder_in_channels=[8] * 3,
        decoder_in_channels=[16] * 3,
        **dict(d_model=16, encoder_hidden_dim=16, encoder_ffn_dim=16, decoder_ffn_dim=16, decoder_layers=2),
        **dict(encoder_attention_heads=2, decoder_attention_heads=2, num_queries=10, id2label=dict(enumerate(labels))),
    )
    torch.manual_seed(0)
    transformers.RTDetrV2ForObjectDetection(config).save_pretrained(directory)
    transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    return directory


def test_detector_returns_the_person_class_in_frame_pixels(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (90, 300, 3), np.uint8)
    boxes_by_order = []
    for index, labels in enumerate([("car", "Person"), ("Person", "car"), ("person", "pedestrian")]):
        detector = PersonDetector(save_random_detector(tmp_path / str(index), labels), torch.device("cpu"))
        ((boxes, scores),) = detector.detect_people([frame])
        assert boxes.shape == (len(scores), 4)
        boxes_by_order.append(boxes.tolist())
    second_class, first_class, both = boxes_by_order
    assert sorted(first_class + second_class) == sorted(both)
    centers = np.reshape(both, (-1, 2, 2)).mean(axis=1)
    assert centers[:, 1].max() < 90 < centers[:, 0].max() < 300


def test_unusable_detector_is_refused(tmp_path):
    frames = [np.zeros((8, 8, 3), np.uint8)]
    with pytest.raises(InputError, match="cannot be loaded as an object-detection model"):
        PersonDetector(tmp_path, torch.device("cpu")).detect_people(frames)
    with pytest.raises(InputError, match=r"no class named person.*cat, dog"):
        PersonDetector(save_random_detector(tmp_path, ["cat", "dog"]), torch.device("cpu")).detect_people(frames)
