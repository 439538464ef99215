"""Running the project's entry points as a user does, and parsing the throughput that they log."""

import re
import subprocess
import sys
from pathlib import Path

TOOLS_DIR = Path(__file__).resolve().parents[1]


def parse_logged_speeds(tool: str, arguments: list[str], count: int) -> list[tuple[float, float]]:
    """Run ``tools/TOOL.py`` and parse its log. Training is stopped once enough lines have been read.

    Args:
        tool: "train" or "test".
        arguments: Its command-line arguments.
        count: The number of measurements.

    Returns:
        The first ``count`` pairs of images a second and peak memory in GiB, which is 0 where none is logged.
    """
    measurements = []
    command = [sys.executable, "-u", str(TOOLS_DIR / f"{tool}.py"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if speed := re.search(r"([\d.]+) img/s", line):
                memory = re.search(r"memory: (\d+)", line)
                measurements.append((float(speed[1]), int(memory[1]) / 1024 if memory else 0))
                if tool == "train" and len(measurements) == count:
                    process.terminate()
    if len(measurements) < count:
        raise SystemExit(f"{' '.join(command)} failed")
    return measurements[:count]
