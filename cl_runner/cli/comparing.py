"""A comparison from its command line to its table: tune each cell, then run the winners on fresh seeds."""

import argparse
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from hydra.core.override_parser.types import Override

from cl_runner.cli.building import build_parts, forget_dataset
from cl_runner.cli.chosen import chosen_study
from cl_runner.cli.compare_layout import Layout, PlannedCell, lay_out
from cl_runner.cli.compare_options import Options, Tune, readable, take_options
from cl_runner.cli.composing import Composer
from cl_runner.cli.dispatch import Request, read_request
from cl_runner.cli.job import Job
from cl_runner.cli.search_space import overrides_of
from cl_runner.cli.single import import_paths
from cl_runner.cli.study import expand, named
from cl_runner.cli.sweep import Sweep, open_sweep
from cl_runner.cli.trials import Search, plan_searches, run_trials, unsettled
from cl_runner.cli.whole_sweep import sweep_out, warn_of_idle_settings
from cl_runner.results.comparison import ALL_COSTS, Cell, Comparison, Tuning
from cl_runner.results.comparison_report import write_comparison
from cl_runner.results.folder import write_atomically
from cl_runner.results.formats import aligned
from cl_runner.results.loading import Run, read_run
from cl_runner.results.score import Score
from cl_runner.results.summary import value_text
from cl_runner.results.wording import listed, setting_words
from cl_runner.results.words import metric_words
from cl_runner.support.checks import suggestion
from cl_runner.support.errors import UnusableRun, UserError


class Plan(NamedTuple):
    composer: Composer
    request: Request
    options: Options
    layout: Layout


def compare(args: argparse.Namespace) -> int:
    composer = Composer(args.config_path, args.config_name, args.config_dir)
    status, _ = run_comparison(plan_comparison(composer, args.overrides))
    return status


def plan_comparison(composer: Composer, lines: Sequence[str]) -> Plan:
    request = read_request(composer, [readable(line) for line in lines], multirun=True, is_shown=False)
    if request.is_tuning:
        raise UserError("cl-compare draws its own trials. Leave out hydra/sweeper.")
    if any(override.key_or_group == "name" for override in request.overrides):
        raise UserError("name= would give all rows one name. Name the rows in a study.")
    assert request.grids is not None
    options = take_options(request.grids)
    layout = lay_out(composer, request.grids, options)
    _warn_of_idle_keys(composer, layout, options)
    return Plan(composer, request, options, layout)


def run_comparison(plan: Plan) -> tuple[int, Comparison | None]:
    """The exit status, and the comparison if any final run finished."""
    composer, request, options, layout = plan
    forget_dataset()
    first_jobs = [[*cell.overrides, *expand(layout.repeats)[0]] for cell in layout.cells]
    with open_sweep(composer, request.hydra_config, sweep_out(composer, first_jobs), request.dry_run) as whole:
        if any(path.parent == whole.out for path in whole.folders.records):
            raise UserError(f"{whole.out} holds a sweep of cl-runner. Give the comparison another out=.")
        tuning, final = (
            Sweep(composer, request.hydra_config, whole.out / name, request.dry_run) for name in ("tuning", "final")
        )
        searches = plan_searches(tuning, layout, options.tune)
        trials = list({job.path: job for search in searches for own in search.jobs for job in own}.values())
        _check_before_training(final, layout, searches, options)
        if request.dry_run:
            print(_listing(tuning, final, searches, layout))
            return 0, None
        with whole.launcher.announced():
            if trials:
                _tune(tuning, trials, len(layout.cells) * len(expand(layout.repeats)))
                if tuning.failures:
                    return tuning.report_failures(), None
            return _finish(final, searches, layout, options)


