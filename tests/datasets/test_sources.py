import json
from pathlib import Path

import pytest

from ams_mm.datasets.sources import load_holdout, load_sources
from ams_mm.errors import InputError
from tests.layouts import write_benchmark, write_image


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmarks")
    for name in ("market1501", "msmt17", "cuhk03", "cuhk_sysu"):
        write_benchmark(name, root, identity_count=4)
    return str(root)


def write_images(directory, *names):
    for name in names:
        write_image(directory / name)
    return directory


def test_identities_and_cameras_are_numbered_in_sorted_order_and_apart(tmp_path):
    first = write_images(tmp_path / "a/crops", "bo/b/1.jpg", "anna/b/1.jpg", "anna/a/1.jpg")
    second = write_images(tmp_path / "b/crops", "3/1.jpg", "122/1.jpg", "anna/1.jpg")
    sources = load_sources([first, second], None)
    assert [Path(path).parent.name for path in sources.paths] == ["a", "b", "b", "122", "3", "anna"]
    assert sources.labels.tolist() == [0, 0, 1, 2, 3, 4]
    assert sources.cameras.tolist() == [0, 1, 1, 2, 2, 2]
    assert sources.domains.tolist() == [0, 0, 0, 1, 1, 1]
    assert list(json.loads(json.dumps(sources.info))) == ["crops", "crops_2"]


@pytest.mark.parametrize(
    "specs, use, identity_count",
    [
        (["market1501", "msmt17"], "train", 8),
        (["market1501", "msmt17"], "all", 16),
        (["market1501:use=train", "cuhk03"], "all", 12),
        (["cuhk_sysu"], "train", 8),
    ],
)
def test_use_chooses_the_identities(root, specs, use, identity_count):
    sources = load_sources(specs, root, use)
    assert sorted(set(sources.labels)) == list(range(identity_count)) and sources.num_identities == identity_count


def test_own_test_identities_are_trained_on_only_when_their_spec_says_so(tmp_path):
    directory = write_images(tmp_path, "train/anna/1.jpg", "query/bo/1.jpg", "gallery/bo/2.jpg")
    assert len(load_sources([directory], None, use="all").paths) == 1
    assert len(load_sources([dict(name=directory, use="all")], None).paths) == 3


def test_a_source_given_twice_is_refused(root):
    with pytest.raises(InputError, match="is in two sources"):
        load_sources(["market1501", "market1501:use=all"], root)


def test_held_out_identities_are_validated_on_and_never_trained_on(root):
    specs = ["market1501", "cuhk_sysu"]
    all_sources, sources = load_sources(specs, root), load_sources(specs, root, holdout=4)
    validation = load_holdout(specs, root, "train", 4)
    assert sorted(sources.paths + validation.paths) == sorted(all_sources.paths)
    assert sources.num_identities == all_sources.num_identities - 4 and len(set(validation.identities)) == 4
    assert [info["held_out"] for info in sources.info.values()] == [2, 2]
    assert [target.name for target in validation.targets] == ["val"]
    for identity, camera in zip(validation.identities, validation.cameras, strict=True):
        assert ((validation.identities == identity) & (validation.cameras != camera)).any()
    with pytest.raises(InputError, match="can give 0 to 6 identities"):
        load_sources(specs, root, holdout=7)
