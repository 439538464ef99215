import subprocess
import sys
from pathlib import Path

from ams_mm.cli import main

ROOT = Path(__file__).parents[2]


def test_help_does_not_import_torch_numpy_or_mmengine():
    code = "import sys, ams_mm.cli; ams_mm.cli.build_parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "ams_mm.cli.train" in modules
    assert not {"torch", "numpy", "mmengine"} & set(modules)


def test_tool_scripts_run_the_subcommands():
    for tool in ("train", "test"):
        process = subprocess.run([sys.executable, ROOT / f"tools/{tool}.py", "--help"], capture_output=True, text=True)
        assert f"usage: ams {tool}" in process.stdout


def test_configs_are_listed_and_printed(capsys):
    assert main(["configs"]) == 0
    assert "protocol2/msmt17" in capsys.readouterr().out
    assert main(["configs", "recipes/quick"]) == 0
    assert "steps_per_epoch=250" in capsys.readouterr().out
