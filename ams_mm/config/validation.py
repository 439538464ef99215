"""Detection of config keys that nothing reads."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ams_mm.config.data_section import DATA_KEYS
from ams_mm.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from mmengine.config import Config

TOP_LEVEL_KEYS = (
    *(f"{stage}_{part}" for stage in ("train", "val", "test") for part in ("dataloader", "cfg")),
    *("val_evaluator", "test_evaluator", "model", "optim_wrapper", "param_scheduler", "auto_scale_lr"),
    *("default_hooks", "custom_hooks", "custom_imports", "default_scope", "runner_type", "experiment_name"),
    *("work_dir", "load_from", "resume", "launcher", "env_cfg", "randomness"),
    *("log_processor", "log_level", "visualizer"),
    *("model_wrapper_cfg", "find_unused_parameters", "sync_bn"),
    *("compile", "activation_checkpointing", "efficient_conv_bn_eval"),
    *("amp", "data", "test_untrained"),
)
STOCK_PARAMWISE_KEYS = (
    *("custom_keys", "bias_lr_mult", "dcn_offset_lr_mult", "bypass_duplicate"),
    *("bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult", "flat_decay_mult"),
)
_DATALOADER_KEYS = (
    *("dataset", "sampler", "batch_sampler", "batch_size", "collate_fn", "drop_last", "timeout", "worker_init_fn"),
    *("num_workers", "persistent_workers", "pin_memory", "prefetch_factor", "multiprocessing_context"),
)
#: Keys that a section accepts although the config does not set them.
_OPTIONAL_KEYS: dict[str, tuple[str, ...]] = {
    "": TOP_LEVEL_KEYS,
    "data": DATA_KEYS,
    **dict.fromkeys(("train_dataloader", "val_dataloader", "test_dataloader"), _DATALOADER_KEYS),
    **dict.fromkeys(("val_cfg", "test_cfg"), ("type", "fp16")),
    "optim_wrapper": ("type", "clip_grad", "accumulative_counts", "dtype", "loss_scale", "paramwise_cfg"),
    "optim_wrapper.paramwise_cfg": STOCK_PARAMWISE_KEYS,
    "auto_scale_lr": ("enable", "base_batch_size"),
    "randomness": ("seed", "deterministic", "diff_rank_seed"),
    "env_cfg": ("resource_limit",),
    "env_cfg.dist_cfg": ("backend", "port", "init_method", "timeout"),
}
#: Comments, string literals, and the file names that MMEngine puts between the texts of inherited configs.
_NON_CODE = re.compile(r"""(?ms)#[^\n]*|\"{3}.*?\"{3}|"[^"\n]*"|'[^'\n]*'|^\S[^\n=]*\.py$""")


def check_top_level_keys(cfg: "Config") -> None:
    """Refuse a top-level key that neither the runner nor the config's own code reads.

    A helper variable, such as a ``train_pipeline`` that a data loader refers to, is accepted. So is a key that starts
    with an underscore, which user code may read from ``runner.cfg``.

    Args:
        cfg: The config.

    Raises:
        InputError: Naming the first such key.
    """
    for key in cfg:
        if key in TOP_LEVEL_KEYS or key.startswith("_"):
            continue
        reference = rf"(?:(?<![\w.])|(?<=_base_\.)){re.escape(key)}\b(?!\s*=[^=])"
        if not re.search(reference, _NON_CODE.sub("", cfg.text or "")):
            suggestion = format_suggestion(key, TOP_LEVEL_KEYS) or " Remove it, or start its name with an underscore."
            raise InputError(f"{cfg.filename or 'The config'} sets {key}, which nothing reads.{suggestion}")


def check_override_key(settings: dict[str, Any], key: str, overrides: Mapping[str, Any]) -> None:
    """Refuse an override that nothing would read.

    A key may be new only if its section is known to accept it, if it is an argument of a component, whose constructor
    refuses unknown ones, or if it adds a component.

    Args:
        settings: The config as plain dicts.
        key: The dotted key.
        overrides: All overrides, which may give a new component its type.

    Raises:
        InputError: If the key is none of these.
    """
    node: Any = settings
    parts = key.split(".")
    for depth, part in enumerate(parts):
        section, prefix = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
        if isinstance(node, list | tuple) and part.isdigit() and int(part) < len(node):
            node = node[int(part)]
        elif isinstance(node, dict) and part in node:
            node = node[part]
        elif part in _OPTIONAL_KEYS.get(section, ()):
            if prefix not in _OPTIONAL_KEYS:
                return
            node = {}
        else:
            is_argument = isinstance(node, dict) and "type" in node and depth == len(parts) - 1
            is_new_component = depth > 0 and (f"{prefix}.type" in overrides or isinstance(overrides.get(prefix), dict))
            if is_argument or is_new_component:
                return
            candidates = [*(node if isinstance(node, dict) else ()), *_OPTIONAL_KEYS.get(section, ())]
            raise InputError(
                f"--cfg-options {key}: the config has no setting {prefix}.{format_suggestion(part, candidates)}"
            )
