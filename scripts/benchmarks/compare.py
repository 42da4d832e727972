"""Times cl_runner beside Avalanche and a bare PyTorch loop on MNIST, and times sweeps. Trust the ratios of one run."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cl_runner.cli.console import run_command
from cl_runner.data.sources.builtin import mnist
from cl_runner.results.formats import aligned

HERE = Path(__file__).resolve().parent
AVALANCHE = HERE.parents[1] / ".venv-avalanche"
WORKLOADS = {
    "finetune_split": ["dataset=mnist", "regime.lr=0.03"],
    "gem_perm": ["experiment=gem_permuted"],
    "derpp_perm": ["experiment=derpp_permuted"],
}
SWEEP_JOBS = 16


@dataclass(frozen=True)
class Timing:
    whole: float
    training: float
    accuracy: float
    peak_mb: float


def timed(*command: object) -> tuple[float, float, str]:
    """A whole process's seconds, its peak memory in MB, and its last line of output."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # NumPy's threads would slow Avalanche down
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10), output.readlines()[-1]


def runner(scratch: Path, *overrides: str) -> tuple[float, float, Path]:
    out = Path(tempfile.mkdtemp(dir=scratch))
    seconds, peak, _ = timed(sys.executable, "-m", "cl_runner", *overrides, "trainer.accelerator=cpu", f"out={out}")
    return seconds, peak, out


def ours(scratch: Path, workload: str) -> Timing:
    seconds, peak, out = runner(scratch, *WORKLOADS[workload])
    metrics = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))[-1]
    return Timing(seconds, json.loads((out / "run.json").read_text())["training_seconds"], float(metrics["acc"]), peak)


def peer(*command: object) -> Timing:
    seconds, peak, line = timed(*command)
    return Timing(seconds, **json.loads(line), peak_mb=peak)


def avalanche_python() -> Path:
    if not (AVALANCHE / "ready").exists():
        print(f"Installing Avalanche into {AVALANCHE}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", AVALANCHE], check=True)
        subprocess.run([AVALANCHE / "bin/pip", "install", "--quiet", "avalanche-lib==0.6.0", "quadprog"], check=True)
        (AVALANCHE / "ready").touch()
    return AVALANCHE / "bin/python"


def compare(scratch: Path, data: Path, workload: str) -> None:
    tools = {
        "cl_runner": lambda: ours(scratch, workload),
        "Avalanche": lambda: peer(avalanche_python(), HERE / "avalanche_workloads.py", data, workload),
    }
    if workload == "finetune_split":
        tools["bare loop"] = lambda: peer(sys.executable, HERE / "bare_loop.py", data)
    # The short workload is noisy: the tools take turns three times, and each shows its median.
    rounds = [[tool() for tool in tools.values()] for _ in range(3 if workload == "finetune_split" else 1)]
    medians = [Timing(*np.median([list(vars(t).values()) for t in own], axis=0)) for own in zip(*rounds, strict=True)]
    rows = [
        [
            *(name, f"{t.whole:.1f}", f"{t.whole / medians[0].whole:.2f}"),
            *(f"{t.training:.1f}", f"{t.training / medians[0].training:.2f}", f"{t.accuracy:.3f}", f"{t.peak_mb:.0f}"),
        ]
        for name, t in zip(tools, medians, strict=True)
    ]
    print(
        aligned([workload, "whole s", "× ours", "training s", "× ours", "accuracy", "peak MB"], rows), "\n", flush=True
    )


def sweeps(scratch: Path) -> None:
    def sweep(jobs: int, *overrides: str) -> tuple[float, float]:
        seconds, _, out = runner(scratch, "-m", *WORKLOADS["finetune_split"], f"seed=range({jobs})", *overrides)
        runs = [json.loads(file.read_text()) for file in out.glob("*/run.json")]
        return seconds, sum(run["training_seconds"] + run["evaluation_seconds"] for run in runs)

    (one, one_work), (serial, work) = sweep(1), sweep(SWEEP_JOBS)
    parallel, parallel_work = sweep(SWEEP_JOBS, "hydra/launcher=joblib")
    figures = {
        f"{SWEEP_JOBS} jobs one after another": f"{serial:.1f} s",
        "under joblib": f"{parallel:.1f} s",
        "speed-up": f"{serial / parallel:.2f}",
        "one job's training and evaluation, alone": f"{work / SWEEP_JOBS:.1f} s",
        "the same beside other workers": f"{parallel_work / SWEEP_JOBS:.1f} s",
        "start-up and report, once": f"{one - one_work:.1f} s",
        "overhead of each further job": f"{(serial - work - one + one_work) / (SWEEP_JOBS - 1):.2f} s",
    }
    print(aligned(["sweep", ""], list(figures.items())), "\n", flush=True)


def main() -> int:
    names = [*WORKLOADS, "sweep"]
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    chosen = parser.parse_args().workloads or names
    if not set(chosen) <= set(names):
        parser.error(f"the workloads are {', '.join(names)}")
    dataset = mnist()
    with tempfile.TemporaryDirectory() as folder:
        scratch, parts = Path(folder), {"train": dataset.train, "test": dataset.test}
        arrays = {f"{axis}_{name}": getattr(part, axis).numpy() for name, part in parts.items() for axis in "xy"}
        np.savez(scratch / "mnist.npz", **arrays)
        for workload in chosen:
            if workload == "sweep":
                sweeps(scratch)
            else:
                compare(scratch, scratch / "mnist.npz", workload)
    return 0


run_command(main)
