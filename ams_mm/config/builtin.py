"""The configs that ship with the package."""

import ast
from collections.abc import Iterable
from pathlib import Path

from ams_mm.errors import InputError, format_suggestion
from ams_mm.fileio import FilePath

_PACKAGE_DIR = Path(__file__).resolve().parents[1]
#: Inside the package when it is installed from a wheel, and beside it in a checkout.
BUILTIN_CONFIG_DIR = (_PACKAGE_DIR if (_PACKAGE_DIR / "configs").is_dir() else _PACKAGE_DIR.parent) / "configs"


def list_builtin_configs() -> dict[str, str]:
    """Return the first docstring line of each runnable built-in config, by name."""
    return {
        get_config_name(path): (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for path in sorted(BUILTIN_CONFIG_DIR.rglob("*.py"))
        if "_base_" not in path.relative_to(BUILTIN_CONFIG_DIR).parts
    }


def get_config_name(path: FilePath) -> str:
    """Return a built-in config's name, such as ``recipes/quick``, or the stem of any other config file."""
    path = Path(path).resolve()
    if path.is_relative_to(BUILTIN_CONFIG_DIR):
        return path.relative_to(BUILTIN_CONFIG_DIR).with_suffix("").as_posix()
    return path.stem


def find_config(config: FilePath) -> Path:
    """Resolve a config argument.

    Args:
        config: A path, or the name of a built-in config.

    Returns:
        The ``.py`` file.

    Raises:
        InputError: If there is none.
    """
    for path in (Path(config), BUILTIN_CONFIG_DIR / f"{config}.py", BUILTIN_CONFIG_DIR / config):
        if path.is_file() and path.suffix == ".py":
            return path
    suggestion = format_suggestion(str(config), list_builtin_configs())
    raise InputError(f"config={config} is neither a .py file nor a name that `ams configs` lists.{suggestion}")


def expand_configs(configs: Iterable[str]) -> list[Path]:
    """Resolve config arguments.

    Args:
        configs: Paths or built-in names. A directory stands for every config in it.

    Returns:
        The absolute paths of the ``.py`` files.
    """
    paths = []
    for config in configs:
        listings = (sorted(directory.rglob("*.py")) for directory in (Path(config), BUILTIN_CONFIG_DIR / config))
        paths += next(filter(None, listings), []) or [find_config(config)]
    return [path.resolve() for path in paths]
