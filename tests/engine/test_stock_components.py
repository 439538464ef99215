"""MMEngine's own runner, loops, hooks and config keys."""

import copy
import shutil

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from ams_mm.checkpoint.model_file import read_model
from ams_mm.checkpoint.training_checkpoint import read_checkpoint
from ams_mm.config import apply_data_section, list_builtin_configs, load_config
from ams_mm.engine.runners import ReIDRunner
from ams_mm.errors import InputError
from ams_mm.structures import ReIDDataSample

requires_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU repeats a run bit for bit")
ITER_BASED = dict(_delete_=True, by_epoch=False, max_iters=12, val_interval=5)
GRAYSCALE_PIPELINE = [
    dict(type="LoadReIDImage"),
    dict(type="RandomGrayscale", prob=0.5, keep_channels=True),
    dict(type="PackReIDInputs"),
]


@pytest.fixture
def build_config(tiny_config, tmp_path):
    def load_with_overrides(directory, **overrides):
        cfg = Config.fromfile(tiny_config, format_python_code=False)
        cfg.merge_from_dict(dict(work_dir=str(tmp_path / directory), experiment_name=f"{tmp_path.name}/{directory}"))
        cfg.merge_from_dict(copy.deepcopy(overrides))
        return cfg

    return load_with_overrides


def train_and_get_fingerprint(runner):
    runner.train()
    return read_model(f"{runner.work_dir}/model.safetensors").fingerprint


@requires_cpu
def test_the_stock_runner_trains_resumes_and_tests_as_ours_does(build_config, tmp_path):
    overrides = {
        "train_dataloader.dataset.pipeline": GRAYSCALE_PIPELINE,
        "default_hooks.checkpoint": dict(steps=4, keep=9),
    }
    stock = Runner.from_cfg(build_config("stock", **overrides))
    expected, expected_metrics = train_and_get_fingerprint(stock), stock.test()
    assert stock.model.head.classifier.out_features == 50

    workers = {"train_dataloader.num_workers": 1, "train_dataloader.persistent_workers": True}
    ours = RUNNERS.build(build_config("ours", **overrides, **workers))
    assert isinstance(ours, ReIDRunner) and train_and_get_fingerprint(ours) == expected
    assert ours.test() == expected_metrics

    (tmp_path / "moved").mkdir()
    shutil.copy(tmp_path / "stock/iter_8.pth", tmp_path / "moved")
    assert train_and_get_fingerprint(Runner.from_cfg(build_config("moved", resume=True, **overrides))) == expected

    for runner_class, name in ((Runner, "iter_12.pth"), (ReIDRunner, "model.safetensors")):
        cfg = build_config(name, load_from=str(tmp_path / "stock" / name), **{"train_dataloader.dataset.datasets": []})
        assert runner_class.from_cfg(cfg).test() == expected_metrics


@pytest.mark.parametrize("name", ["ams_protocol1", "recipes/best_quick"])
def test_the_stock_runner_trains_a_builtin_config(name, tmp_path):
    assert name in list_builtin_configs()
    overrides = {
        "work_dir": str(tmp_path),
        "data.sources": ["demo_a"],
        "model.pretrained": None,
        "model.data_preprocessor.size": (56, 28),
        "train_dataloader.batch_size": 4,
        "train_dataloader.sampler.images_per_identity": 2,
        "train_dataloader.sampler.steps_per_epoch": 1,
        "train_cfg.max_epochs": 1,
        "default_hooks.checkpoint": None,
    }
    cfg = apply_data_section(load_config(name, overrides))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ams_mm.engine.hooks.reid_setup_hook.compile_blocks", lambda backbone: None)
        assert Runner.from_cfg(cfg).train().head.num_identities == 50


def test_the_stock_runner_refuses_a_data_section_and_ours_reads_it(build_config):
    with pytest.raises(InputError, match="apply_data_section"):
        Runner.from_cfg(build_config("stock", data=dict(sources=["demo_b", "demo_c"]))).train()
    runner = ReIDRunner.from_cfg(build_config("ours", data=dict(sources=["demo_b", "demo_c"])))
    assert runner.train_dataloader.dataset.metainfo["num_identities"] == 100
    with pytest.raises(InputError, match="sets val_dataloder, which nothing reads"):
        ReIDRunner.from_cfg(build_config("misspelled", val_dataloder={}))


