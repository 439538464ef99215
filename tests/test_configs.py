import json

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from ams_mm.cli import main
from ams_mm.config import list_builtin_configs, load_config
from ams_mm.config.data_section import build_dataset_spec
from ams_mm.parsers.catalog import DATASET_NAMES, parse_spec
from ams_mm.registry import MODELS
from ams_mm.structures import ReIDDataSample
from tests.layouts import write_benchmark

CONFIGS = {name: load_config(name) for name in list_builtin_configs()}
DISTINCT_MODELS = list({repr(cfg.model): name for name, cfg in CONFIGS.items()}.values())


def get_dataset_names(cfg, stage):
    return [parse_spec(build_dataset_spec(dataset))[0] for dataset in cfg[f"{stage}_dataloader"].dataset.datasets]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_is_described_and_tests_on_sets_that_it_does_not_train_on(name):
    sources, targets = (set(get_dataset_names(CONFIGS[name], stage)) for stage in ("train", "test"))
    assert list_builtin_configs()[name]
    assert sources and targets and not sources & targets
    assert sources | targets <= set(DATASET_NAMES)


@pytest.mark.parametrize("name", DISTINCT_MODELS)
def test_every_distinct_model_takes_a_step_that_reaches_all_its_weights(name):
    patch = 14 if "patch14" in CONFIGS[name].model.backbone.get("name", "") else 16
    size = (4 * patch, 2 * patch)
    cfg = load_config(name, {"model.data_preprocessor.size": size, "model.head.num_identities": 2})
    with DefaultScope.overwrite_default_scope("ams_mm"):
        model = MODELS.build(cfg.model)
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    batch = dict(
        inputs=torch.randint(256, (4, *size, 3), dtype=torch.uint8),
        data_samples=[ReIDDataSample(gt_label=label) for label in (0, 0, 1, 1)],
    )
    assert model.train_step(batch, optimizer)["loss"].isfinite()
    moments = [optimizer.optimizer.state[p]["exp_avg"] for p in model.parameters() if p.requires_grad]
    assert all(moment.sum().isfinite() for moment in moments)


def test_protocol_1_runs_on_miniatures_of_its_nine_sets(tmp_path, capsys):
    sources, targets = (get_dataset_names(CONFIGS["ams_protocol1"], stage) for stage in ("train", "test"))
    for name in sources + targets:
        write_benchmark(name, tmp_path / "data")
    options = ["model.pretrained=None", "model.data_preprocessor.size=(64,32)", "train_cfg.max_epochs=1"]
    options += ["train_dataloader.batch_size=32", "train_dataloader.sampler.steps_per_epoch=2"]
    directories = ["--data-root", str(tmp_path / "data"), "--work-dir", str(tmp_path / "run")]
    assert main(["train", "ams_protocol1", *directories, "--cfg-options", *options]) == 0
    results = json.loads((tmp_path / "run/results.json").read_bytes())
    assert list(results["data"]["sources"]) == sources
    assert {name: len(scores["mAP"]) for name, scores in results["per_split"].items()} == dict.fromkeys(targets, 10)
    assert f"{results['metrics']['mean/mAP']:.1f}" in capsys.readouterr().out
