"""Training from a config."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner, set_random_seed

from ams_mm.apis.config_errors import convert_config_errors
from ams_mm.apis.test import build_runner, check_results_path, run_test, score_model, set_float32_precision
from ams_mm.checkpoint.model_file import StoredModel, build_model, read_model
from ams_mm.config import apply_overrides, list_builtin_configs, load_config
from ams_mm.engine.hooks.model_file_hook import MODEL_FILE_NAME
from ams_mm.engine.restoring import load_weights
from ams_mm.engine.runner_state import get_base_seed
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.models.architecture import extract_architecture
from ams_mm.registry import MODELS


def load_training_config(config: FilePath | None, overrides: Mapping[str, Any]) -> Config:
    """Load a config for training. With ``load_from``, the architecture comes from that file.

    Args:
        config: A path or a built-in name. With None, the built-in config that trained the ``load_from`` model, or
            else the quick recipe for its kind of backbone.
        overrides: Values by dotted key. They also override the file's architecture.

    Returns:
        The config.

    Raises:
        InputError: If there is neither a config nor a ``load_from``.
    """
    cfg = None if config is None else load_config(config)
    load_from = overrides.get("load_from", cfg.get("load_from") if cfg else None)
    if not load_from:
        if cfg is None:
            raise InputError("config is missing. Give a config, or a model after --load-from.")
        return apply_overrides(cfg, overrides)
    try:
        stored = read_model(load_from)
    except InputError:
        if cfg is None:
            raise
        return apply_overrides(cfg, overrides)  # another script's checkpoint stores no architecture
    architecture = build_model(stored, load_from).architecture  # refuses what a file may not ask for
    if cfg is None:
        name = stored.provenance.get("config")
        if name not in list_builtin_configs():
            name = "recipes/best_quick" if architecture["backbone"]["type"].endswith("TimmViT") else "recipes/quick"
        cfg = load_config(name)
        cfg.model.data_preprocessor.update(architecture["data_preprocessor"])
        cfg.model.flip_average = architecture.get("flip_average", False)
    elif extract_architecture(cfg.model.backbone) != architecture["backbone"]:
        cfg.model.data_preprocessor.update(architecture["data_preprocessor"])
    for key in ("backbone", "plugins", "neck", "head"):
        cfg.model[key] = _keep_training_settings(cfg.model.get(key) or {}, architecture[key])
    return apply_overrides(cfg, overrides)


def _keep_training_settings(component: Any, stored: Any) -> Any:
    """Return a stored component's config, with the losses and other training settings of the config's own."""
    if not (isinstance(component, dict) and isinstance(stored, dict)) or component.get("type") != stored.get("type"):
        return stored
    stored_keys = extract_architecture(component).keys()
    training_settings = {key: value for key, value in component.items() if key not in stored_keys}
    return training_settings | {key: _keep_training_settings(component.get(key), stored[key]) for key in stored}


def train(cfg: Config) -> dict[str, Any] | None:
    """Train, write ``model.safetensors`` and, if the config has test data, test the model.

    Args:
        cfg: The config.

    Returns:
        The content of ``results.json``, or None without test data.
    """
    with convert_config_errors(), set_float32_precision(cfg):
        runner = build_runner(cfg)
        if runner._test_loop is not None:
            check_results_path(runner)
        runner.train()
        if runner._test_loop is None:
            return None
        extra_results = {}
        if cfg.get("test_untrained"):
            extra_results["untrained"] = score_model(runner, _build_initial_model(runner), "The untrained model")
        path = Path(runner.work_dir) / MODEL_FILE_NAME
        return run_test(runner, read_model(path), path, extra_results)


def _build_initial_model(runner: Runner) -> StoredModel:
    set_random_seed(get_base_seed(runner))
    model = MODELS.build(copy.deepcopy(runner.cfg.model))
    if load_from := runner.cfg.get("load_from"):
        load_weights(model, load_from)
    else:
        model.init_weights()
    return StoredModel(model.architecture, model.state_dict(), {})
