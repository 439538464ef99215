"""The record that ties a sweep's run directory to its settings."""

import copy
import hashlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ams_mm.config import apply_data_section
from ams_mm.config.data_section import build_dataset_spec
from ams_mm.config.diff import diff_configs
from ams_mm.errors import InputError, check_format_version, format_truncated_list
from ams_mm.fileio.output import write_text

if TYPE_CHECKING:
    from mmengine.config import Config

FORMAT_VERSION = 1
#: Top-level keys that may differ between the start of a sweep and its continuation.
_IGNORED_KEYS = (
    *("work_dir", "resume", "launcher", "env_cfg", "compile", "runner_type", "sync_bn"),
    *("log_level", "log_processor", "visualizer", "default_hooks"),
)


def record_settings(run_dir: Path, cfg: "Config") -> None:
    """Write ``settings.json``, so that scores from other settings never enter a table.

    Args:
        run_dir: The run's work directory.
        cfg: The run's config, with its ``data`` section.

    Raises:
        InputError: If the directory holds a run with other settings.
    """
    settings, path = _extract_settings(apply_data_section(copy.deepcopy(cfg))), run_dir / "settings.json"
    if (run_dir / "results.json").exists() or any(run_dir.glob("*.pth")):
        if path.exists():
            stored = json.loads(path.read_bytes())
            check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
            differences = diff_configs(stored["settings"], settings)
        else:
            digest_path = run_dir / "settings.sha256"
            is_equal = digest_path.exists() and digest_path.read_text() == _compute_first_release_digest(cfg)
            differences = [] if is_equal else [f"{digest_path.name} does not match"]
        if differences:
            raise InputError(
                f"{run_dir} holds a run with other settings: {format_truncated_list(differences)}. "
                "Choose another --work-dir, or delete that directory."
            )
    write_text(path, json.dumps(dict(format_version=FORMAT_VERSION, settings=settings), indent=1))


def _extract_settings(cfg: "Config") -> dict[str, Any]:
    settings = {key: value for key, value in cfg.to_dict().items() if key not in _IGNORED_KEYS}
    for loader in filter(None, (settings.get(f"{stage}_dataloader") for stage in ("train", "val", "test"))):
        loader.pop("num_workers", None)
        if "datasets" in loader["dataset"]:
            loader["dataset"].pop("data_root", None)
    return json.loads(json.dumps(settings, default=str))


def _compute_first_release_digest(cfg: "Config") -> str:
    """Migrate: release 0.1.0 stored only a digest of the config, in the form that configs had then."""
    settings = {key: value for key, value in cfg.to_dict().items() if key not in (*_IGNORED_KEYS, "test_cfg")}
    data = dict(holdout=0, style_shift=False, use=cfg.train_dataloader.dataset.get("use"))
    for stage, side, keys in (("train", "sources", ("batch_size", "sampler")), ("test", "targets", ("batch_size",))):
        loader = settings[f"{stage}_dataloader"]
        data[side] = [build_dataset_spec(dataset) for dataset in loader["dataset"].get("datasets", ())]
        settings[f"{stage}_dataloader"] = {key: loader.get(key) for key in (*keys, "num_workers")}
    settings["data"] = data | settings.get("data", {}) | dict(root=None)
    settings["optim_wrapper"].setdefault("clip_grad", None)
    if pretrained := settings["model"].get("pretrained"):
        settings["model"]["pretrained"] = re.sub(r"@[0-9a-f]{40}", "", pretrained)
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()
