"""Times whole processes, and estimates the least time in which this machine could do their work."""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch

import cl_runner
from cl_runner.numerics.flops import counting_flops
from cl_runner.numerics.products import linear
from cl_runner.results.table import Table

PROCESSOR_TIMES = Path("/proc/stat")
# A process inherits its parent's peak memory, so the timed command is started by this small program.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Timing:
    whole: float
    training: float
    score: float
    peak_mb: float


def time_process(*command: object, **variables: str) -> tuple[float, float, str]:
    """Run a command with more environment variables. Return its seconds, peak memory in MB and last line of output."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables  # NumPy's threads would slow Avalanche down
    arguments = [sys.executable, "-S", "-c", STOPWATCH, *map(str, command)]
    process = subprocess.run(arguments, capture_output=True, text=True, env=environment, check=False)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    *_, line, measured = ["", *process.stdout.splitlines()]
    seconds, peak = map(float, measured.split())
    return seconds, peak / 2 ** (20 if sys.platform == "darwin" else 10), line


@contextmanager
def reporting_stolen_time() -> Iterator[None]:
    """After the block, print the fraction of processor time that the virtual machine's host gave to others.

    Threads wait during that time, which distorts the ratios.
    """

    def ticks() -> tuple[int, int]:
        user, nice, system, *_, stolen = map(int, PROCESSOR_TIMES.read_text().split()[1:9])
        return stolen, user + nice + system + stolen

    before = ticks() if PROCESSOR_TIMES.exists() else None
    yield
    if before:
        stolen, wanted = (now - then for now, then in zip(ticks(), before, strict=True))
        print(f"The host withheld {stolen / wanted:.0%} of the processor time.\n", flush=True)


def time_peer(*command: object, **variables: str) -> Timing:
    seconds, peak, line = time_process(*command, **variables)
    return Timing(seconds, **json.loads(line), peak_mb=peak)


def time_command(name: str, out: Path, *overrides: str, **variables: str) -> tuple[float, float]:
    program = Path(sys.executable).with_name(name)
    return time_process(program, *overrides, "trainer.accelerator=cpu", f"out={out}", **variables)[:2]


def time_runner(out: Path, *overrides: str, **variables: str) -> Timing:
    """Time a run, or the mean run of a sweep."""
    seconds, peak = time_command("cl-runner", out, *overrides, **variables)
    runs = [file.parent for file in out.rglob("run.json")]
    metrics = [read_rows(run, "metrics")[-1] for run in runs]
    training = fmean(read_record(run)["training_seconds"] for run in runs)
    return Timing(seconds / len(runs), training, fmean(float(each.get("acc") or each["nll"]) for each in metrics), peak)


def show(header: list[str], rows: list[list[str]]) -> None:
    print(Table(header, rows).text(), flush=True)


def format_timing(timing: Timing, base: Timing) -> list[str]:
    """Return the cells of a table's row, with each time followed by its ratio to the time of `base`."""
    whole = [f"{timing.whole:.1f}", f"{timing.whole / base.whole:.2f}"]
    training = [f"{timing.training:.1f}", f"{timing.training / base.training:.2f}"]
    return [*whole, *([*training, f"{timing.score:.3f}", f"{timing.peak_mb:.0f}"] if timing.training else [""] * 4)]


def read_record(run: Path) -> dict:
    return json.loads((run / "run.json").read_text())


def read_rows(run: Path, table: str) -> list[dict[str, str]]:
    return list(csv.DictReader((run / f"{table}.csv").read_text().splitlines()))


def measure_peak_flops() -> float:
    """Return the operations per second of the fastest of 40 large matrix products, on all threads."""
    x, best = torch.rand(1024, 1024), float("inf")
    for _ in range(40):
        start = time.perf_counter()
        linear(x, x)
        best = min(best, time.perf_counter() - start)
    return 2 * 1024**3 / best


def count_run_flops(run: Path, example: torch.Tensor) -> float:
    """Return the floating-point operations of a run's training and evaluation, counted as dense products."""
    model = cl_runner.load_model(run)
    model.predict(example[None])
    with counting_flops() as forward:
        model.predict(example[None])
    part, matrix = (
        ("test", read_rows(run, "R")) if (run / "R.csv").exists() else ("validation", read_rows(run, "R_val"))
    )
    sizes = [experience[part] for experience in json.loads((run / "stream.json").read_text())]
    scored = sum(size for row in matrix for i, size in enumerate(sizes, 1) if row[f"exp_{i}"])
    return float(read_rows(run, "metrics")[-1]["train_flops"]) + forward.total * scored
