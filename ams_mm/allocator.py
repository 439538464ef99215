"""Tuning of the C memory allocator for a command's process."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def configure_allocator() -> None:
    """Make glibc keep large freed blocks. By default it unmaps them, so every feature map is paged in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
