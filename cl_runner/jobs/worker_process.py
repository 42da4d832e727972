"""Prepares a worker process of joblib: it takes one of the GPUs, and it ends when the sweep's process does."""

import functools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_held_slots: list[FileLock] = []  # this worker's slot, which it holds until it ends


def needs_gpu_assignment(trainers: Iterable[dict[str, Any]]) -> bool:
    """Return whether jobs with these trainer settings may use a GPU, and none of them sets `trainer.devices`."""
    on_gpu = [trainer for trainer in trainers if trainer.get("accelerator") in (None, "auto", "gpu", "cuda")]
    return bool(on_gpu) and all(trainer.get("devices") in (None, 1, "1") for trainer in on_gpu)


@functools.cache
def make_slots_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the folder in which each worker locks a numbered file. Like the workers, it serves every launch."""
    return tempfile.TemporaryDirectory(prefix="cl-runner-", ignore_cleanup_errors=True)


def assign_gpu(slots: Path) -> None:
    """Hide all GPUs but one from this process, so that no job's config has to name its GPU."""
    if _held_slots:
        return
    slot, gpus = _take_free_slot(slots), _list_visible_gpus()
    if len(gpus) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]


def _take_free_slot(slots: Path) -> int:
    """Lock the lowest free number. A lock ends with its process, so a dead worker's successor takes over its GPU."""
    for slot in count():
        lock = FileLock(slots / str(slot), thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        _held_slots.append(lock)
        break
    return slot


def _list_visible_gpus() -> list[str]:
    named = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    if named and all(name.startswith("MIG-") for name in named):
        return named  # to count these, PyTorch would start CUDA, which ignores later changes to the variable

    import torch

    present = torch.cuda.device_count()
    return named[:present] if named else [str(index) for index in range(present)]


def end_with(parent: int) -> None:
    """Exit when the parent does. A worker that outlived a killed sweep would keep its folder locked."""
    threading.Thread(target=_exit_after, args=[parent], daemon=True).start()


def _exit_after(parent: int) -> None:
    if sys.platform == "win32":  # there, an orphan keeps its parent's id
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.2)
    os._exit(1)
