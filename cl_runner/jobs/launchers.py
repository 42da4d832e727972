"""Where jobs run: what all launchers have in common, this process, and any launcher plugin of Hydra."""

import copy
import functools
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf, flag_override

from cl_runner.config.hydra_adapter import make_launcher_context
from cl_runner.config.hydra_settings import HydraSettings
from cl_runner.jobs.job import AfterJob, Job, Outcome
from cl_runner.jobs.worker import JobOptions, run_job
from cl_runner.storage.folder import RunFolder
from cl_runner.storage.loading import has_all_tables
from cl_runner.storage.state import RunState
from cl_runner.support.console import plain_warnings
from cl_runner.support.errors import message_of


class Launcher(Protocol):
    is_remote: bool  # whether jobs may wait in a cluster's queue, and go on after the command has ended

    def launch(self, jobs: Sequence[Job], options: JobOptions, out: Path) -> list[Outcome]:
        """Call `run_job` for each job, wait for all, and return their outcomes. `out` holds the jobs' folders."""


@runtime_checkable
class WorkerPool(Protocol):
    """A launcher that can start its workers before there are jobs, and take jobs while others run."""

    def warm_up(self, jobs: int) -> None: ...

    def submit(self, jobs: Sequence[Job], options: JobOptions, out: Path) -> None: ...

    def launch(
        self, jobs: Sequence[Job], options: JobOptions, out: Path, after_job: AfterJob = ...
    ) -> list[Outcome]: ...

    def close(self) -> None: ...


class InlineLauncher:
    """Runs the jobs one after the other in this process."""

    is_remote = False

    def __init__(self, hydra: HydraSettings | None = None) -> None:
        self._hydra = hydra

    def launch(self, jobs: Sequence[Job], options: JobOptions, out: Path) -> list[Outcome]:
        if self._hydra:
            self._hydra.configure_logging(out)
        return [run_job(job, options, number) for number, job in enumerate(jobs)]


class PluginLauncher:
    """Hands the jobs to a launcher plugin of Hydra."""

    is_remote = True

    def __init__(self, hydra: HydraSettings) -> None:
        self._hydra = hydra

    def launch(self, jobs: Sequence[Job], options: JobOptions, out: Path) -> list[Outcome]:
        try:
            return _call_plugin(self._make_plugin_config(out), jobs, options)
        except Exception as error:
            return [describe_launch_error(job, error) for job in jobs]

    def _make_plugin_config(self, out: Path) -> DictConfig:
        """Return Hydra's own settings, changed so that the plugin makes no folders and no files."""
        config = OmegaConf.masked_copy(self._hydra.for_sweep(out), ["hydra"])
        with flag_override(config, "struct", False):
            config.job = ""
        hydra = config.hydra
        hydra.sweep.subdir, hydra.output_subdir, hydra.job.chdir = ".", None, False
        hydra.job.env_set = {}  # run_job sets these
        hydra.overrides.task, hydra.help.template, hydra.hydra_help.template = [], "", ""
        return config


class _JobLoader:
    """Stands in for Hydra's config loader. A job brings its config, so editing a file cannot change it."""

    def load_sweep_config(self, master: DictConfig, overrides: Sequence[str]) -> DictConfig:
        config = copy.deepcopy(master)
        config.job = overrides[0].removeprefix("job=")
        return config


def _call_plugin(config: DictConfig, jobs: Sequence[Job], options: JobOptions) -> list[Outcome]:
    """A plugin takes only overrides, so each job travels as one. In hexadecimal, it cannot hold an interpolation."""
    task = functools.partial(_run_sent_job, options)
    plugin = Plugins.instance().instantiate_launcher(make_launcher_context(_JobLoader()), task, config)
    overrides = [[f"job={pickle.dumps((job, number)).hex()}"] for number, job in enumerate(jobs)]
    return [result.return_value for result in plugin.launch(overrides, initial_job_idx=0)]


def _run_sent_job(options: JobOptions, config: DictConfig) -> Outcome:
    plain_warnings()
    job, number = pickle.loads(bytes.fromhex(config.job))
    return run_job(job, options, number)


def describe_launch_error(job: Job, error: Exception) -> Outcome:
    """Return the outcome of a job whose launcher has failed. The job may have finished before that."""
    if has_finished(job):
        return Outcome(job.folder, RunState.FINISHED)
    return Outcome(job.folder, RunState.FAILED, f"The launcher failed ({message_of(error).strip().splitlines()[0]}).")


def has_finished(job: Job) -> bool:
    folder = RunFolder(job.folder)
    return folder.read_recorded_status() == "finished" and has_all_tables(job.folder, folder.info())