def _warn_of_idle_keys(composer: Composer, layout: Layout, options: Options) -> None:
    warn_of_idle_settings(composer, [cell.overrides for cell in layout.cells], [cell.config for cell in layout.cells])
    if not options.tune.trials:
        for key in (dimension.key for cell in layout.cells for dimension in cell.searched):
            raise UserError(f"{key} has a search space, and tune.trials=0 searches nothing. Give it one value.")
        for key in options.given:
            if key.startswith("tune.") and key != "tune.trials":
                warnings.warn(f"{key} plays no part, since tune.trials=0.", stacklevel=2)


def _check_before_training(final: Sweep, layout: Layout, searches: Sequence[Search], options: Options) -> None:
    """A mistake in a space, in the final runs or in a metric's name must not wait for the end of tuning."""
    untuned = [_plan_final(final, search.cell, search.cell.overrides, layout) for search in searches if not search.jobs]
    groups = [*untuned, *(own for search in searches for own in search.jobs)]
    new = [job for own in groups for job in own if job.status() is None]
    if not new and final.out.exists():
        return  # a finished comparison needs no torch
    for job in new:
        job.check()
    known: list[str] = []
    for cell in layout.cells:
        Job(cell.config, final.out, import_paths(final.composer)).check()
        with warnings.catch_warnings(action="ignore"):
            known += _metrics_of(Score.of(build_parts(cell.config)["objective"].score))
    in_tuning = [name for name in known if not name.startswith(("val_", "online_"))]
    if options.tune.metric and options.tune.metric.removeprefix("val_") not in in_tuning:
        names = {f"val_{name}" for name in in_tuning}
        raise UserError(f"There is no tune.metric={options.tune.metric}. {suggestion(options.tune.metric, names)}")
    for metric in options.metrics:
        if metric not in (*known, *ALL_COSTS):
            raise UserError(f"There is no metric {metric}. {suggestion(metric, {*known, *ALL_COSTS})}")


def _metrics_of(score: Score) -> list[str]:
    """All that a run with this score may have."""
    prefixes = ("", "learning_", "avg_incremental_", "task_", "val_", "anytime_", "min_", "wc_")
    others = ["bwt", "fwt", "forgetting", "pooled_acc", "avg_incremental_pooled_acc", "online_acc"]
    return [prefix + score.column for prefix in prefixes] + others


def _tune(tuning: Sweep, trials: Sequence[Job], final_runs: int) -> None:
    print(f"Tuning, on validation data: {len(trials)} trial runs. Then come {final_runs} final runs.", flush=True)
    run_trials(tuning, unsettled(trials, clear=True))


def _final_settings(search: Search, outcome: Tuning | None) -> list[Override]:
    winner = overrides_of(outcome.winner.values, search.space) if outcome and outcome.winner else []
    return [*search.cell.overrides, *winner]


def _plan_final(final: Sweep, cell: PlannedCell, settings: Sequence[Override], layout: Layout) -> list[Job]:
    jobs = final.plan([[*settings, named(cell.row.name), *repeat] for repeat in expand(layout.repeats)])
    if len({job.path for job in jobs}) < len(jobs):
        swept = " ".join(str(override.input_line) for override in layout.repeats)
        raise UserError(f"{swept} gives {cell.label} the same run twice, and a repeat counts once. Give each once.")
    return jobs


def _finish(
    final: Sweep, searches: Sequence[Search], layout: Layout, options: Options
) -> tuple[int, Comparison | None]:
    outcomes = {search.cell: search.outcome() for search in searches}
    settings = {search.cell: _final_settings(search, outcomes[search.cell]) for search in searches}
    planned = {cell: _plan_final(final, cell, own, layout) for cell, own in settings.items()}
    out = final.out.parent
    write_atomically(out / "chosen.yaml", chosen_study(settings, layout.repeats).encode())
    if any(outcomes.values()):
        print(f"\n{_winners(outcomes)}\n")
    remarks = [remark for search in searches for remark in search.remarks(outcomes[search.cell])]
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    print("Final runs, on the test set.", flush=True)
    final.run([job for jobs in planned.values() for job in jobs])
    cells = []
    for cell, jobs in planned.items():
        repeats: dict[Hashable, Run] = {}
        for number, job in enumerate(jobs):
            if job.path not in final.failures:
                try:
                    repeats[number] = read_run(job.path)
                except UnusableRun as reason:
                    final.failures[job.path] = f"The run is left out: {reason}."
        if repeats:
            cells.append(Cell(cell.row, cell.column, repeats, len(jobs) - len(repeats), outcomes[cell]))
    comparison = None
    try:
        if cells:
            protocol = _protocol(options.tune, cells)
            rows, columns = layout.rows, layout.columns
            comparison = Comparison(
                rows, columns, cells, layout.reference, options.metrics, options.pool, protocol, remarks
            )
            print(f"\n{write_comparison(comparison, out).text}\n\nThe table, its figures and chosen.yaml are in {out}")
    finally:
        status = final.report_failures()
    return status, comparison


