"""Verified downloads that parallel jobs can start at once."""

import contextlib
import http.client
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

TIMEOUT_SECONDS = 20.0  # of silence, not for the whole file


class DownloadFailed(Exception):
    """The reason why a file could not be had. The caller knows what to advise."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write that takes the place of `path` only when complete. The caller holds a lock."""
    partial = path.with_name(path.name + ".part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def download(urls: Sequence[str], path: Path, is_genuine: Callable[[Path], bool]) -> None:
    """Fetch `path` from the first mirror that serves the genuine file, unless another job just has."""
    with FileLock(path.with_name(path.name + ".lock")):
        if path.exists():
            return
        reasons = []
        for url in urls:
            try:
                with replacing(path) as partial:
                    _fetch(url, partial, path.name)
                    if not is_genuine(partial):
                        raise DownloadFailed("the checksum is wrong")
                return
            except (OSError, http.client.HTTPException, DownloadFailed) as error:
                reasons.append(f"{url}: {getattr(error, 'reason', error)}")
        raise DownloadFailed("; ".join(reasons))


def _fetch(url: str, path: Path, name: str) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        progress = tqdm(desc=name, total=response.length, unit="B", unit_scale=True, leave=False, disable=None)
        with progress:
            while chunk := response.read(2**16):
                progress.update(file.write(chunk))
