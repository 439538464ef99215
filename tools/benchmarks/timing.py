"""Side-by-side timing, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call in seconds, including the GPU kernels that it queues."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    synchronize()
    start_time = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start_time


def time_interleaved(
    functions: Mapping[str, Callable[[], object]], rounds: int = 5, warm_up: int = 1
) -> dict[str, float]:
    """Time functions in round-robin order, so that a change in the machine's load affects all of them.

    Args:
        functions: The functions by name.
        rounds: The number of timed calls of each.
        warm_up: The number of untimed calls of each before those.

    Returns:
        The median seconds per call, by name.
    """
    timings = [{name: measure_seconds(call) for name, call in functions.items()} for _ in range(warm_up + rounds)]
    return {name: statistics.median(timing[name] for timing in timings[warm_up:]) for name in functions}
