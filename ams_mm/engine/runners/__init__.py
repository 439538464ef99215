"""The runner, its training loop and its log processor."""

from ams_mm.engine.runners.log_processor import ReIDLogProcessor
from ams_mm.engine.runners.reid_runner import ReIDRunner
from ams_mm.engine.runners.resumable_loop import ResumableLoop

__all__ = ["ReIDLogProcessor", "ReIDRunner", "ResumableLoop"]
