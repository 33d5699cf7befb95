"""Reusing freed memory, for processes that are coinassay's own."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_KEPT_BLOCK, MOST_KEPT = 32 * 2**20, 256 * 2**20  # bytes


def keep_freed_memory() -> None:
    """glibc gives a freed array back to the system, and each page of the next one then faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, MOST_KEPT)