@requires_cpu
def test_an_iteration_based_loop_equals_the_epoch_based_one_and_resumes(build_config, tmp_path):
    expected = train_and_get_fingerprint(ReIDRunner.from_cfg(build_config("epochs")))
    assert train_and_get_fingerprint(Runner.from_cfg(build_config("stock", train_cfg=ITER_BASED))) == expected
    cfg = build_config("resumed", train_cfg=ITER_BASED, resume=str(tmp_path / "stock/iter_6.pth"))
    assert train_and_get_fingerprint(ReIDRunner.from_cfg(cfg)) == expected


@pytest.mark.parametrize("runner_class", [Runner, ReIDRunner])
def test_the_stock_checkpoint_hook_saves_the_best_and_resumes(build_config, tmp_path, runner_class):
    def build_runner(directory, **overrides):
        hook = dict(type="CheckpointHook", interval=1, save_best="mean/mAP")
        cfg = build_config(directory, **{"default_hooks.checkpoint": hook}, **overrides)
        cfg.val_dataloader, cfg.val_cfg, cfg.val_evaluator = cfg.test_dataloader, {}, cfg.test_evaluator
        return runner_class.from_cfg(cfg)

    expected = train_and_get_fingerprint(build_runner("run"))
    [best] = tmp_path.glob("run/best_mean_mAP_epoch_*.pth")
    assert read_model(best).fingerprint == read_model(tmp_path / "run/best.safetensors").fingerprint
    resumed = build_runner("resumed", resume=True, load_from=str(tmp_path / "run/epoch_1.pth"))
    assert train_and_get_fingerprint(resumed) == expected or torch.cuda.is_available()
    assert resumed.iter == 12 and (best.exists() or runner_class is Runner)


def test_learning_rate_scaling_gradient_clipping_and_the_log_processor_apply(run_training, tmp_path, capsys):
    options = ["auto_scale_lr.enable=True", "auto_scale_lr.base_batch_size=64", "optim_wrapper.clip_grad.max_norm=0.5"]
    options += ["log_processor.num_digits=1", "optim_wrapper.paramwise_cfg.custom_keys.neck.lr_mult=0"]
    assert run_training("run", options=options) == 0
    checkpoint = read_checkpoint(tmp_path / "run/iter_12.pth")
    assert {group["initial_lr"] for group in checkpoint["optimizer"]["param_groups"]} == {0, 2e-3 / 4}
    assert checkpoint["state_dict"]["neck.p"] == 3
    assert any("grad_norm: " in line and "loss_identity: 3.9 " in line for line in capsys.readouterr().out.splitlines())


@requires_cpu
def test_a_stock_sampler_and_loop_resume_inside_an_epoch(build_config, tmp_path):
    overrides = dict(
        train_cfg=dict(_delete_=True, by_epoch=True, max_epochs=1),
        train_dataloader=dict(batch_size=100, batch_sampler=None, sampler=dict(_delete_=True, type="DefaultSampler")),
        default_hooks=dict(checkpoint=dict(steps=3)),
    )
    expected = train_and_get_fingerprint(ReIDRunner.from_cfg(build_config("run", **overrides)))
    runner = ReIDRunner.from_cfg(build_config("resumed", **overrides))
    runner.resume(str(tmp_path / "run/iter_3.pth"))
    assert train_and_get_fingerprint(runner) == expected


def test_prediction_returns_data_samples(build_config):
    model, inputs = ReIDRunner.from_cfg(build_config("run")).model.cpu().eval(), torch.randn(2, 3, 32, 16)
    samples = model(inputs, [ReIDDataSample(gt_label=label) for label in (4, 5)], mode="predict")
    assert [sample.gt_label for sample in samples] == [4, 5]
    assert torch.stack([sample.pred_feature for sample in samples]).equal(model(inputs))
