"""Runs a comparison: it tunes each cell on validation data, and then runs the winners on fresh seeds."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cl_runner.config.build import build_parts, forget_dataset, load_dataset, split_heldout
from cl_runner.config.compose import Composer
from cl_runner.config.overrides import Override, expand, find_last
from cl_runner.config.request import Request
from cl_runner.config.study import name_override
from cl_runner.config.sweep_settings import resolve_out, warn_unused_settings
from cl_runner.jobs.executor import Executor, open_sweep
from cl_runner.jobs.job import Job, Outcome, check_settings
from cl_runner.jobs.plan import Plan, Planner
from cl_runner.jobs.reporting import describe_states, print_dry_run
from cl_runner.metrics.score import Score
from cl_runner.results.comparison import ALL_COSTS, Comparison
from cl_runner.results.comparison_report import write_comparison
from cl_runner.results.groups import TRADE_OFF, RunGroup, Tuning
from cl_runner.results.labels import value_text
from cl_runner.results.table import Table
from cl_runner.storage.failures import read_failures
from cl_runner.storage.heldout import heldout_metric
from cl_runner.storage.loading import Run, read_run
from cl_runner.storage.state import RunState
from cl_runner.support.checks import suggestion
from cl_runner.support.console import print_notes
from cl_runner.support.errors import UnusableRun, UserError
from cl_runner.workflows.comparison.budget import add_default_budget
from cl_runner.workflows.comparison.caption import describe_protocol
from cl_runner.workflows.comparison.chosen import write_chosen
from cl_runner.workflows.comparison.options import Options, split_options
from cl_runner.workflows.comparison.rounds import Rounds
from cl_runner.workflows.comparison.streams import StreamSummaries
from cl_runner.workflows.comparison.table_spec import CellSpec, TableSpec, read_table_spec
from cl_runner.workflows.comparison.trials import reserve_heldout_validation, start_searches
from cl_runner.workflows.comparison.tuning import Search
from cl_runner.workflows.comparison.variants import Tuned, Variants
from cl_runner.workflows.search_space import to_overrides


@dataclass(frozen=True)
class ComparisonSpec:
    """What a command of cl-compare asks for."""

    composer: Composer
    options: Options
    table: TableSpec
    streams: StreamSummaries
    command: str | None = None  # as it was typed, for report.html


def compare(request: Request, command: str | None = None) -> int:
    """Run cl-compare, and return its exit status."""
    spec = replace(read_comparison(request), command=command)
    out = resolve_out(request.composer, [[*cell.overrides, *spec.table.first_repeat] for cell in spec.table.cells])
    with open_sweep(request.hydra, out, request.dry_run) as executor:
        run_comparison(spec, executor, executor.out)
    return executor.exit_status


def read_comparison(request: Request) -> ComparisonSpec:
    """Sort a command's keys into the table's rows, columns and repeats, and give all rows the same memory budget."""
    if request.is_search:
        raise UserError("cl-compare draws its own trials. Leave out hydra/sweeper.")
    if find_last(request.overrides, "name"):
        raise UserError("name= would give all rows one name. Name the rows in a study.")
    assert request.grids is not None
    composer = request.composer
    options, grids = split_options([[*request.comparison_keys, *grid] for grid in request.grids])
    table = read_table_spec(composer, grids, options)
    _check_unused_keys(composer, table, options)
    options.style.match_latex_names(table.rows)  # a mistake in them must not wait for the end of training
    table = reserve_heldout_validation(composer, table) if options.tune.trials else table
    forget_dataset()
    streams = StreamSummaries(composer)
    return ComparisonSpec(composer, options, add_default_budget(composer, table, streams), streams)


def run_comparison(spec: ComparisonSpec, executor: Executor, out: Path) -> Comparison | None:
    """Run the trials in `out/tuning` and the winners in `out/final`. Return the comparison if a final run finished."""
    if any(out.glob("*/run.json")):
        raise UserError(f"{out} holds a sweep of cl-runner. Give the comparison another out=.")
    tuning, final = Planner(spec.composer, out / "tuning"), Planner(spec.composer, out / "final")
    if not (tuning.out.exists() or final.out.exists()):
        executor.warm_up(len(spec.table.cells) * max(spec.options.tune.trials, len(expand(spec.table.repeats))))
    searches = start_searches(tuning, spec.table, spec.options.tune, spec.streams, executor.dry_run)
    if spec.options.tune.trials and spec.options.tune.stop_early and not any(each.stops_after for each in searches):
        warnings.warn("tune.stop_early plays no part, since it needs 8 trials and 4 experiences.", stacklevel=2)
    _check_before_training(spec, searches, final)
    variants = Variants(spec.composer, spec.table, spec.options, out)
    variants.check()
    if executor.dry_run:
        _print_dry_run(spec.table, searches, final, variants)
        return None
    if not _tune(executor, tuning, final, searches, spec.table):
        return None
    return _run_winners(executor, final, searches, spec, variants)


def list_metrics(score: Score) -> list[str]:
    """Return every metric that a run with this score may have."""
    prefixes = ("", "learning_", "avg_incremental_", "task_", "val_", "anytime_", "min_", "wc_", "net_")
    others = ["bwt", "fwt", "forgetting", "pooled_acc", "avg_incremental_pooled_acc", "online_acc", *TRADE_OFF]
    return [prefix + score.column for prefix in prefixes] + others


def _check_unused_keys(composer: Composer, table: TableSpec, options: Options) -> None:
    warn_unused_settings(composer, [cell.overrides for cell in table.cells], [cell.config for cell in table.cells])
    if not options.tune.trials:
        for key in (dimension.key for cell in table.cells for dimension in cell.searched):
            raise UserError(f"{key} has a search space, and tune.trials=0 searches nothing. Give it one value.")
        for key in options.given:
            if key.startswith("tune.") and getattr(options.tune, key.removeprefix("tune.")):
                warnings.warn(f"{key} plays no part, since tune.trials=0.", stacklevel=2)


def _check_before_training(spec: ComparisonSpec, searches: Sequence[Search], final: Planner) -> None:
    """Check the trials, the final runs and the metrics' names, so that no mistake waits for the end of tuning."""
    untuned = [search.cell for search in searches if not search.jobs]
    jobs = [job for cell in untuned for job in _make_final_jobs(final, cell, cell.overrides, spec.table)]
    new = [job for job in jobs if final.read_status(job).state is RunState.NEW]
    new += [job for each in searches for job in each.planned_jobs if each.read_state(job) is RunState.NEW]
    for cell in (cell for cell in spec.table.cells if split_heldout(cell.config["dataset"])[1]):
        spec.streams.summarize(cell.config)  # it refuses a held-out set that does not fit
    if not new and final.out.exists():
        return  # these jobs were checked when they first ran
    for job in new:
        check_settings(job)
    known: list[str] = []
    of_heldout: list[str] = []
    for cell in spec.table.cells:
        check_settings(Job.of(cell.config, final.out, spec.composer.user_dirs))
        with warnings.catch_warnings(action="ignore"):
            score = Score.of(build_parts(cell.config)["objective"].score)
        known += list_metrics(score)
        if split_heldout(cell.config["dataset"])[1]:
            of_heldout += [heldout_metric(data.name, score.column) for data in load_dataset(cell.config).heldout]
    tune_metric, in_tuning = (
        spec.options.tune.metric,
        [name for name in known if not name.startswith(("val_", "online_"))],
    )
    if tune_metric and tune_metric.removeprefix("val_") not in in_tuning:
        names = {f"val_{name}" for name in in_tuning}
        raise UserError(f"There is no tune.metric={tune_metric}. {suggestion(tune_metric, names)}")
    for metric in spec.options.metrics:
        if metric not in (*known, *of_heldout, *ALL_COSTS):
            raise UserError(f"There is no metric {metric}. {suggestion(metric, {*known, *of_heldout, *ALL_COSTS})}")


