"""Tuning with Hydra's Optuna sweeper, on the validation score alone."""

import math
import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus

from cl_runner.cli.job import Job
from cl_runner.cli.overrides import parse
from cl_runner.cli.study import expand
from cl_runner.cli.sweep import Sweep
from cl_runner.results.loading import read_run
from cl_runner.results.score import ACCURACY
from cl_runner.support.errors import UserError


class _Trials:
    """What the sweeper takes for its launcher. Trials become ordinary jobs, so they are skipped and resumed alike."""

    def __init__(self, sweep: Sweep, fixed: list[Override]) -> None:
        self.sweep, self.fixed = sweep, fixed
        self.merits: dict[tuple[str, ...], float] = {}  # mean validation scores, signed so that more is better
        self.score = ACCURACY

    def launch(self, trials: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        planned = [self.sweep.plan(expand([*self.fixed, *map(parse, trial)])) for trial in trials]
        jobs = [job for trial in planned for job in trial]
        if not all(job.settings.get("stream.validation") for job in jobs):
            raise UserError("Tuning selects on the validation score, never on test data. Add stream.validation=0.1.")
        self.sweep.run(jobs)
        results = []
        for trial, own in zip(trials, planned, strict=True):
            merit = self.merits[tuple(trial)] = fmean(map(self._merit, own))
            results.append(JobReturn(status=JobStatus.COMPLETED, _return_value=merit))
            print(f"trial {initial_job_idx + len(results)}: {self.described(merit)}, {' '.join(trial)}")
        return results

    def described(self, merit: float) -> str:
        return "failed" if merit == -math.inf else f"val_{self.score.column} {self.score.sign * merit:.4f}"

    def _merit(self, job: Job) -> float:
        """A failed trial is the worst, which steers the search away from it."""
        if job.path in self.sweep.failures:
            return -math.inf
        run = read_run(job.path)
        self.score, value = run.score, run.final(f"val_{run.score.column}")
        if math.isnan(value):
            raise UserError("The objective gives no validation score to tune on. Return R_val from its evaluate.")
        return self.score.sign * value


def tune(sweep: Sweep, overrides: list[Override]) -> int:
    """A list of seeds is no dimension of the search: each trial runs them all and scores their mean."""
    searched = [o for o in overrides if o.is_sweep_override() and o.key_or_group not in ("seed", "stream.seed")]
    config = sweep.launcher.config
    if not searched and not config.hydra.sweeper.params:
        raise UserError("There is nothing to tune. Add a range, such as 'regime.lr=tag(log,interval(0.001,1))'.")
    config.hydra.sweeper.direction = "maximize"
    if config.hydra.sweeper.sampler.get("seed", 0) is None:
        config.hydra.sweeper.sampler.seed = 0  # the same trials again, so that repeating the command resumes

    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials = _Trials(sweep, [o for o in overrides if o not in searched and not o.is_hydra_override()])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="optuna|hydra_plugins")
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            hydra_context=sweep.launcher.context(), task_function=lambda _: None, config=config
        )
        sweeper.sweeper.launcher = trials
        sweeper.sweep([str(override.input_line) for override in searched])
    sweep.report(best=True)
    best = max(trials.merits, key=trials.merits.__getitem__)
    all_failed = len(sweep.failures) == len(sweep.jobs)
    if not all_failed:
        print(f"Best by its validation score ({trials.described(trials.merits[best])}): {' '.join(best)}")
    sweep.report_failures()
    return int(all_failed or not all(message.startswith("Training diverged") for message in sweep.failures.values()))
