"""Conversion of SIGTERM and SIGINT into a stop between two iterations."""

import signal
import threading
from types import FrameType
from typing import Any, Self

import torch
import torch.distributed as dist


class StopRequest:
    """A context manager that records the first stop signal. A second signal gets the previous handler."""

    def __init__(self) -> None:
        self._signal_number = 0
        self._previous_handlers: dict[int, Any] = {}
        self._process_group: Any = None

    def __enter__(self) -> Self:
        if dist.is_initialized():
            self._process_group = dist.new_group(backend="gloo")  # a reduction on the host does not stall the GPU
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._record_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _record_signal(self, number: int, _: FrameType | None) -> None:
        self._signal_number = number
        if self._process_group is None:  # a launcher forwards SIGINT, so its workers receive it twice
            self.__exit__()

    def poll_signal(self) -> int:
        """Return the number of a signal that any rank has received, or 0. All ranks must call this together."""
        if self._process_group is None:
            return self._signal_number
        number = torch.tensor(self._signal_number)
        dist.all_reduce(number, dist.ReduceOp.MAX, self._process_group)
        return int(number)
