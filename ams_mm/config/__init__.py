"""Finding, loading, overriding and validating configs. Importing this package loads neither MMEngine nor torch."""

from ams_mm.config.builtin import BUILTIN_CONFIG_DIR, expand_configs, find_config, get_config_name, list_builtin_configs
from ams_mm.config.data_section import apply_data_section
from ams_mm.config.loading import apply_overrides, load_config
from ams_mm.config.validation import check_top_level_keys

__all__ = [
    "BUILTIN_CONFIG_DIR",
    "apply_data_section",
    "apply_overrides",
    "check_top_level_keys",
    "expand_configs",
    "find_config",
    "get_config_name",
    "list_builtin_configs",
    "load_config",
]
