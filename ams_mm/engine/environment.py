"""Process setup: the process group and data loader workers."""

import multiprocessing
import os
import signal
import threading
from datetime import timedelta
from typing import Any

import cv2
import torch
import torch.distributed as dist
from mmengine.dist import init_dist

from ams_mm.errors import InputError

_MAX_WORKERS = 8
_IMAGES_PER_WORKER = 1000


def init_process_group(launcher: str, backend: str = "nccl", timeout: int = 1800, **options: Any) -> None:
    """Join the distributed job that a launcher started.

    Args:
        launcher: "none", "pytorch", "slurm" or "mpi".
        backend: The backend of ``torch.distributed``. Without a GPU, gloo replaces nccl.
        timeout: Seconds that a collective operation may take.
        **options: Further arguments of ``mmengine.dist.init_dist``.

    Raises:
        InputError: If the backend is unavailable, or the launcher cannot be used here.
    """
    if launcher == "none" or dist.is_initialized():
        return
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise InputError("launcher='pytorch' needs torchrun. Use tools/dist_train.sh or tools/dist_test.sh.")
    if backend == "nccl" and not torch.cuda.is_available():
        backend = "gloo"
    if not dist.is_backend_available(backend):
        raise InputError(f"env_cfg.dist_cfg.backend={backend!r} is not available in this PyTorch. Use nccl or gloo.")
    if torch.cuda.is_available():
        init_dist(launcher, backend=backend, timeout=timeout, **options)
    elif launcher == "pytorch":  # all of MMEngine's launchers select a CUDA device
        dist.init_process_group(backend, timeout=timedelta(seconds=timeout), **options)
    else:
        raise InputError(f"launcher={launcher!r} needs GPUs. On CPUs use torchrun, through tools/dist_train.sh.")


def get_default_worker_count(image_count: int) -> int:
    """Choose the number of data loader workers.

    Args:
        image_count: The length of the dataset.

    Returns:
        Up to 8 for a GPU, and 0 for a CPU, whose cores the model needs.
    """
    if not torch.cuda.is_available():
        return 0
    core_count = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MAX_WORKERS, max(core_count - 1, 0), image_count // _IMAGES_PER_WORKER)


def init_worker(worker_id: int) -> None:
    """Set up a data loader worker so that it outlives a stop signal until the main process has saved.

    Args:
        worker_id: Unused. ``DataLoader`` passes it.
    """
    cv2.setNumThreads(0)
    if os.name == "posix":
        os.setpgrp()  # Ctrl-C then reaches only the main process
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_on_parent_sigterm, daemon=True).start()


def _exit_on_parent_sigterm() -> None:
    """Ignore the SIGTERM that a cluster scheduler sends to every process of a job."""
    parent = multiprocessing.parent_process()
    while parent and signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
        pass
    os._exit(0)
