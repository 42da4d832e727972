"""Searches settings with Optuna, by the validation score alone.

The study is kept in memory, and its sampler is seeded. A repeated command therefore asks for the same trials, and
reads their scores from their folders. So a score is never older than the code and the data that gave it.
"""

import math
import random
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise, product
from statistics import fmean
from typing import Any

import optuna
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from cl_runner.config.build import extend_import_path, forget_dataset
from cl_runner.config.overrides import Kind, Override, check_job_count, count_jobs, expand, to_literal, without
from cl_runner.config.request import Request
from cl_runner.config.sweep_settings import resolve_out
from cl_runner.jobs.executor import Executor, open_sweep
from cl_runner.jobs.job import Job
from cl_runner.jobs.plan import Planner
from cl_runner.results.best import primary_metric
from cl_runner.storage.loading import read_run
from cl_runner.storage.state import RunState
from cl_runner.support.checks import Count, check
from cl_runner.support.errors import UserError, message_of
from cl_runner.support.files import write_atomically
from cl_runner.support.targets import build, locate
from cl_runner.workflows.search_space import read_dimension
from cl_runner.workflows.sweep import read_scores, write_summary

_SEED_KEYS = ("seed", "stream.seed")  # a list of seeds is not searched: each trial runs them all, and scores their mean


class _SearchedKey:
    """One searched key. It has the values that the same text has in cl-compare and in a plain sweep."""

    def __init__(self, override: Override) -> None:
        self.key, self.dimension = override.full_key, read_dimension(override)
        self.is_range = override.kind is Kind.RANGE
        # Optuna takes only scalars, so it gets a list or a mapping as text.
        self.choices: dict[Any, Any] = {
            to_literal(choice) if isinstance(choice, list | dict) else choice: choice
            for choice in self.dimension.choices
        }

    def make_distribution(self) -> BaseDistribution:
        dimension, choices = self.dimension, list(self.choices)
        if not choices:
            kind: Any = IntDistribution if dimension.is_whole else FloatDistribution
            return kind(dimension.low, dimension.high, log=dimension.is_log)
        if self.is_range and all(isinstance(choice, int) for choice in choices):
            steps = {abs(after - before) for before, after in pairwise(sorted(choices))}
            return IntDistribution(min(choices), max(choices), step=max(steps, default=1))
        return CategoricalDistribution(choices)

    def list_grid_values(self) -> Sequence[Any]:
        if not (self.choices or self.dimension.is_whole):
            raise UserError(f"The grid sampler cannot list the interval of {self.key}. Give a list of values.")
        return list(self.choices) or range(int(self.dimension.low), int(self.dimension.high) + 1)


class _TrialRunner:
    """Runs trials as ordinary jobs, so that they are skipped and resumed like any other.

    Optuna maximizes a signed score: the validation score, negated if lower is better. A failed trial has -inf.
    """

    def __init__(
        self, executor: Executor, planner: Planner, fixed: Sequence[Override], searched: Mapping[str, _SearchedKey]
    ) -> None:
        self.executor, self.planner, self.fixed, self.searched = executor, planner, fixed, searched
        self.jobs: list[Job] = []  # of all trials so far
        self.metric, self.sign = "", 1  # known once a run has finished

    def run(self, trials: Sequence[optuna.Trial], trials_later: int) -> list[float]:
        """Run the trials, and return their signed scores. The time left includes the later trials."""
        by_trial = [self.planner.make_jobs(expand([*self.fixed, *self._overrides(each.params)])) for each in trials]
        jobs = [job for repeats in by_trial for job in repeats]
        if not all(job.settings.get("stream.validation") for job in jobs):
            raise UserError("Tuning selects on the validation score, never on test data. Add stream.validation=0.1.")
        self.jobs += jobs
        self.executor.run(self.planner.make_plan(jobs), jobs_later=trials_later * len(by_trial[0]))
        return [self._score(repeats) for repeats in by_trial]

    def format_params(self, params: Mapping[str, Any]) -> str:
        return " ".join(override.text for override in self._overrides(params))

    def format_score(self, signed_score: float) -> str:
        return "failed" if signed_score == -math.inf else f"{self.metric} {self.sign * signed_score:.4f}"

    def _overrides(self, params: Mapping[str, Any]) -> list[Override]:
        choices = {key: each.choices for key, each in self.searched.items()}
        return [Override.of(key, choices.get(key, {}).get(value, value)) for key, value in params.items()]

    def _score(self, jobs: Sequence[Job]) -> float:
        if any(job.folder in self.executor.failures for job in jobs):
            return -math.inf
        run = read_run(jobs[0].folder)
        self.metric, self.sign = primary_metric([run], "val_"), run.score.sign
        if math.isnan(score := fmean(read_scores(jobs, self.metric))):
            raise UserError("The objective gives no validation score to tune on. Return R_val from its evaluate.")
        return self.sign * score


def run_search(request: Request) -> int:
    """Run the trials in batches, and report the best. Trials that diverge are expected, and fail no command."""
    forget_dataset()
    extend_import_path(request.composer.user_dirs)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    options = _read_options(request)
    fixed, searched = _split_overrides(request, options)
    suggest = None
    if target := options["custom_search_space"]:
        suggest = partial(locate(target, "hydra.sweeper.custom_search_space"), request.hydra.config)
    with open_sweep(request.hydra, resolve_out(request.composer, [request.fixed_overrides]), dry_run=False) as executor:
        runner = _TrialRunner(executor, Planner(request.composer, executor.out), fixed, searched)
        study = _search(runner, options, suggest, _open_stored_study(options, executor.out.resolve().name))
        write_summary(executor, runner.jobs, best=True)
        _report_best(runner, study)
    has_error = any(failure.state is not RunState.DIVERGED for failure in executor.failures.values())
    return 1 if has_error or study.best_value == -math.inf else 0