def _winners(outcomes: Mapping[PlannedCell, Tuning | None]) -> str:
    rows = []
    for cell, outcome in outcomes.items():
        if outcome and outcome.winner:
            values = " ".join(f"{key}={value_text(value)}" for key, value in outcome.winner.values.items())
            rows.append([cell.label, f"{outcome.metric} {outcome.winner.score:.4f}", values])
    return aligned(["cell", "best trial", "chosen settings"], rows)


def _protocol(tune: Tune, cells: Sequence[Cell]) -> str:
    tuned = {cell: cell.tuning for cell in cells if cell.tuning and cell.tuning.winner}
    if not tuned:
        return "No setting was tuned."
    leading = min(tuned, key=lambda cell: cell.row.is_apart)
    metric = metric_words(tuned[leading].metric, leading.score).removesuffix(" (%)")
    seeds = f"seed{'s' * (len(tune.seeds) > 1)} {listed(map(str, tune.seeds))}"
    trials = f"{tune.trials} quasi-random trial{'s' * (tune.trials > 1)}"
    text = f"Each cell's settings are the best of {trials} by {metric}, "
    text += f"on a held-out {100 * tune.validation:g}% of the training data, with {seeds}"
    text += f", on the first {tune.experiences} experiences" if tune.experiences else ""
    changes = [setting_words(o.key_or_group, None if o.is_delete() else o.value()) for o in tune.overrides]
    text += f", in another setting ({', '.join(changes)})" if changes else ""
    text += "; the test set played no part in the choice."
    if fewer := [f"{c.label} has {len(t.trials)}" for c, t in tuned.items() if len(t.trials) < tune.trials]:
        text += f" Where there are fewer settings, all were tried: {listed(fewer)}."
    if untuned := [cell.label for cell in cells if cell not in tuned]:
        text += f" Not tuned: {listed(untuned)}."
    return text


def _listing(tuning: Sweep, final: Sweep, searches: Sequence[Search], layout: Layout) -> str:
    """A cell's final runs are known once its trials are over."""
    states: dict[str, str] = {}
    spaces = []
    for search in searches:
        cell, trials = search.cell, [job for own in search.jobs for job in own]
        others = unsettled(trials, clear=False)
        own = {f"tuning/{job.path.name}": tuning.state(job) if job in others else "diverged" for job in trials}
        states |= own
        if set(own.values()) <= {"finished", "diverged"}:
            jobs = _plan_final(final, cell, _final_settings(search, search.outcome()), layout)
            states |= {f"final/{job.path.name}": final.state(job) for job in jobs}
        else:
            for repeat in expand(layout.repeats):
                states[f"final: {cell.label} {' '.join(str(o.input_line) for o in repeat)}"] = "waiting for tuning"
        keys = [dimension.key for dimension in search.space.dimensions(search.points)]
        spaces.append([cell.label, str(len(search.points)), ", ".join(keys) or "nothing"])
    counts = ", ".join(f"{count} {state}" for state, count in Counter(states.values()).items())
    tables = [aligned(["job", "state"], list(states.items())), aligned(["cell", "trials", "searched"], spaces)]
    return "\n\n".join([*tables, f"{len(states)} jobs: {counts}. Nothing was trained."])
