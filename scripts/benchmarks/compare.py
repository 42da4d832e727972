"""Times cl_runner against Avalanche, the Trainer of transformers and a lower bound, and times long streams and sweeps.

Timings are noisy, so compare only figures from the same invocation.
"""

import argparse
import compileall
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from pathlib import Path

import language_models
import numpy as np
import torch
from measuring import (
    Timing,
    count_run_flops,
    format_timing,
    measure_peak_flops,
    read_record,
    read_rows,
    reporting_stolen_time,
    show,
    time_command,
    time_peer,
    time_process,
    time_runner,
)
from workloads import CIFAR_CLASSES, SPLIT, WORKLOADS

import cl_runner
from cl_runner.support.console import run_command

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
AVALANCHE = ROOT / ".venv-avalanche"
LONG = "dataset=mnist stream=permuted stream.samples=300 stream.test_samples=100 regularizer=er evaluation.matrix=last"
COMPARISONS = {
    "tuning": "dataset=mnist regularizer=er tune.trials=16 seed=0",
    "comparison": "regularizer=none,ewc,lwf,[lfl,fecam],er,derpp,joint budget.examples=100 regime.epochs=5 "
    "regime.batch_size=32",
}
JOBLIB = "hydra/launcher=joblib"
SWEEP_JOBS, CIFAR_RUNS = 16, 8
DIGITS, MNIST, CIFAR = (1, 8, 8), (1, 28, 28), (3, 32, 32)  # the shapes of an example


def avalanche_python() -> Path:
    if not (AVALANCHE / "ready").exists():
        print(f"Installing Avalanche into {AVALANCHE}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", AVALANCHE], check=True)
        subprocess.run([AVALANCHE / "bin/pip", "install", "--quiet", "avalanche-lib==0.6.0", "quadprog"], check=True)
        (AVALANCHE / "ready").touch()
    return AVALANCHE / "bin/python"


