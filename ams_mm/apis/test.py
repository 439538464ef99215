"""Testing a stored model."""

import copy
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import Runner

from ams_mm.allocator import configure_allocator
from ams_mm.apis.config_errors import convert_config_errors
from ams_mm.checkpoint.model_file import TRAINING_ONLY_PREFIXES, StoredModel, build_model, read_model
from ams_mm.config import apply_data_section, apply_overrides, get_config_name, list_builtin_configs, load_config
from ams_mm.datasets.leakage import label_leakage
from ams_mm.engine.hooks import DataCheckHook
from ams_mm.engine.provenance import get_versions
from ams_mm.engine.restoring import check_architecture
from ams_mm.engine.runner_state import find_hook
from ams_mm.errors import InputError
from ams_mm.evaluation.metrics import ReIDMetric
from ams_mm.evaluation.table import format_scores
from ams_mm.fileio import FilePath
from ams_mm.fileio.output import write_text
from ams_mm.fileio.overwrite import OutputKind, check_output, lock_directory
from ams_mm.models.acceleration import disable_tf32, prepare_for_inference
from ams_mm.models.weights import load_state_dict_strict
from ams_mm.registry import MODELS, RUNNERS

RESULTS_VERSION = 1
_TEST_ONLY_CONFIG = "_base_/test_only"
_TRAINING_KEYS = (
    *("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler"),
    *("val_dataloader", "val_cfg", "val_evaluator", "load_from"),
)


def load_test_config(config: FilePath | None, model: FilePath, overrides: Mapping[str, Any]) -> Config:
    """Load a config for testing.

    Args:
        config: A path or a built-in name. With None, the architecture comes from ``model``.
        model: A model file or a checkpoint.
        overrides: Values by dotted key.

    Returns:
        The config.
    """
    if config is not None:
        return load_config(config, overrides)
    if Path(model).suffix == ".py" or str(model) in list_builtin_configs():
        raise InputError(f"model={model} is a config. Give the model file after it.")
    cfg = load_config(_TEST_ONLY_CONFIG, dict(work_dir="work_dirs/test"))
    cfg.model = build_model(read_model(model), model).architecture  # refuses what a file may not ask for
    return apply_overrides(cfg, overrides)


def test(cfg: Config, model: FilePath) -> dict[str, Any]:
    """Test a stored model, print the score table and write ``results.json``. The sources are not read.

    Args:
        cfg: The config, with the model's architecture.
        model: A model file or a checkpoint.

    Returns:
        The content of ``results.json``.

    Raises:
        InputError: If the config has no test data or another architecture.
    """
    cfg = copy.deepcopy(cfg)
    cfg.update(dict.fromkeys(_TRAINING_KEYS), resume=False)
    if not apply_data_section(cfg).get("test_dataloader"):
        raise InputError("targets=[] gives no test data. Name a dataset after --targets.")
    stored = read_model(model)
    with convert_config_errors(), set_float32_precision(cfg):
        runner = build_runner(cfg)
        with lock_directory(runner.work_dir) if runner.rank == 0 else nullcontext():
            check_results_path(runner)
            return run_test(runner, stored, model)


def set_float32_precision(cfg: Config) -> AbstractContextManager[None]:
    """Return a context in which a config with ``amp=False`` also does without a GPU's TF32."""
    return nullcontext() if cfg.get("amp") else disable_tf32()


def build_runner(cfg: Config) -> Runner:
    """Build the runner that a config's ``runner_type`` names, by default a ``ReIDRunner``, with a ``DataCheckHook``."""
    configure_allocator()
    if (runner_class := RUNNERS.get(cfg.get("runner_type") or "ReIDRunner")) is None:
        raise InputError(f"runner_type={cfg.runner_type!r} is not a registered runner.")
    runner = runner_class.from_cfg(apply_data_section(copy.deepcopy(cfg)))
    if find_hook(runner, DataCheckHook) is None:
        runner.register_hook(DataCheckHook())
    return runner


def check_results_path(runner: Runner) -> Path:
    """Return the path of the runner's ``results.json``. A file of another origin there raises ``InputError``."""
    path = Path(runner.work_dir) / "results.json"
    check_output(path, OutputKind.RESULTS, parameter="results")
    return path


def score_model(runner: Runner, stored: StoredModel, origin: object) -> dict[str, float]:
    """Run the test loop on stored weights, in a new model that is optimized for inference.

    Args:
        runner: A runner with a test loop. Its model is replaced, so it cannot train afterwards.
        stored: The weights, which must have the architecture of the runner's config.
        origin: The file, for error messages.

    Returns:
        The metrics.
    """
    model = runner.model if runner._train_loop is None else MODELS.build(copy.deepcopy(runner.cfg.model))
    load_state_dict_strict(model, stored.weights, origin, ignored_prefixes=TRAINING_ONLY_PREFIXES)
    check_architecture(stored, model.architecture, origin)
    torch.backends.cudnn.benchmark = False  # for one pass, trying every algorithm costs more than it saves
    runner.model = prepare_for_inference(model.cpu(), get_device(), runner.cfg.get("amp", False))
    runner._has_loaded = True
    return runner.test()


def run_test(
    runner: Runner, stored: StoredModel, origin: object, extra_results: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Score stored weights, print the score table and write ``results.json``.

    Args:
        runner: See ``score_model``.
        stored: See ``score_model``.
        origin: See ``score_model``.
        extra_results: Further entries for ``results.json``.

    Returns:
        The content of ``results.json``.
    """
    metrics = score_model(runner, stored, origin)
    metric = next((m for m in runner.test_evaluator.metrics if isinstance(m, ReIDMetric) and not m.prefix), None)
    if metric is None:
        raise InputError("test_evaluator has no ReIDMetric without a prefix, which results.json is made from.")
    targets = metric.dataset_meta["targets"]
    if runner.rank == 0:
        train_dataset = runner._train_loop and runner.train_dataloader.dataset
        label_leakage(targets, stored.provenance, getattr(train_dataset, "sources", None))
    options = {
        "flip averaging": runner.model.flip_average,
        "k-reciprocal re-ranking": metric.rerank,
        "camera debiasing, which uses the targets' images": metric.debias,
    }
    config_name = runner.cfg.filename and get_config_name(runner.cfg.filename)
    results = dict(
        format_version=RESULTS_VERSION,
        metrics=metrics,
        per_split=metric.per_split,
        options=[name for name, is_enabled in options.items() if is_enabled],
        config=stored.provenance.get("config") if config_name == _TEST_ONLY_CONFIG else config_name,
        seed=stored.provenance.get("recipe", {}).get("seed"),
        model=dict(fingerprint=stored.fingerprint, steps=stored.provenance.get("steps")),
        precision=runner.model.precision,
        versions=get_versions(),
        data=dict(sources=stored.provenance.get("sources"), targets={t.name: t.info for t in targets.targets}),
        **(extra_results or {}),
    )
    if runner.rank == 0:
        path = check_results_path(runner)
        write_text(path, json.dumps(results, indent=1, ensure_ascii=False))
        runner.logger.info(f"\n{format_scores(results)}\n\nWrote {path}")
    return results
