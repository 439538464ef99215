"""Patches that let MMEngine 0.10 and MMCV 2 run on Python 3.14 or later.

Both call ``pkgutil.find_loader``, which Python 3.14 removed. MMEngine also locates installed packages with
``pkg_resources``, which setuptools removed. ``import ams_mm`` applies the patches without importing MMEngine.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE_UTILS = "mmengine.utils.package_utils"


def apply_patches() -> None:
    """Patch MMEngine now if it is already imported, and otherwise when it is."""
    vars(pkgutil).setdefault("find_loader", _find_loader)
    if _PACKAGE_UTILS in sys.modules:
        _patch_package_utils(sys.modules[_PACKAGE_UTILS])
    else:
        sys.meta_path.insert(0, _PackageUtilsFinder())


def _find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return spec.loader if spec else None


def _is_installed(package: str) -> bool:
    spec = find_spec(package)
    return spec is not None and spec.origin is not None


def _get_installed_path(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"package={package!r} is not installed.", name=package)
    return str(Path(spec.origin).parent)


def _patch_package_utils(package_utils: ModuleType) -> None:
    """Replace the two functions, also in the modules that have already imported them by name."""
    for name, replacement in dict(is_installed=_is_installed, get_installed_path=_get_installed_path).items():
        original = getattr(package_utils, name)
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("mm") and vars(module).get(name) is original:
                setattr(module, name, replacement)


class _PackageUtilsFinder:
    """An import hook that patches ``mmengine.utils.package_utils`` after it has been executed."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _PACKAGE_UTILS or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        exec_module = loader.exec_module

        def exec_and_patch(module: ModuleType) -> None:
            exec_module(module)
            _patch_package_utils(module)

        loader.exec_module = exec_and_patch
        return spec
