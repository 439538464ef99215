"""Whether the fused operator can be compiled for a device, and where the compiled code is cached."""

import contextlib
import functools
import os
import warnings

import torch

from ams_mm.fileio.cache import get_cached_directory


def _configure_cache() -> None:
    """Keep compiled code in the project's cache directory, unless the user has chosen another directory."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    if cache_dir() == default_cache_dir():  # importing torch's compiler sets the variable to this default
        with contextlib.suppress(OSError):  # a read-only home directory keeps it
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(get_cached_directory("torchinductor", lambda _: None))


@torch._disable_dynamo
@functools.cache
def is_available(device: torch.device) -> bool:
    """Return whether code can be compiled for a device, and warn once if it cannot.

    Args:
        device: A GPU needs Triton and a C compiler. A CPU needs a C++ compiler.
    """
    _configure_cache()
    # The compiler recommends TF32 for the channel gate's small products. It would slow the solver: see precision.py.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    try:
        torch.compile(lambda x: x + 1, dynamic=False)(torch.zeros(2, device=device))
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        warnings.warn(f"Compilation failed on device={device}, so uncompiled code is used: {reason}", stacklevel=2)
        return False
    return True
