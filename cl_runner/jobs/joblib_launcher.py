"""Runs jobs in parallel processes, which share the machine's cores and GPUs, and last as long as the command.

Hydra's plugin supplies the settings. Its own launcher waits for a whole list of jobs before it takes more, and sends
all of Hydra's state with each job. So this one uses joblib's process pool itself.
"""

import functools
import importlib
import os
import pickle
import queue
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import joblib
from hydra_plugins.hydra_joblib_launcher.config import JobLibLauncherConf
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from cl_runner.config.hydra_settings import HydraSettings
from cl_runner.jobs import worker_process
from cl_runner.jobs.job import AfterJob, Job, Outcome, ignore
from cl_runner.jobs.launchers import describe_launch_error, has_finished
from cl_runner.jobs.worker import JobOptions, record_failure, run_job
from cl_runner.storage.folder import RunFolder
from cl_runner.storage.state import RunState
from cl_runner.support.checks import Range, check
from cl_runner.support.console import plain_warnings
from cl_runner.support.errors import UserError
from cl_runner.support.startup import defer_torchmetrics, long_imports

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# With psutil, loky replaces a worker whose memory has grown by 300 MB since its first task.
_WATCHES_MEMORY = process_executor._USE_PSUTIL


class _Task(NamedTuple):
    job: Job
    number: int
    shared: bytes  # what a launch's jobs have in common, pickled once
    gpu_slots: Path | None


