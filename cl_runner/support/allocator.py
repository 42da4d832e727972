"""Lets a training step reuse the memory that the step before it has freed.

The C library of most Linux systems, glibc, hands large freed blocks back to the kernel. The next step then takes them
again, one zeroed page at a time. That can be a quarter of a language model's step.
"""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# Blocks from 128 MiB are still handed back, since the gaps between them would waste gigabytes. An older glibc refuses
# that threshold, and keeps the one before it.
_KEEPING = [(_TRIM_THRESHOLD, -1), (_MMAP_THRESHOLD, 2**25), (_MMAP_THRESHOLD, 2**27)]
# glibc cannot report its options. These are the values that it reaches by itself in a program with large tensors.
_USUAL = [(_TRIM_THRESHOLD, 2**26), (_MMAP_THRESHOLD, 2**25)]
_USERS_OPTIONS = ("GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_")


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process until the block ends, unless the user has set the allocator's options."""
    if (libc := _load_glibc()) is None or any(name in os.environ for name in _USERS_OPTIONS):
        yield
        return
    for option in _KEEPING:
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in _USUAL:
            libc.mallopt(*option)
        release_freed_memory()


def release_freed_memory() -> None:
    """Hand all freed memory back to the kernel, also that between blocks which are in use."""
    if (libc := _load_glibc()) is not None:
        libc.malloc_trim(0)


@functools.cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
