"""Runs the examples of docs/openmmlab.md in a new interpreter, as a script without a ``__main__`` guard."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_examples_run_in_order(tmp_path):
    config, *examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/openmmlab.md").read_text("utf-8"))
    (tmp_path / "my_config.py").write_text(config)
    (tmp_path / "examples.py").write_text("\n".join(examples))
    env = os.environ | dict(PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path]))
    result = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert "100" in lines and "torch.Size([2, 10])" in lines
    assert any(line.startswith("GeM exponent: ") for line in lines)
    assert "Failed to search registry" not in result.stdout
    assert all((tmp_path / "work_dirs" / name / "model.safetensors").exists() for name in ("first", "second"))
