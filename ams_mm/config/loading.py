"""Loading a config and applying command-line overrides."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ams_mm.config.builtin import find_config, get_config_name
from ams_mm.config.validation import check_override_key, check_top_level_keys
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath

if TYPE_CHECKING:
    from mmengine.config import Config

#: The ``work_dir`` of default_runtime.py. MMEngine's Runner needs one; ``load_config`` replaces it.
DEFAULT_WORK_DIR = "work_dirs/default"


def load_config(config: FilePath, overrides: Mapping[str, Any] | None = None) -> "Config":
    """Load a config. Unless it sets a ``work_dir``, that becomes ``work_dirs/NAME``.

    Args:
        config: A path, or the name of a built-in config.
        overrides: Values by dotted key, as in ``--cfg-options``.

    Returns:
        The config, with any ``data`` section still in it.

    Raises:
        InputError: If the file is invalid, or has or is given a key that nothing reads.
    """
    from mmengine.config import Config

    path = find_config(config)
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.INFO))  # MMEngine logs each use of an environment variable
    try:
        cfg = Config.fromfile(path, format_python_code=False)
    except (SyntaxError, NameError, KeyError, TypeError, ImportError) as error:
        raise InputError(f"{path} is not a valid config: {type(error).__name__}: {error}") from error
    finally:
        logging.disable(disabled_level)
    check_top_level_keys(cfg)
    if cfg.get("work_dir") in (None, DEFAULT_WORK_DIR):
        cfg.work_dir = f"work_dirs/{get_config_name(path)}"
    return apply_overrides(cfg, overrides or {})


def apply_overrides(cfg: "Config", overrides: Mapping[str, Any]) -> "Config":
    """Merge overrides into a config, in place.

    Args:
        cfg: The config.
        overrides: Values by dotted key.

    Returns:
        ``cfg``.

    Raises:
        InputError: If nothing would read a key.
    """
    settings = cfg.to_dict()
    for key in overrides:
        check_override_key(settings, key, overrides)
    cfg.merge_from_dict(dict(overrides))
    if any(key.startswith("custom_imports") for key in overrides):  # MMEngine imports only while it reads a file
        from mmengine.utils import import_modules_from_strings

        import_modules_from_strings(**cfg.custom_imports)
    return cfg
