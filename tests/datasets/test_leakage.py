import json
import shutil

import numpy as np
import pytest

from ams_mm.cli import main
from ams_mm.datasets import digests
from ams_mm.datasets.digests import DigestSet
from ams_mm.datasets.leakage import check_no_overlap, label_leakage
from ams_mm.datasets.sources import load_sources
from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from ams_mm.synthetic.domains import generate_domain
from tests.layouts import write_benchmark, write_image


def write_images(directory, *names):
    for name in names:
        write_image(directory / name)
    return directory


def check_datasets(sources, targets, data_root=None, use="train"):
    merged = load_sources(sources, data_root, use)
    check_no_overlap(merged.info, DigestSet.from_images(merged.paths), load_targets(targets, data_root))


def write_manifest(path, select_split):
    rows = [
        f"{p},{p.name[:4]},{p.name[6]},{select_split(p.name)}" for p in sorted(generate_domain("demo_a").rglob("*.jpg"))
    ]
    path.write_text("\n".join(["path,identity,camera,split", *rows]))
    return path


def read_target_info(work_dir):
    [info] = json.loads((work_dir / "results.json").read_bytes())["data"]["targets"].values()
    return info


def run_test(model, target, work_dir):
    assert main(["test", str(model), "--targets", str(target), "--work-dir", str(work_dir)]) == 0
    return read_target_info(work_dir)


@pytest.mark.parametrize("duplicate", [shutil.copy, lambda source, link: link.symlink_to(source)])
def test_a_training_image_in_a_target_is_refused(tmp_path, duplicate):
    source, target = (
        write_images(tmp_path / "a", "x/1.bmp", "y/1.bmp"),
        write_images(tmp_path / "b", "z/1.bmp", "w/1.bmp"),
    )
    check_datasets([source], [target])
    duplicate(source / "x/1.bmp", target / "z/copy.bmp")
    with pytest.raises(InputError, match=r"1 test images .*copy\.bmp"):
        check_datasets([source], [target])


def test_digests_tell_apart_the_last_byte_and_the_boxes_of_a_frame(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.bmp").write_bytes(bytes(9000) + name.encode())
    first, second = f"{tmp_path}/a.bmp", f"{tmp_path}/b.bmp"
    members = DigestSet.from_images([first, f"{second}#xywh=0,0,4,4"])
    candidates = [first, second, f"{second}#xywh=0,0,4,4", f"{second}#xywh=1,0,4,4"]
    assert members.contains(candidates).tolist() == [True, False, True, False]


def test_a_large_digest_set_is_stored_as_a_sample_that_merges_correctly(monkeypatch):
    monkeypatch.setattr(digests, "MAX_STORED_DIGESTS", 3)
    large, small = (DigestSet(np.array(values, np.uint64)) for values in ([1, 4, 6, 8, 9], [2, 7]))
    merged = DigestSet.from_json(large.to_json()).merge(DigestSet.from_json(small.to_json()))
    assert (merged.digests.tolist(), merged.is_sampled, small.is_sampled) == ([1, 2, 4, 6], True, False)


def test_a_benchmark_is_source_and_target_only_without_its_test_identities(tmp_path):
    write_benchmark("cuhk03", tmp_path)
    check_datasets(["cuhk03"], ["cuhk03"], str(tmp_path))
    for spec, message in [("cuhk03", "test images are also"), ("cuhk03:variant=labeled", "holds the test identities")]:
        with pytest.raises(InputError, match=message):
            check_datasets([spec], ["cuhk03"], str(tmp_path), use="all")


def test_a_score_on_the_training_images_is_labeled_also_after_fine_tuning(tiny_model, run_training, tmp_path, capsys):
    copy = shutil.copytree(generate_domain("demo_a") / "bounding_box_train", tmp_path / "copy")
    assert run_training("tuned", "--load-from", tiny_model, "--sources", "demo_b") == 0
    for model in (tiny_model, tmp_path / "tuned/model.safetensors"):
        assert run_test(model, copy, tmp_path)["leakage"] == dict(images=400, identities=50, source=None)
        assert "copy: LEAKAGE: the model was trained on 400 of 400 test images" in capsys.readouterr().out
    assert "leakage" not in read_target_info(tiny_model.parent)


def test_identities_on_both_sides_of_a_manifest_are_labeled(run_training, tmp_path):
    manifest = write_manifest(tmp_path / "a.csv", lambda name: "train" if name.endswith("0_00.jpg") else "test")
    assert run_training("run", manifest, "--sources", manifest) == 0
    expected = dict(images=0, identities=50, source=None)
    assert read_target_info(tmp_path / "run")["leakage"] == expected
    assert run_test(tmp_path / "run/model.safetensors", manifest, tmp_path)["leakage"] == expected


@pytest.mark.parametrize(("names", "is_labeled"), [(("anna", "bo"), True), (("1", "2"), False)])
def test_a_name_shared_by_two_datasets_counts_unless_it_is_a_number(tmp_path, names, is_labeled):
    source, target = (write_images(tmp_path / side, *(f"{name}/1.png" for name in names)) for side in "ab")
    targets = load_targets([target], None)
    label_leakage(targets, {}, load_sources([source], None))
    assert ("leakage" in targets.targets[0].info) == is_labeled


def test_gallery_copies_of_the_queries_are_excluded_and_counted(tiny_model, tmp_path):
    target = shutil.copytree(generate_domain("demo_unseen"), tmp_path / "demo")
    for query in sorted(target.glob("query/*.jpg"))[:30]:
        shutil.copy(query, target / "bounding_box_test" / f"{query.name[:4]}_c9{query.name[6:]}")
    assert main(["test", str(tiny_model), "--no-amp", "--targets", str(target), "--work-dir", str(tmp_path)]) == 0
    assert read_target_info(tmp_path)["excluded_copies"] == 30
    actual, expected = (json.loads((d / "results.json").read_bytes())["metrics"] for d in (tmp_path, tiny_model.parent))
    assert actual["mean/mAP"] == pytest.approx(expected["mean/mAP"], abs=0.05)


def test_without_splits_one_of_two_identical_images_is_kept(tmp_path):
    write_images(tmp_path, "anna/1.png", "anna/2.png", "bo/1.png", "bo/2.png")
    shutil.copy(tmp_path / "anna/1.png", tmp_path / "anna/3.png")
    targets = load_targets([tmp_path], None)
    assert len(targets.paths) == len(targets.targets[0].splits[0].query) == 4
