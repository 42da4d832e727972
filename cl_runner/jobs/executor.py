"""Runs plans. Every command trains through an `Executor`, which `open_sweep` or `open_single_run` gives it."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cl_runner.config.hydra_settings import HydraCallbacks, HydraSettings
from cl_runner.config.keys import Config
from cl_runner.jobs import reporting
from cl_runner.jobs.job import AfterJob, Job, Outcome, check_settings, ignore
from cl_runner.jobs.launchers import InlineLauncher, Launcher, PluginLauncher, WorkerPool
from cl_runner.jobs.matching import is_finished, is_measured
from cl_runner.jobs.plan import Plan, PlannedJob
from cl_runner.jobs.worker import JobOptions
from cl_runner.storage.folder import RunFolder, locked, new_folder
from cl_runner.storage.state import RunState
from cl_runner.support.errors import FolderBusy, Interrupted, UserError


class Executor:
    """Runs the plans of one command, and keeps their failures.

    Attributes:
        out: The command's folder. A plan may be for a folder within it.
        dry_run: Whether plans are printed and not run.
        failures: The jobs that have failed so far, by folder. They are not tried again within the command.
    """

    def __init__(self, out: Path, launcher: Launcher, options: JobOptions, dry_run: bool) -> None:
        self.out, self.dry_run = out, dry_run
        self.failures: dict[Path, Outcome] = {}
        self._launcher, self._options = launcher, options
        self._workers = launcher if isinstance(launcher, WorkerPool) else None
        self._all_folders: set[Path] = set()
        self._pace = reporting.Pace()
        self._started_early: dict[Path, PlannedJob] = {}  # until their plan is run

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else 0

    def run(
        self, plan: Plan, hide_warnings: bool = False, jobs_later: int = 0, after_job: AfterJob = ignore
    ) -> dict[Path, Outcome]:
        """Run the jobs that have not finished, and return every job's outcome by its folder. A dry run has none.

        `jobs_later` is how many jobs the command expects in later plans. The time left includes them.
        `after_job` is the place to call `start_early`. Only a launcher that can start jobs early calls it.
        """
        self._pace.jobs_later = jobs_later
        reporting.print_earlier_defaults(plan)
        if self.dry_run:
            reporting.print_dry_run(reporting.describe_states(plan))
            return {}
        _update_records(plan)
        if self._options.in_foreground:
            outcomes = self._run_in_foreground(plan)
        else:
            outcomes = self._run_sweep(plan, hide_warnings, after_job)
        self._all_folders.update(outcomes)
        self.failures |= {folder: outcome for folder, outcome in outcomes.items() if not outcome.is_finished}
        return outcomes

    def warm_up(self, jobs: int) -> None:
        """Let the launcher start its workers, since at least so many jobs will come."""
        if self._workers is not None and not self.dry_run:
            self._workers.warm_up(jobs)

    def start_early(self, plan: Plan, hide_warnings: bool = False) -> None:
        """Queue a later plan's jobs behind the present ones, so that no worker idles. That plan must still be `run`."""
        if self._workers is None:
            return
        _update_records(plan)
        new = [each for each in plan.jobs if each.job.folder not in self._started_early]
        if pending := [each for each in new if not self._find_outcome(each)]:
            self._started_early |= {each.job.folder: each for each in pending}
            options = replace(self._options, hide_warnings=hide_warnings)
            self._workers.submit([each.job for each in pending], options, plan.out)

    def close(self) -> None:
        """End the launcher's workers. Jobs that were started early and not waited for can resume later."""
        if self._workers is not None:
            self._workers.close()
        _mark_interrupted(each.job for each in self._started_early.values())

    def ignore_failures(self, jobs: Iterable[Job]) -> None:
        """Leave these jobs out of the list of failures and the exit status, as for tuning trials that diverged."""
        for job in jobs:
            self.failures.pop(job.folder, None)

    def print_failures(self) -> None:
        reporting.print_failures(list(self.failures.values()), len(self._all_folders))

    def _run_in_foreground(self, plan: Plan) -> dict[Path, Outcome]:
        ((job, status),) = plan.jobs
        if status.state is RunState.FINISHED and is_measured(job):
            print(f"{job.folder} already holds this run, finished.")
            return {job.folder: Outcome(job.folder, RunState.FINISHED)}
        (outcome,) = self._launcher.launch([job], self._options, plan.out)
        return {job.folder: outcome}

    def _run_sweep(self, plan: Plan, hide_warnings: bool, after_job: AfterJob) -> dict[Path, Outcome]:
        outcomes, pending = {}, []
        for each in plan.jobs:
            if early := self._started_early.pop(each.job.folder, None):
                pending.append(early)
            elif outcome := self._find_outcome(each):
                outcomes[each.job.folder] = outcome
            else:
                pending.append(each)
        reporting.print_start(plan, pending, skipped=sum(outcome.is_finished for outcome in outcomes.values()))
        if not pending:
            return outcomes
        jobs = [each.job for each in pending]
        trained = [each.job for each in pending if not reporting.is_only_scored(each)]
        try:
            with reporting.showing_progress(trained, self._pace):
                options = replace(self._options, hide_warnings=hide_warnings)
                if self._workers is None:
                    launched = self._launcher.launch(jobs, options, plan.out)
                else:
                    launched = self._workers.launch(jobs, options, plan.out, after_job)
        except Interrupted as interruption:
            if self._launcher.is_remote:
                interruption.add_note("Jobs that were submitted go on. On SLURM, scancel ends them.")
            else:
                self.close()
                _mark_interrupted(jobs)
            raise
        return outcomes | {outcome.folder: outcome for outcome in launched}

    def _find_outcome(self, planned: PlannedJob) -> Outcome | None:
        """Return the outcome of a job that has finished or that cannot start, and None for one to launch."""
        job, status = planned
        if job.folder in self.failures:
            return self.failures[job.folder]
        try:
            if status.record.get("status") not in ("failed", "finished"):
                RunFolder(job.folder).require_free_or_same(job.identity)
            elif _keep_or_reopen(job) and is_measured(job):
                return Outcome(job.folder, RunState.FINISHED)
            if self._launcher.is_remote:  # a mistake should show before the job has waited in a queue
                check_settings(job)
        except UserError as error:
            return Outcome.of_error(job.folder, error)
        return None


