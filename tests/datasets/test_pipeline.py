import numpy as np
import pytest
import torch
from mmengine.dataset import BaseDataset

from ams_mm.apis.config_errors import convert_config_errors
from ams_mm.datasets import collate_crops
from ams_mm.datasets.samplers.pk_sampler import SeededBatch
from ams_mm.engine.runners import ReIDRunner
from ams_mm.errors import InputError
from ams_mm.fileio.images import load_image
from ams_mm.registry import DATASETS, MODELS
from tests.layouts import write_benchmark, write_image


def build_dataset(dataset_type, *transforms, **arguments):
    pipeline = [dict(type="LoadReIDImage"), *transforms, dict(type="PackReIDInputs")]
    return DATASETS.build(dict(type=dataset_type, pipeline=pipeline, **arguments))


def list_items(dataset):
    return [dataset.get_data_info(index) for index in range(len(dataset))]


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmarks")
    for name in ("market1501", "cuhk03", "viper"):
        write_benchmark(name, root)
    return str(root)


def test_a_benchmark_is_a_base_dataset_with_comparable_query_and_gallery_labels(data_root):
    train, query, gallery = (
        build_dataset("Market1501", data_root=data_root, split=s) for s in ("train", "query", "gallery")
    )
    assert isinstance(train, BaseDataset)
    assert all("bounding_box_train" in item["img_path"] and item["camera"] >= 0 for item in list_items(train))
    labels = {item["gt_label"] for item in list_items(train)}
    assert labels == set(range(len(labels)))
    pairs = {
        (item["img_path"].rpartition("/")[2][:4], item["gt_label"]) for item in list_items(query) + list_items(gallery)
    }
    assert len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}) and ("0000", -1) in pairs


def test_sources_get_disjoint_labels_and_a_stock_dataset_keeps_its_extra_keys(data_root, tmp_path):
    class StockDataset(BaseDataset):
        def load_data_list(self):
            return [dict(img_path=f"{label}.jpg", gt_label=label, weight=label / 2) for label in (10, 9)]

    market = build_dataset("Market1501", data_root=data_root)
    children = [dict(type="Market1501"), StockDataset()]
    merged = build_dataset("MultiSourceDataset", datasets=children, data_root=data_root)
    offset = 1 + max(item["gt_label"] for item in list_items(market))
    assert [(item["gt_label"] - offset, item["weight"]) for item in list_items(merged)[-2:]] == [(1, 5), (0, 4.5)]
    assert merged.metainfo["num_identities"] == offset + 2


@pytest.mark.parametrize(
    ("child", "message"),
    [
        (dict(split="query"), "split='query' does not fit"),
        (dict(pipeline=[dict(type="LoadReIDImage")]), "pipeline is not used"),
        (dict(indices=3), "indices is not used"),
    ],
)
def test_a_setting_that_a_wrapper_would_ignore_is_refused(data_root, child, message):
    with pytest.raises(InputError, match=message):
        build_dataset("MultiSourceDataset", datasets=[dict(type="Market1501", **child)], data_root=data_root)


def test_transforms_get_bgr_and_the_model_gets_the_rgb_of_inference(data_root):
    images = []
    dataset = build_dataset("Market1501", lambda results: images.append(results["img"]) or results, data_root=data_root)
    path = dataset.get_data_info(0)["img_path"]
    preprocessor = MODELS.build(dict(type="ReIDPreprocessor", size=(20, 12)))
    resized_by_preprocessor = preprocessor(collate_crops([dataset[0]]))["inputs"]
    assert np.array_equal(images[0], load_image(path)[..., ::-1])
    batch = collate_crops([dataset[0]], (20, 12))
    assert np.array_equal(batch["inputs"][0], load_image(path, (20, 12)))
    assert preprocessor(batch)["inputs"].equal(resized_by_preprocessor)


def test_a_random_transform_depends_only_on_the_seed_of_its_batch(data_root):
    dataset = build_dataset("Market1501", dict(type="RandomGrayscale", prob=0.5), data_root=data_root)
    first, second, third = (
        collate_crops(dataset.__getitems__(SeededBatch([0] * 12, seed)), (8, 4))["inputs"] for seed in (1, 2, 1)
    )
    assert first.equal(third) and not first.equal(second)


def test_normalization_in_the_pipeline_is_refused(data_root):
    dataset = build_dataset("Market1501", dict(type="Normalize", mean=[1] * 3, std=[2] * 3), data_root=data_root)
    with pytest.raises(InputError, match="Remove normalization"):
        dataset[0]


def test_a_worker_reports_a_bad_file_without_a_traceback(tmp_path):
    for identity in ("anna", "bo"):
        write_image(tmp_path / identity / "1.png")
    (tmp_path / "bo/1.png").write_bytes(b"")
    dataset = build_dataset("CustomReIDDataset", data_root=str(tmp_path))
    cfg = dict(dataset=dataset, sampler=[0, 1], collate_fn=collate_crops, num_workers=1, multiprocessing_context="fork")
    batches = iter(ReIDRunner.build_dataloader(cfg))
    assert next(batches)["data_samples"][0].gt_label == 0
    with pytest.raises(InputError, match=r"^\S+1.png cannot be read[^\n]*$"), convert_config_errors():
        next(batches)


def test_the_style_shift_changes_one_camera_of_a_copy_deterministically(data_root):
    dataset = build_dataset("MultiTargetDataset", datasets=[dict(type="VIPeR")], data_root=data_root, style_shift=True)
    targets = dataset.metainfo["targets"]
    clean, shifted = targets.targets
    assert shifted.name == "viper+shift"
    for before, after in zip(clean.splits, shifted.splits, strict=True):
        assert np.array_equal(before.gallery, after.gallery)
        assert np.array_equal(targets.identities[before.query], targets.identities[after.query])
        original, first, second = (
            torch.stack([dataset[i]["inputs"] for i in s.query.tolist()]) for s in (before, after, after)
        )
        assert first.equal(second)
        assert (first.float() - original).abs().mean((1, 2, 3)).min() > 8
