import numpy as np
import pytest

from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from tests.layouts import write_benchmark, write_image


def test_each_probe_of_the_small_sets_has_exactly_one_match(tmp_path):
    names = ["viper", "prid", "grid", "ilids"]
    for name in names:
        write_benchmark(name, tmp_path, identity_count=4)
    targets = load_targets(names, str(tmp_path))
    assert [(target.name, len(target.splits)) for target in targets.targets] == [(name, 10) for name in names]
    used = set()
    for target in targets.targets:
        assert len({tuple(split.query) for split in target.splits}) > 1
        for split in target.splits:
            matches = targets.identities[split.query, None] == targets.identities[split.gallery]
            if target.has_cameras:
                matches &= targets.cameras[split.query, None] != targets.cameras[split.gallery]
            assert matches.sum(axis=1).tolist() == [1] * 4
            assert not set(split.query) & set(split.gallery)
            used |= {*split.query, *split.gallery}
    assert used == set(range(len(set(targets.paths))))


@pytest.mark.parametrize("cameras, filtered", [(("", ""), False), (("door/", "door/"), False), (("a/", "b/"), True)])
def test_user_data_without_splits_queries_itself(tmp_path, cameras, filtered):
    for identity in ("anna", "bo"):
        for index, camera in enumerate(cameras):
            write_image(tmp_path / "shop" / f"{identity}/{camera}{index}.jpg")
    targets = load_targets([tmp_path / "shop"], None)
    (target,) = targets.targets
    assert (target.name, target.has_cameras) == ("shop", filtered)
    assert ("no camera filter" not in target.info["notes"]) == filtered
    assert target.splits[0].query.tolist() == target.splits[0].gallery.tolist() == [0, 1, 2, 3]
    assert targets.identities.tolist() == [0, 0, 1, 1]


def test_a_test_split_is_query_and_gallery_and_distractors_never_query(tmp_path):
    (tmp_path / "mean.csv").write_text(
        "path,identity,split\na.jpg,1,train\nb.jpg,2,test\nc.jpg,2,test\nd.jpg,-1,test\n"
    )
    for name in "abcd":
        write_image(tmp_path / f"{name}.jpg")
    targets = load_targets([tmp_path / "mean.csv"], None)
    (target,) = targets.targets
    assert target.name == "mean_2" and targets.identities.tolist() == [0, 0, -1]
    assert (target.splits[0].query.tolist(), target.splits[0].gallery.tolist()) == ([0, 1], [0, 1, 2])


def test_both_directions_swap_the_cameras(tmp_path):
    write_benchmark("viper", tmp_path, identity_count=2)
    splits = load_targets(["viper:both_directions=true"], str(tmp_path)).targets[0].splits
    assert len(splits) == 20 and np.array_equal(splits[10].query, splits[0].gallery)


def test_sets_without_a_test_side_are_refused(tmp_path):
    write_benchmark("cuhk_sysu", tmp_path, identity_count=1)
    write_image(tmp_path / "own/train/anna/1.jpg")
    for spec, message in [("cuhk_sysu", "--sources only"), (tmp_path / "own", "lacks query or gallery")]:
        with pytest.raises(InputError, match=message):
            load_targets([spec], str(tmp_path))