@contextmanager
def open_sweep(hydra: HydraSettings, out: str | None, dry_run: bool) -> Iterator[Executor]:
    """Lock a sweep's folder and give its executor. The failed jobs are listed at the end."""
    callbacks = HydraCallbacks(hydra)
    with _using_folder(out, dry_run) as folder:
        executor = Executor(folder, _make_launcher(hydra), JobOptions(callbacks), dry_run)
        if dry_run:
            yield executor
            return
        if (folder / "run.json").exists():
            raise UserError(f"{folder} holds a single run. Give the sweep another out=.")
        with locked(folder), callbacks.around_sweep(folder):
            try:
                yield executor
            finally:
                executor.close()
                executor.print_failures()


@contextmanager
def open_single_run(hydra: HydraSettings, config: Config, dry_run: bool) -> Iterator[Executor]:
    """Give the executor of a single run. The run shows its own progress, and its errors are raised."""
    callbacks = HydraCallbacks(hydra)
    with _using_folder(config["out"], dry_run) as folder:
        executor = Executor(folder, InlineLauncher(), JobOptions(callbacks, in_foreground=True), dry_run)
        if dry_run:
            yield executor
            return
        with callbacks.around_single_run(config):
            yield executor


def _make_launcher(hydra: HydraSettings) -> Launcher:
    """Return the launcher that `hydra/launcher` chooses."""
    if hydra.launcher.endswith(".BasicLauncher"):
        return InlineLauncher(hydra)
    if hydra.launcher.startswith("hydra_plugins.hydra_submitit_launcher."):
        from cl_runner.jobs.submitit_launcher import SubmititLauncher  # submitit is an optional dependency

        return SubmititLauncher(hydra)
    if "joblib" in hydra.launcher:
        from cl_runner.jobs.joblib_launcher import JoblibLauncher  # other commands need not wait for joblib's import

        return JoblibLauncher(hydra)
    return PluginLauncher(hydra)


@contextmanager
def _using_folder(out: str | None, dry_run: bool) -> Iterator[Path]:
    """Give the command's folder. If it is new and a mistake leaves it empty, remove it."""
    if out is None:
        folder = Path("outputs/NEW") if dry_run else new_folder()
    elif (folder := Path(out).expanduser()).is_file():
        raise UserError(f"out={folder} is a file. Give a folder.")
    is_new = not dry_run and (out is None or not folder.exists())
    try:
        yield folder
    except Interrupted as interruption:
        if not dry_run:
            interruption.add_note(f"To resume, repeat the command with out={folder}")
        raise
    except FolderBusy:  # the folder is another process's
        raise
    except UserError:
        with suppress(OSError):
            if is_new and {file.name for file in folder.iterdir()} <= {".lock"}:
                shutil.rmtree(folder)
        raise


def _update_records(plan: Plan) -> None:
    """Record what planning found. Reports cannot find it themselves, since they load no data and no user code."""
    for folder, identity in plan.confirmed.items():
        RunFolder(folder).confirm(identity)
    for folder, reason in plan.stale_marks.items():
        RunFolder(folder).mark_stale(reason)


def _keep_or_reopen(job: Job) -> bool:
    """Return whether an ended run's results stand. Clear an earlier failure, which would pass for a new one."""
    folder = RunFolder(job.folder)
    with suppress(FolderBusy), locked(job.folder):  # an earlier submission of this job may start at any moment
        if is_finished(job):
            if job.name not in (None, folder.info().get("name")):
                folder.update_info(name=job.name)
            return True
        if folder.read_recorded_status() == "failed":  # a finished run with a damaged table only writes it again
            folder.update_info(status="interrupted")
    return False


def _mark_interrupted(jobs: Iterable[Job]) -> None:
    """Record the interruption of running jobs. The launcher kills its workers before they can."""
    for folder in (RunFolder(job.folder) for job in jobs):
        if folder.read_recorded_status() == "running":
            with suppress(UserError), locked(folder.path, timeout=1.0):
                if folder.read_recorded_status() == "running":
                    folder.update_info(status="interrupted")