class Benchmark:
    def __init__(self, scratch: Path, cifar: Path | None, against: str | None) -> None:
        self.scratch, self.cifar = scratch, cifar
        self.earlier: dict[str, dict[str, str]] = {}  # the environment variables that run another commit, by its label
        if against:
            archive = subprocess.run(["git", "archive", against], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
            subprocess.run(["tar", "x"], cwd=(source := self.new_folder()), input=archive, check=True)
            compileall.compile_dir(source / "cl_runner", quiet=1)
            self.earlier[f"cl_runner at {against}"] = {"PYTHONPATH": str(source)}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def data(self, is_cifar: bool) -> Path:
        """Write the dataset to an .npz file once, so that every tool reads the same arrays."""
        path = self.scratch / ("cifar.npz" if is_cifar else "mnist.npz")
        if not path.exists():
            cifar = functools.partial(cl_runner.npz, self.cifar) if self.cifar else cl_runner.cifar100
            dataset, arrays = cifar() if is_cifar else cl_runner.mnist(), {}
            for name, part in {"train": dataset.train, "test": dataset.test}.items():
                kept = part.y < CIFAR_CLASSES
                arrays |= {f"x_{name}": part.x[kept].numpy(), f"y_{name}": part.y[kept].numpy()}
            np.savez(path, **arrays)
        return path

    @functools.cached_property
    def start_up(self) -> float:
        """The seconds that a command takes when it has almost nothing to train."""
        tiny = ["stream.experiences=1", "stream.samples=10"]
        return statistics.median(time_runner(self.new_folder(), *tiny).whole for _ in range(3))

    def floor(self, runs: list[Path], shape: tuple[int, ...]) -> str:
        """Describe the lower bound for these runs: the start-up time plus their operations at peak speed."""
        example = torch.zeros(shape)
        operations, speed = sum(count_run_flops(run, example) for run in runs), measure_peak_flops()
        return (
            f"Floor: {self.start_up + operations / speed:.1f} s, from {self.start_up:.1f} s of start-up and "
            f"{operations / 1e9:,.0f} GFLOP at {speed / 1e9:.0f} GFLOP/s."
        )

    def workload(self, name: str) -> None:
        is_cifar, is_short = name == "lwf_cifar", name == "finetune_split"
        data = self.data(is_cifar)
        overrides = [*WORKLOADS[name], f"dataset.path={data}"] if is_cifar else WORKLOADS[name]
        folders: list[Path] = []

        def runner(*more: str, **variables: str) -> Timing:
            folders.append(self.new_folder())
            return time_runner(folders[-1], *overrides, *more, **variables)

        tools: dict[str, Callable[[], Timing]] = {
            "cl_runner": runner,
            "Avalanche": lambda: time_peer(avalanche_python(), HERE / "avalanche_workloads.py", data, name),
        }
        tools |= {label: functools.partial(runner, **variables) for label, variables in self.earlier.items()}
        if is_short:
            tools["bare loop"] = lambda: time_peer(sys.executable, HERE / "bare_loop.py", data)
            tools["cl_runner, A-GEM"] = lambda: runner("regularizer=agem")
            tools["importing Lightning"] = lambda: Timing(
                time_process(sys.executable, "-c", "import pytorch_lightning")[0], 0, 0, 0
            )
        # The short workload is noisy: the tools take turns three times, and each shows its median.
        rounds = [[astuple(tool()) for tool in tools.values()] for _ in range(3 if is_short else 1)]
        medians = [Timing(*row) for row in np.median(rounds, axis=0)]
        rows = [[tool, *format_timing(timing, medians[0])] for tool, timing in zip(tools, medians, strict=True)]
        show([name, "whole s", "× ours", "training s", "× ours", "accuracy", "peak MB"], rows)
        print(self.floor(folders[:1], CIFAR if is_cifar else MNIST), flush=True)

    def long(self) -> None:
        few, many = (
            time_runner(self.new_folder(), *LONG.split(), f"stream.experiences={count}") for count in (20, 200)
        )
        rows = [["20", *format_timing(few, few)], ["200", *format_timing(many, few)]]
        show(["experiences", "whole s", "× 20", "training s", "× 20", "accuracy", "peak MB"], rows)

    def lwf_cifar_sweep(self) -> None:
        """Time the mean run of a sweep. Avalanche runs it in one process, and in one for each core."""
        data, cores = self.data(is_cifar=True), min(os.cpu_count() or 1, CIFAR_RUNS)

        def avalanche(processes: int) -> Timing:
            command = [avalanche_python(), HERE / "avalanche_workloads.py", data, "lwf_cifar"]
            threads = {"OMP_NUM_THREADS": str((os.cpu_count() or 1) // processes)}
            shares = [len(share) for share in np.array_split(range(CIFAR_RUNS), processes)]
            with ThreadPoolExecutor(processes) as pool:
                timings = list(pool.map(lambda runs: time_peer(*command, runs, **threads), shares))
            mean = Timing(*np.average([astuple(each) for each in timings], axis=0, weights=shares))
            return replace(mean, whole=max(each.whole for each in timings) / CIFAR_RUNS)

        sweep = ["-m", *WORKLOADS["lwf_cifar"], f"dataset.path={data}", f"seed=range({CIFAR_RUNS})", JOBLIB]
        timings = {"cl_runner": time_runner(self.new_folder(), *sweep)}
        timings |= {f"Avalanche, {count} at a time": avalanche(count) for count in sorted({1, cores})}
        rows = [[tool, *format_timing(timing, timings["cl_runner"])] for tool, timing in timings.items()]
        show(["lwf_cifar_sweep", "s per run", "× ours", "training s", "× ours", "accuracy", "peak MB"], rows)

    def comparison(self, name: str) -> None:
        variants: dict[str, tuple[list[str], dict[str, str]]] = {
            f"tune.stop_early={stops}": ([f"tune.stop_early={stops}"], {}) for stops in ("true", "false")
        }
        variants |= {label: ([], variables) for label, variables in self.earlier.items()}
        rows, floors = [], []
        for label, (more, variables) in variants.items():
            out = self.new_folder()
            seconds, _ = time_command("cl-compare", out, *COMPARISONS[name].split(), JOBLIB, *more, **variables)
            runs = [file.parent for file in out.glob("*/*/run.json")]
            scores = [f"{float(row['mean']):.3f}" for row in read_rows(out, "comparison") if row["metric"] == "acc"]
            rows.append([label, f"{seconds:.1f}", str(len(runs)), " ".join(scores)])
            if not variables:
                finished = [run for run in runs if read_record(run)["status"] == "finished"]
                floors.append(f"{label}. {self.floor(finished, DIGITS if name == 'comparison' else MNIST)}")
        show([name, "whole s", "runs", "accuracy of each row"], rows)
        print(*floors, sep="\n", flush=True)

    def sweep(self) -> None:
        def sweep(jobs: int, *overrides: str) -> tuple[float, float]:
            seconds, _ = time_command(
                "cl-runner", out := self.new_folder(), "-m", *SPLIT, f"seed=range({jobs})", *overrides
            )
            runs = [read_record(file.parent) for file in out.glob("*/run.json")]
            return seconds, sum(run["training_seconds"] + run["evaluation_seconds"] for run in runs)

        (one, one_work), (serial, work) = sweep(1), sweep(SWEEP_JOBS)
        parallel, parallel_work = sweep(SWEEP_JOBS, JOBLIB)
        figures = {
            f"{SWEEP_JOBS} jobs one after another": f"{serial:.1f} s",
            "under joblib": f"{parallel:.1f} s",
            "speed-up": f"{serial / parallel:.2f}",
            "one job's training and evaluation, alone": f"{work / SWEEP_JOBS:.1f} s",
            "the same beside other workers": f"{parallel_work / SWEEP_JOBS:.1f} s",
            "start-up and report, once": f"{one - one_work:.1f} s",
            "overhead of each further job": f"{(serial - work - one + one_work) / (SWEEP_JOBS - 1):.2f} s",
        }
        show(["sweep", ""], [list(pair) for pair in figures.items()])


def main() -> int:
    names = [*WORKLOADS, "lwf_cifar_sweep", "long", *COMPARISONS, "sweep", *language_models.NAMES]
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--cifar", type=Path, metavar="NPZ", help="CIFAR-100 as arrays, instead of the download")
    parser.add_argument("--corpora", type=Path, metavar="FOLDER", help="the texts of the language models' workloads")
    parser.add_argument("--against", metavar="COMMIT", help="also time cl_runner as it was at this commit")
    arguments = parser.parse_args()
    if not set(arguments.workloads) <= set(names):
        parser.error(f"the workloads are {', '.join(names)}")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), arguments.cifar, arguments.against)
        for name in arguments.workloads or names:
            if name in language_models.NAMES and arguments.corpora is None:
                print(f"{name} is left out, since it needs --corpora.", flush=True)
                continue
            with reporting_stolen_time():
                if name in language_models.NAMES:
                    language_models.measure(name, arguments.corpora, benchmark.new_folder())
                elif name in COMPARISONS:
                    benchmark.comparison(name)
                else:
                    benchmark.workload(name) if name in WORKLOADS else getattr(benchmark, name)()
    return 0


run_command(main)