def _tune(executor: Executor, tuning: Planner, final: Planner, searches: Sequence[Search], table: TableSpec) -> bool:
    """Run the searches. Return False if an error has stopped them."""

    def plan_final_runs(search: Search) -> Plan:
        overrides = _list_final_overrides(search, search.summarize())
        return final.make_plan(_make_final_jobs(final, search.cell, overrides, table))

    repeats = len(expand(table.repeats))
    if trial_runs := len({job.folder for search in searches for job in search.planned_jobs}):
        print(
            f"Tuning, on validation data: {trial_runs} trial runs, and a few more around the best. "
            f"Then come {len(table.cells) * repeats} final runs.",
            flush=True,
        )
    return Rounds(executor, tuning, searches, plan_final_runs, repeats).run()


def _run_winners(
    executor: Executor, final: Planner, searches: Sequence[Search], spec: ComparisonSpec, variants: Variants
) -> Comparison | None:
    table, options, out = spec.table, spec.options, final.out.parent
    tunings = {search.cell: search.summarize() for search in searches}
    settings = {search.cell: _list_final_overrides(search, tunings[search.cell]) for search in searches}
    jobs = {cell: _make_final_jobs(final, cell, overrides, table) for cell, overrides in settings.items()}
    write_chosen(settings, table.repeats, out)
    if any(tunings.values()):
        print(f"\n{_format_winners(tunings)}\n")
    notes = list(dict.fromkeys(text for search in searches for text in search.list_warnings(tunings[search.cell])))
    for text in notes:
        warnings.warn(text, stacklevel=2)
    notes += dict.fromkeys(text for search in searches for text in search.list_notes(tunings[search.cell]))

    print("Final runs, on the test set.", flush=True)
    executor.run(final.make_plan(job for repeats in jobs.values() for job in repeats))
    variants.plan({cell: Tuned(settings[cell], jobs[cell], tunings[cell]) for cell in jobs})
    variants.run(executor)

    groups = _read_groups(executor, jobs, tunings)
    in_final = {note for group in groups.values() for run in group.runs for note in run.record.get("data_notes") or []}
    in_tuning = (note for search in searches for note in search.list_data_notes(tunings[search.cell]))
    notes += dict.fromkeys(f"In tuning: {note}" for note in in_tuning if note not in in_final)
    rows = {cell.row: group.row for cell, group in groups.items()}
    comparison = Comparison(
        list(rows.values()),
        table.columns,
        list(groups.values()),
        rows[table.reference],
        options.metrics,
        options.pool,
        describe_protocol(options.tune, table, searches, groups),
        notes,
        options.style,
    )
    ablation, curves = variants.read_ablation(groups, executor), variants.read_curves(groups, executor)
    report = write_comparison(comparison, out, command=spec.command, ablation=ablation, curves=curves)
    print(f"\n{report.text}")
    print_notes(report.data_notes)
    print(f"\nThe table, its figures and chosen.yaml are in {out}. To share them, send report.html")
    return comparison if comparison.runs else None