def _read_options(request: Request) -> dict[str, Any]:
    options = request.hydra.resolve_sweeper_options()
    for key in ("n_trials", "n_jobs"):
        check(f"hydra.sweeper.{key}", options[key], Count)
    unused = {
        "direction": "the objective's score says whether higher is better",
        "max_failure_rate": "a failed trial counts as the worst",
        **({} if options["storage"] else {"study_name": "there is no hydra.sweeper.storage"}),
    }
    for key, reason in unused.items():
        if options[key] is not None:
            warnings.warn(f"hydra.sweeper.{key} plays no part, since {reason}.", stacklevel=2)
    return options


def _split_overrides(request: Request, options: Mapping[str, Any]) -> tuple[list[Override], dict[str, _SearchedKey]]:
    """Return the overrides that every trial has, and the searched keys."""
    assert request.grids is not None
    overrides = without(request.grids[0], "out")
    last = {override.key: override for override in overrides}
    check_job_count(options["n_trials"] * count_jobs([last[key] for key in _SEED_KEYS if key in last]))
    swept = {key: override for key, override in last.items() if override.is_sweep and key not in _SEED_KEYS}
    if not swept and not options["custom_search_space"]:
        raise UserError("There is nothing to tune. Add a range, such as 'regime.lr=tag(log,interval(0.001,1))'.")
    if (test := last.get("evaluation.test")) and (test.is_sweep or test.value is True):
        raise UserError(f"{test.text} is not allowed in a search, whose trials never score the test set. Leave it out.")
    fixed = [override for override in without(overrides, *swept) if not override.is_hydra]
    searched = {override.full_key: _SearchedKey(override) for override in swept.values()}
    return [*fixed, Override.of("evaluation.test", False)], searched


def _search(
    runner: _TrialRunner,
    options: Mapping[str, Any],
    suggest: Callable[[optuna.Trial], object] | None,
    stored: optuna.Study | None,
) -> optuna.Study:
    """Ask for the trials and run them. `stored` gets a copy of each trial that it does not have yet."""
    study, total = _create_study(options["sampler"], runner.searched, options["n_trials"])
    distributions = {key: each.make_distribution() for key, each in runner.searched.items()}
    already_stored = Counter(_identify(trial) for trial in (stored.trials if stored else ()))
    for start in range(0, total, options["n_jobs"]):
        batch = []
        for _ in range(min(options["n_jobs"], total - start)):
            batch.append(study.ask(distributions))
            if suggest:
                suggest(batch[-1])
        for trial, signed_score in zip(batch, runner.run(batch, total - start - len(batch)), strict=True):
            told = study.tell(trial, signed_score)
            print(f"trial {trial.number + 1}: {runner.format_score(signed_score)}, {runner.format_params(told.params)}")
            already_stored[_identify(told)] -= 1
            if stored and already_stored[_identify(told)] < 0:
                stored.add_trial(told)
    return study


def _create_study(
    sampler: Mapping[str, Any], searched: Mapping[str, _SearchedKey], trials: int
) -> tuple[optuna.Study, int]:
    """Return the study and its number of trials, which is lower than asked for if a grid has fewer points."""
    sampler = {"seed": 0} | {key: value for key, value in sampler.items() if value is not None}
    if not str(sampler["_target_"]).endswith("GridSampler"):
        return optuna.create_study(direction="maximize", sampler=build(sampler, "hydra.sweeper.sampler", True)), trials
    # Optuna's own grid sampler works only inside Study.optimize, so the combinations are queued instead.
    axes = [each.list_grid_values() for each in searched.values()]
    check_job_count(math.prod(map(len, axes)))
    combinations = list(product(*axes))
    random.Random(sampler["seed"]).shuffle(combinations)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(sampler["seed"]))
    for values in combinations[:trials]:
        study.enqueue_trial(dict(zip(searched, values, strict=True)))
    return study, min(trials, len(combinations))


def _open_stored_study(options: Mapping[str, Any], default_name: str) -> optuna.Study | None:
    if not (storage := options["storage"]):
        return None
    storage, name = build(storage, "hydra.sweeper.storage", True), str(options["study_name"] or default_name)
    try:
        with suppress(optuna.exceptions.DuplicatedStudyError):
            return optuna.create_study(storage=storage, study_name=name, direction="maximize")
        return optuna.load_study(storage=storage, study_name=name)
    except Exception as error:  # each database's driver has its own errors
        raise UserError(f"Cannot open hydra.sweeper.storage ({message_of(error).splitlines()[0]}).") from error


def _identify(trial: optuna.trial.FrozenTrial) -> str:
    return repr((sorted(trial.params.items()), trial.values))


def _report_best(runner: _TrialRunner, study: optuna.Study) -> None:
    results: dict[str, Any] = {"name": "optuna", "best_params": None, "best_value": None}
    if study.best_value != -math.inf:
        score, params = runner.format_score(study.best_value), runner.format_params(study.best_params)
        print(f"Best by its validation score ({score}): {params}")
        print("No trial has scored the test set. For its test score, run cl-runner with those settings.")
        results |= {"best_params": study.best_params, "best_value": runner.sign * study.best_value}
    text = yaml.safe_dump(results, sort_keys=False)
    write_atomically(runner.executor.out / "optimization_results.yaml", text.encode())
