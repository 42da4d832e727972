"""The tuning trials of one table cell: which come next, and which has won."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from cl_runner.config.overrides import Override
from cl_runner.jobs.job import Job, check_settings
from cl_runner.jobs.plan import Planner
from cl_runner.results.best import primary_metric
from cl_runner.results.groups import TRADE_OFF, Trial, Tuning
from cl_runner.results.labels import value_text
from cl_runner.storage.loading import Run, read_run
from cl_runner.storage.state import RunState
from cl_runner.support.checks import suggestion
from cl_runner.support.errors import UserError
from cl_runner.workflows.comparison.extra_trials import propose_beyond_edges, propose_defaults
from cl_runner.workflows.comparison.options import Tune
from cl_runner.workflows.comparison.streams import VALIDATED_ONLY
from cl_runner.workflows.comparison.table_spec import CellSpec
from cl_runner.workflows.search_space import UNITS, Point, Space, to_overrides
from cl_runner.workflows.sweep import read_scores


@dataclass
class Search:
    """The search of one cell. It goes in rounds, since each depends on the scores before it.

    1. The first trials choose `stream.outputs`, the output units that the loss covers.
    2. The other planned trials use the units that won.
    3. If the trials so far were stopped early, the best of them run on the whole stream.
    4. The best trials are confirmed on more seeds.
    5. Extra trials change one setting of the winner at a time.

    Attributes:
        repeats: The overrides of each of a trial's runs, without the searched values.
        confirming: The same, for the seeds that confirm a trial.
        metric: The column of metrics.csv that scores a trial. None is the validation score.
        stops_after: The number of experiences on which a planned trial runs at first. None is all of them.
        points: The searched values of each trial so far.
        jobs: For each point, the jobs of its repeats, followed by those that confirm it.
        replaced: The short jobs of the trials that went on to the whole stream.
        waiting: The jobs of round 2 with the default units. They are checked and counted before round 1 has run.
        extra: How many of the last points are extra trials.
    """

    cell: CellSpec
    space: Space
    tune: Tune
    planner: Planner
    repeats: list[list[Override]] = field(default_factory=list)
    confirming: list[list[Override]] = field(default_factory=list)
    metric: str | None = None
    stops_after: int | None = None
    points: list[Point] = field(default_factory=list)
    jobs: list[list[Job]] = field(default_factory=list)
    replaced: list[Job] = field(default_factory=list)
    waiting: list[list[Job]] = field(default_factory=list)
    extra: int = 0

    @property
    def trial_jobs(self) -> list[Job]:
        """The jobs of all rounds so far."""
        return [job for jobs in (self.replaced, *self.jobs) for job in jobs]

    @property
    def planned_jobs(self) -> list[Job]:
        """The jobs of all rounds so far, and those that wait for round 1."""
        return [*self.trial_jobs, *(job for jobs in self.waiting for job in jobs)]

    @property
    def finalists(self) -> int:
        """The number of best trials that also run on the confirming seeds."""
        if not self.confirming:
            return 0
        return max(2, self.tune.quarter // 2) if self.stops_after else self.tune.quarter

    @property
    def jobs_later(self) -> int:
        """The number of jobs in the rounds to come, apart from extra trials, which cannot be foreseen."""
        will_confirm = bool(self.jobs) and all(len(jobs) == len(self.repeats) for jobs in self.jobs)
        to_confirm = will_confirm * self.finalists * len(self.confirming)
        to_finish = self.tune.quarter * len(self.repeats) if self.stops_after and not self.replaced else 0
        return sum(map(len, self.waiting)) + to_finish + to_confirm

    @property
    def tunes_length(self) -> bool:
        return any(key in point for point in self.points for key in ("regime.epochs", "regime.steps"))

    def add_first_round(self) -> None:
        points = self.space.list_points(self.tune.trials, self.tune.defaults_first)
        chooses_units = points and UNITS in points[0]
        first = len(self.space.list_first_round(self.tune.defaults_first)) if chooses_units else len(points)
        for point in points[:first]:
            self._add_trial(point, self._first_repeats)
        self.waiting = [self._make_jobs(point, self._first_repeats) for point in points[first:]]

    def add_next_round(self) -> list[Job]:
        """Return the jobs of the next round, or none if the search is over. The trials so far must have ended."""
        tuning = self.summarize()
        if self.waiting:
            units, self.waiting = tuning.winner.values[UNITS] if tuning and tuning.winner else None, []
            points = self.space.list_points(self.tune.trials, self.tune.defaults_first, units)[len(self.points) :]
            return [job for point in points for job in self._add_trial(point, self._first_repeats)]
        if tuning is None or tuning.winner is None:
            return []
        if tuning.winner.stopped_early:  # also if all that went on have diverged
            return self._finish(self._rank(tuning.trials, tuning.metric)[: self.tune.quarter])
        if self.confirming and not self._is_confirmed(tuning.winner):
            best = self._rank(tuning.trials, tuning.metric)[: self.finalists]
            return self._confirm([trial for trial in best if not trial.stopped_early])
        if self.extra == self.tune.extra_trials:
            return []
        proposed = list(propose_defaults(tuning.winner, self.space)) if self._may_miss_effects else []
        proposed = [point for point in proposed if point not in self.points and self._is_valid(point)]
        proposed = proposed or [point for _, point in self._propose_beyond_edges(tuning)]
        if not proposed:
            return []
        self.extra += 1
        return self._add_trial(proposed[0], [*self.repeats, *self.confirming])

    def summarize(self) -> Tuning | None:
        """Return the trials' scores and the winner, or None if nothing is searched. The trials must have ended."""
        if not self.points:
            return None
        run = self._read_any_run()
        metric = self.metric or (primary_metric([run], "val_") if run else "the validation score")
        if run and math.isnan(run.final(metric)):
            known = [name for name in run.metrics if name.startswith("val_") and math.isfinite(run.final(name))]
            raise UserError(f"The trials of {self.cell.label} have no value of {metric}. {suggestion(metric, known)}")
        trials = [
            Trial(point, fmean(read_scores(jobs, metric)), stopped_early=self._is_short(jobs[0]))
            for point, jobs in zip(self.points, self.jobs, strict=True)
        ]
        if run and all(f"val_{name}" in run.metrics for name in TRADE_OFF):
            for number, jobs in enumerate(self.jobs):
                loss, gain = (fmean(read_scores(jobs, f"val_{name}")) for name in TRADE_OFF)
                trials[number] = replace(trials[number], trade_off=(loss, gain))
        winner = next(iter(self._rank(trials, metric)), None)
        return Tuning(metric, self.space.list_dimensions(self.points), trials, winner)

    def read_state(self, job: Job) -> RunState:
        return self.planner.read_status(job).state

    def has_ended(self) -> bool:
        """Return whether every trial so far has finished, diverged or been refused."""
        refused = {job.folder for job in self.list_refused()}
        return all(
            job.folder in refused or self.read_state(job) in (RunState.FINISHED, RunState.DIVERGED)
            for job in self.trial_jobs
        )

    def list_refused(self) -> list[Job]:
        """Return the failed jobs of trials that the user did not ask for. They count as the worst, and stop nothing.

        A method may reject an extra trial's value, or every trial with one choice of `stream.outputs`.
        """
        trials, planned = list(zip(self.points, self.jobs, strict=True)), len(self.points) - self.extra
        working_units = {
            point.get(UNITS)
            for point, jobs in trials
            if RunState.FINISHED in map(self.read_state, jobs) or (self.stops_after and not self._is_short(jobs[0]))
        }
        user_chose_units = any(dimension.key == UNITS for dimension in self.cell.searched)
        return [
            job
            for number, (point, jobs) in enumerate(trials)
            if number >= planned or (working_units and not user_chose_units and point.get(UNITS) not in working_units)
            for job in jobs
            if self.read_state(job) is RunState.FAILED
        ]

    def list_warnings(self, tuning: Tuning | None) -> Iterator[str]:
        """Yield the reasons to distrust the choice, which the user should hear before the final runs."""
        if tuning is None:
            return
        if tuning.winner is None:
            yield f"{self.cell.label}: every trial diverged, so it runs untuned. Give it a range of lower values."
            return
        winner = tuning.winner
        tied = [trial.values for trial in self._list_best(tuning)[1:]]
        if tied and len(tied) == len(tuning.trials) - 1:
            kept = "keeps its defaults" if self.tune.defaults_first else "takes the first"
            yield (
                f"{self.cell.label}: all {len(tuning.trials)} trials scored the same, so it {kept}. The searched "
                "settings had no effect in tuning, or the validation examples are too few to show one."
            )
        elif self._may_miss_effects:
            for key, value in winner.values.items():
                if any(point | {key: value} == winner.values for point in tied):
                    yield f"{self.cell.label}: {key} had no effect in tuning, so it stays at {value_text(value)}."
        for run in self._read_winning_runs(tuning):
            yield from (f"{self.cell.label}, in tuning: {warning}" for warning in run.warnings)

    def list_data_notes(self, tuning: Tuning | None) -> list[str]:
        """Return what was done to the winning trial's data, if the final runs have other data."""
        runs = self._read_winning_runs(tuning) if self.jobs and self._has_other_stream else []
        return [note for run in runs for note in run.record.get("data_notes") or []]

    def list_notes(self, tuning: Tuning | None) -> Iterator[str]:
        """Yield what the search left untried."""
        for job in self.list_refused():
            error = self.planner.read_status(job).reason.strip().partition("\n")[0]
            yield f"{self.cell.label}: a trial could not run, and counts as the worst. {error}"
        if tuning is not None and tuning.winner is not None:
            for key, point in self._propose_beyond_edges(tuning):
                value = tuning.winner.values[key]
                yield (
                    f"{self.cell.label}: {key}={value:g} is the {'highest' if point[key] > value else 'lowest'} value "
                    f"that was tried within tune.extra_trials={self.tune.extra_trials}. More of those may do better."
                )

    @property
    def _may_miss_effects(self) -> bool:
        """Whether a setting could do nothing in tuning and still matter, since the final stream differs."""
        return self.tune.defaults_first and self._has_other_stream

    @property
    def _has_other_stream(self) -> bool:
        return bool(self.tune.experiences or self.tune.overrides or self.jobs[0][0].settings.get(VALIDATED_ONLY))

    @property
    def _first_repeats(self) -> list[list[Override]]:
        first = [Override.of("++stream.first", self.stops_after)] if self.stops_after else []
        return [[*repeat, *first] for repeat in self.repeats]

    def _is_short(self, job: Job) -> bool:
        return self.stops_after is not None and job.settings.get("stream.first") == self.stops_after

    def _finish(self, trials: Sequence[Trial]) -> list[Job]:
        """Run these trials on the whole stream."""
        for trial in trials:
            self.replaced += self._get_jobs(trial)
            self._get_jobs(trial)[:] = self._make_jobs(trial.values, self.repeats)
        return [job for trial in trials for job in self._get_jobs(trial)]

    def _make_jobs(self, point: Point, repeats: Sequence[Sequence[Override]]) -> list[Job]:
        return self.planner.make_jobs([[*repeat, *to_overrides(point, self.space)] for repeat in repeats])

    def _add_trial(self, point: Point, repeats: Sequence[Sequence[Override]]) -> list[Job]:
        self.points.append(point)
        self.jobs.append(self._make_jobs(point, repeats))
        return self.jobs[-1]

    def _confirm(self, finalists: Sequence[Trial]) -> list[Job]:
        """Add more seeds to these trials, since the best score on one seed is often a lucky one."""
        added = []
        for trial in finalists:
            jobs = self._make_jobs(trial.values, self.confirming)
            self._get_jobs(trial).extend(jobs)
            added += jobs
        return added

    def _get_jobs(self, trial: Trial) -> list[Job]:
        return self.jobs[self.points.index(trial.values)]

    def _is_confirmed(self, trial: Trial) -> bool:
        return len(self._get_jobs(trial)) > len(self.repeats)

    def _read_any_run(self) -> Run | None:
        """Return the first run that has not failed. It tells which metrics the trials have."""
        return next(
            (read_run(job.folder) for job in self.trial_jobs if not self.planner.read_status(job).has_failed), None
        )

    def _read_winning_runs(self, tuning: Tuning | None) -> list[Run]:
        if tuning is None or tuning.winner is None:
            return []
        return [read_run(job.folder) for job in self._get_jobs(tuning.winner)]

    def _rank(self, trials: Sequence[Trial], metric: str) -> list[Trial]:
        """Sort the trials that did not fail, best first. In a tie, the most defaults win, then the earliest."""
        run, defaults = self._read_any_run(), self.points[0]
        sign = run.score.sign_of(metric) if run else 1

        def order(trial: Trial) -> tuple[bool, bool, float, int]:
            changed = [key for key, value in trial.values.items() if key not in defaults or defaults[key] != value]
            changes = len(changed) if self.tune.defaults_first else 0
            return trial.stopped_early, not self._is_confirmed(trial), -sign * trial.score, changes

        return sorted((trial for trial in trials if math.isfinite(trial.score)), key=order)

    def _list_best(self, tuning: Tuning) -> list[Trial]:
        """Return the winner, and then the trials with the same mean score on the seeds that both have."""
        assert tuning.winner is not None
        best, winning_scores = [tuning.winner], read_scores(self._get_jobs(tuning.winner), tuning.metric)
        for trial in (trial for trial in tuning.trials if not trial.stopped_early):
            scores = read_scores(self._get_jobs(trial), tuning.metric)
            if trial is not tuning.winner and fmean(scores) == fmean(winning_scores[: len(scores)]):
                best.append(trial)
        return best

    def _propose_beyond_edges(self, tuning: Tuning) -> Iterator[tuple[str, Point]]:
        return propose_beyond_edges(tuning.trials, self._list_best(tuning), self.space, self._is_valid)

    def _is_valid(self, point: Point) -> bool:
        composer = self.planner.composer
        try:
            with warnings.catch_warnings(action="ignore"):
                config = composer.compose([*self.repeats[0], *to_overrides(point, self.space)])
                check_settings(Job.of(config, self.planner.out, composer.user_dirs))
        except Exception:  # a user's class may reject a value with any error
            return False
        return True
