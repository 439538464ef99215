import pytest

from ams_mm.errors import InputError
from ams_mm.parsers.catalog import open_listing, open_named_listing, parse_spec
from tests.layouts import write_benchmark


def test_options_in_a_string_equal_those_in_a_dict():
    assert parse_spec("cuhk03:variant=labeled, use=all") == ("cuhk03", dict(variant="labeled", use="all"))
    options = dict(splits="C:/a.json", both_directions=True, seed=3)
    assert parse_spec("viper:splits=C:/a.json,both_directions=True,seed=3") == ("viper", options)
    assert parse_spec(dict(name="viper", **options)) == ("viper", options)
    assert parse_spec("C:/crops:x=1") == ("C:/crops:x=1", {})
    options = dict(pattern="{identity:d}/*", distractors=["x"])
    assert parse_spec("C:/crops:pattern={identity:d}/*,distractors=x") == ("C:/crops", options)
    assert parse_spec(dict(name="C:/crops", **options)) == ("C:/crops", options)


@pytest.mark.parametrize(
    "spec, message",
    [
        ("market", "market1501, dukemtmc, .* demo_unseen"),
        ("", "neither a file"),
        ("cuhk03:crop=labeled", "no option crop. Its options: use, variant"),
        ("cuhk03:variant=labelled", "one of detected, labeled, merged"),
        ("market1501:distractors=yes", "one of true, false"),
        ("viper:pattern=*", "no option pattern"),
        ("crops:pattern={person}/*", "unknown field {person}"),
        ("viper:seed=x", "whole number"),
        (dict(variant="labeled"), "has no name"),
    ],
)
def test_an_invalid_spec_lists_the_valid_values(spec, message):
    with pytest.raises(InputError, match=message):
        open_listing(spec)


def test_a_missing_benchmark_names_the_root_the_layout_and_the_flag(tmp_path):
    with pytest.raises(InputError) as caught:
        open_listing("dukemtmc", str(tmp_path / "nowhere"))
    message = str(caught.value)
    facts = ["dukemtmc", str(tmp_path / "nowhere"), "DukeMTMC-reID/", "bounding_box_train/", "16,522", "--sources"]
    assert all(fact in message for fact in facts) and len(message.splitlines()) == 2


def test_wrong_counts_are_logged_and_noted(tmp_path, monkeypatch):
    directory = write_benchmark("viper", tmp_path, identity_count=2)
    messages = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, message: messages.append(message))
    assert open_named_listing("viper", str(tmp_path), ()).notes == ["counts differ from the published set"]
    (message,) = messages
    assert all(fact in message for fact in [str(directory), "4 identities / 8 images, not 632", "cam_a/", "--targets"])


def test_the_data_root_defaults_to_the_variable_then_to_data(tmp_path, monkeypatch):
    directories = [write_benchmark("viper", tmp_path / root, identity_count=1) for root in ("other", "data")]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMS_DATA_ROOT", "other")
    assert open_listing("viper").path == directories[0]
    monkeypatch.delenv("AMS_DATA_ROOT")
    assert open_listing("viper").path == directories[1]
