"""Runs the searches of all cells side by side, round after round."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cl_runner.jobs.executor import Executor
from cl_runner.jobs.job import Job
from cl_runner.jobs.plan import Plan, Planner
from cl_runner.storage.state import RunState
from cl_runner.workflows.comparison.table_spec import CellSpec
from cl_runner.workflows.comparison.tuning import Search


class Rounds:
    """Where the launcher allows it, a cell whose trials have ended goes on without waiting for the other cells.

    Args:
        plan_final_runs: Returns the plan that follows a search.
        repeats: The number of final runs of each cell.
    """

    def __init__(
        self,
        executor: Executor,
        planner: Planner,
        searches: Sequence[Search],
        plan_final_runs: Callable[[Search], Plan],
        repeats: int,
    ) -> None:
        self._executor, self._planner, self._searches = executor, planner, searches
        self._plan_final_runs, self._repeats = plan_final_runs, repeats
        self._next_jobs = [job for search in searches for job in search.trial_jobs]
        self._awaited = {search.cell: {job.folder for job in search.trial_jobs} for search in searches}
        self._final_runs: dict[CellSpec, int] = {}  # of the cells whose search is over: those that had not finished

    def run(self) -> bool:
        """Run all searches to their ends. Return False if a trial has failed, and neither diverged nor was refused."""
        executor, searches = self._executor, self._searches
        while self._next_jobs:
            jobs, self._next_jobs = self._next_jobs, []
            later = sum(search.jobs_later + self._final_runs.get(search.cell, self._repeats) for search in searches)
            executor.run(self._plan(jobs), hide_warnings=True, jobs_later=later, after_job=self._after_job)
            executor.ignore_failures(filter(self._has_diverged, jobs))
            executor.ignore_failures(job for search in searches for job in search.list_refused())
            if any(job.folder in executor.failures for job in jobs):
                return False
            for search in self._list_ready(job.folder for job in jobs):
                self._go_on(search)
        return True

    def _after_job(self, folder: Path) -> None:
        for search in self._list_ready([folder]):
            if search.has_ended():
                self._go_on(search)
            else:  # a trial has failed, which ends the command once its round is over
                self._awaited[search.cell] = {job.folder for job in search.trial_jobs}

    def _list_ready(self, ended: Iterable[Path]) -> list[Search]:
        """Note that these jobs have ended, and return the open searches that wait for no others."""
        folders = set(ended)
        self._awaited = {cell: awaited - folders for cell, awaited in self._awaited.items()}
        return [each for each in self._searches if not self._awaited[each.cell] and each.cell not in self._final_runs]

    def _go_on(self, search: Search) -> None:
        if jobs := search.add_next_round():
            self._next_jobs += jobs
            self._awaited[search.cell] = {job.folder for job in jobs}
            self._executor.start_early(self._plan(jobs), hide_warnings=True)
        else:
            plan = self._plan_final_runs(search)
            self._final_runs[search.cell] = sum(each.status.state is not RunState.FINISHED for each in plan.jobs)
            self._executor.start_early(plan)

    def _plan(self, jobs: Sequence[Job]) -> Plan:
        """With the same code and data, a trial that has diverged would diverge again."""
        return self._planner.make_plan(job for job in jobs if not self._has_diverged(job))

    def _has_diverged(self, job: Job) -> bool:
        return self._planner.read_status(job).state is RunState.DIVERGED