class JoblibLauncher:
    """A `WorkerPool` of local processes."""

    is_remote = False

    def __init__(self, hydra: HydraSettings) -> None:
        self._hydra = hydra
        self._workers, self._timeout = _read_settings(hydra)
        self._threads = max(1, joblib.cpu_count() // self._workers)
        self._pool: ProcessPoolExecutor | None = None
        self._has_assigned_gpus = False
        self._warming_up: list[Future[None]] = []
        self._unfinished: dict[Future[Outcome], _Task] = {}
        self._outcomes: dict[Path, Outcome] = {}  # those that no launch has returned yet

    def warm_up(self, jobs: int) -> None:
        """Let as many workers as these jobs need import PyTorch, while the command makes its plans."""
        if not self._hydra.config.hydra.job.env_set:  # PyTorch reads some variables while it is imported
            self._warming_up = [self._open_pool().submit(_import_training) for _ in range(min(jobs, self._workers))]

    def submit(self, jobs: Sequence[Job], options: JobOptions, out: Path) -> None:
        """Queue the jobs without waiting. A later `launch` of the same jobs returns their outcomes."""
        known = {*self._outcomes, *(task.job.folder for task in self._unfinished.values())}
        assigns_gpus = worker_process.needs_gpu_assignment(job.config["trainer"] for job in jobs)
        if self._has_assigned_gpus and not assigns_gpus:  # the present workers see only one GPU
            self._wait_for([task.job for task in self._unfinished.values()])
            self.close()
        self._has_assigned_gpus = assigns_gpus
        slots = Path(worker_process.make_slots_folder().name) if assigns_gpus else None
        shared = pickle.dumps((self._hydra, replace(options, threads=self._threads), out))
        self._send([_Task(job, number, shared, slots) for number, job in enumerate(jobs) if job.folder not in known])

    def launch(
        self, jobs: Sequence[Job], options: JobOptions, out: Path, after_job: AfterJob = ignore
    ) -> list[Outcome]:
        """`after_job` gets the folder of each job that ends in the meantime, and may submit more."""
        self.submit(jobs, options, out)
        self._wait_for(jobs, after_job)
        return [self._outcomes.pop(job.folder) for job in jobs]

    def close(self) -> None:
        """End the workers, at once if they are busy."""
        if self._pool is not None:
            is_busy = bool(self._unfinished) or not all(future.done() for future in self._warming_up)
            with suppress(queue.Empty):  # loky forgets the queued tasks, and would then crash on their ids
                while True:
                    self._pool._work_ids.get_nowait()
            self._pool.shutdown(kill_workers=is_busy)
        self._pool, self._unfinished, self._warming_up = None, {}, []

    def _open_pool(self) -> ProcessPoolExecutor:
        if self._pool is None:
            threads = {name: os.environ.get(name, str(self._threads)) for name in _THREAD_VARIABLES}
            self._pool = ProcessPoolExecutor(
                self._workers, initializer=worker_process.end_with, initargs=[os.getpid()], env=threads
            )
        return self._pool

    def _send(self, tasks: Sequence[_Task]) -> None:
        for task in tasks:
            try:
                future = self._open_pool().submit(_run_task, task)
            except TerminatedWorkerError as error:  # `_collect` starts new workers
                (future := Future()).set_exception(error)
            self._unfinished[future] = task

    def _wait_for(self, jobs: Sequence[Job], after_job: AfterJob = ignore) -> None:
        awaited = {job.folder for job in jobs}
        while not awaited <= self._outcomes.keys():
            outcomes = self._collect()
            self._outcomes |= {outcome.folder: outcome for outcome in outcomes}
            for outcome in outcomes:
                after_job(outcome.folder)

    def _collect(self) -> list[Outcome]:
        """Wait until at least one job has ended."""
        ended, _ = wait(self._unfinished, self._timeout, FIRST_COMPLETED)
        if not ended:
            error = UserError(f"no job ended within hydra.launcher.timeout={self._timeout:g} seconds")
            return [describe_launch_error(task.job, error) for task in self._take_unfinished()]
        if any(isinstance(future.exception(), TerminatedWorkerError) for future in ended):
            return self._recover_from_crash()
        outcomes = []
        for future in ended:
            try:
                outcomes.append(future.result())
            except Exception as error:
                outcomes.append(describe_launch_error(self._unfinished[future].job, error))
            del self._unfinished[future]
        return outcomes

    def _take_unfinished(self) -> list[_Task]:
        tasks = list(self._unfinished.values())
        self.close()
        return tasks

    def _recover_from_crash(self) -> list[Outcome]:
        """A dead worker ends all the others. To find its job, each job that was running runs again alone."""
        tasks = self._take_unfinished()
        if len(tasks) == 1:
            error = UserError("The job's process was killed, or crashed. It may have run out of memory.")
            record_failure(tasks[0].job, error, timeout=1.0)
            return [Outcome.of_error(tasks[0].job.folder, error)]
        print("A worker was killed. Starting the unfinished jobs again.", file=sys.stderr)
        outcomes = [Outcome(task.job.folder, RunState.FINISHED) for task in tasks if has_finished(task.job)]
        unfinished = [task for task in tasks if not has_finished(task.job)]
        running = [task for task in unfinished if RunFolder(task.job.folder).read_recorded_status() == "running"]
        suspects = running or unfinished[:1]
        for task in suspects:
            self._send([task])
            outcomes += self._collect()
        self._send([task for task in unfinished if task not in suspects])
        return outcomes


def _read_settings(hydra: HydraSettings) -> tuple[int, float | None]:
    """Return the number of workers and the timeout. In joblib, n_jobs=-1 is one for each core, and -2 is one fewer."""
    settings, defaults = hydra.resolve_launcher_options(Path()), asdict(JobLibLauncherConf())
    n_jobs, timeout = settings.pop("n_jobs"), settings.pop("timeout")
    if n_jobs == 0:
        raise UserError("hydra.launcher.n_jobs=0 would run nothing. Give at least 1, or -1 for one on each core.")
    check("hydra.launcher.timeout", timeout, Annotated[float, Range(above=0)] | None)
    for key in (key for key, value in settings.items() if value != defaults.get(key)):
        warnings.warn(f"hydra.launcher.{key} plays no part, since each worker takes one job at a time.", stacklevel=2)
    return n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs), timeout


def _import_training() -> None:
    process_executor._USE_PSUTIL = False  # or the first job's dataset would count as a leak
    with long_imports():
        defer_torchmetrics()
        importlib.import_module("cl_runner.runs.execute")


def _run_task(task: _Task) -> Outcome:
    process_executor._USE_PSUTIL = _WATCHES_MEMORY
    if task.gpu_slots is not None:
        worker_process.assign_gpu(task.gpu_slots)
    return run_job(task.job, _begin_launch(task.shared), task.number)


@functools.lru_cache(maxsize=1)
def _begin_launch(shared: bytes) -> JobOptions:
    hydra, options, out = pickle.loads(shared)
    plain_warnings()
    hydra.configure_logging(out)
    return options