def _list_final_overrides(search: Search, tuning: Tuning | None) -> list[Override]:
    winner = to_overrides(tuning.winner.values, search.space) if tuning and tuning.winner else []
    return [*search.cell.overrides, *winner]


def _make_final_jobs(final: Planner, cell: CellSpec, overrides: Sequence[Override], table: TableSpec) -> list[Job]:
    jobs = final.make_jobs([[*overrides, name_override(cell.row.name), *repeat] for repeat in expand(table.repeats)])
    if len({job.folder for job in jobs}) < len(jobs):
        swept = " ".join(override.text for override in table.repeats)
        raise UserError(f"{swept} gives {cell.label} the same run twice, and a repeat counts once. Give each once.")
    return jobs


def _read_groups(
    executor: Executor, jobs: Mapping[CellSpec, Sequence[Job]], tunings: Mapping[CellSpec, Tuning | None]
) -> dict[CellSpec, RunGroup]:
    """Read each cell's final runs. A cell stays in the table even if all of its runs have failed."""
    groups = {}
    for cell, repeats in jobs.items():
        runs: dict[Hashable, Run] = {}
        for number, folder in enumerate(job.folder for job in repeats):
            if folder not in executor.failures:
                try:
                    runs[number] = read_run(folder)
                except UnusableRun as reason:
                    executor.failures[folder] = Outcome(folder, RunState.FAILED, f"The run is left out: {reason}.")
        row = cell.row
        if all(_is_one_joint_pass(jobs[other][0].settings) for other in jobs if other.row == row):
            row = replace(row, label=f"{row.label} (one pass)")
        failures = read_failures(job.folder for job in repeats)
        groups[cell] = RunGroup(row, cell.column, runs, len(repeats) - len(runs), tunings[cell], failures)
    return groups


def _is_one_joint_pass(settings: Mapping[str, Any]) -> bool:
    """Return whether a run is joint training for a single epoch. That is not an upper bound, so its label says so."""
    epochs = [settings.get(f"regime.{key}") for key in ("epochs", "first.epochs")]
    counts_steps = "regime.steps" in settings or "regime.first.steps" in settings
    return settings.get("baseline") == "joint" and not counts_steps and set(epochs) <= {1, None}


def _format_winners(tunings: Mapping[CellSpec, Tuning | None]) -> str:
    rows = []
    for cell, tuning in tunings.items():
        if tuning and tuning.winner:
            values = " ".join(f"{key}={value_text(value)}" for key, value in tuning.winner.values.items())
            rows.append([cell.label, f"{tuning.metric} {tuning.winner.score:.4f}", values])
    return Table(["cell", "best trial", "chosen settings"], rows).text()


def _print_dry_run(table: TableSpec, searches: Sequence[Search], final: Planner, variants: Variants) -> None:
    """List the jobs that are known by now. Each round of a search is known once the rounds before it have ended."""
    states: dict[str, str] = {}
    spaces, tuned = [], {}
    for search in searches:
        cell = search.cell
        while search.has_ended() and search.add_next_round():
            pass
        states |= describe_states(search.planner.make_plan(search.planned_jobs), "tuning/")
        states |= {f"tuning/{job.folder.name}": "refused" for job in search.list_refused()}
        if search.has_ended():
            overrides = _list_final_overrides(search, tuning := search.summarize())
            jobs = _make_final_jobs(final, cell, overrides, table)
            tuned[cell] = Tuned(overrides, jobs, tuning)
            states |= describe_states(final.make_plan(jobs), "final/")
        else:
            for repeat in expand(table.repeats):
                states[f"final: {cell.label} {' '.join(override.text for override in repeat)}"] = "waiting for tuning"
        keys = [dimension.key for dimension in search.space.list_dimensions(search.points)]
        spaces.append([cell.label, str(len(search.points) + len(search.waiting)), ", ".join(keys) or "nothing"])
    variants.plan(tuned)
    states |= describe_states(variants.planner.make_plan(variants.jobs), "variants/")
    print_dry_run(states, Table(["cell", "trials", "searched"], spaces))
