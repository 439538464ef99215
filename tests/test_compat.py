import subprocess
import sys

import pytest

SCRIPT = """
{}
from mmengine.hub import get_config
from mmengine.utils import is_installed
from mmengine.utils.dl_utils import mmcv_full_available

assert mmcv_full_available() in (True, False)
assert is_installed("mmpretrain") and not is_installed("no_such_package")
print(get_config("mmpretrain::resnet/resnet18_8xb32_in1k.py").model.backbone.depth)
"""


@pytest.mark.parametrize("imports", ["import ams_mm", "import mmengine.hub, ams_mm"])
def test_mmengine_locates_packages_in_either_import_order(imports):
    result = subprocess.run([sys.executable, "-c", SCRIPT.format(imports)], capture_output=True, text=True)
    assert result.stdout.strip() == "18", result.stderr


def test_importing_the_package_imports_neither_mmengine_nor_torch():
    script = "import sys, ams_mm; print(sorted({'mmengine', 'torch'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
