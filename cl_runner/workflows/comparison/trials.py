"""Sets up the tuning of a comparison: what each cell searches, in trials that never see the test set."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

from cl_runner.config.budget import list_memories
from cl_runner.config.build import split_heldout
from cl_runner.config.compose import Composer
from cl_runner.config.keys import GROUPS, HELDOUT_KEY, Config
from cl_runner.config.overrides import Override, expand
from cl_runner.config.study import name_override
from cl_runner.jobs.plan import Planner
from cl_runner.results.groups import Dimension
from cl_runner.support.errors import UserError
from cl_runner.workflows.comparison.options import Tune
from cl_runner.workflows.comparison.streams import StreamSummaries
from cl_runner.workflows.comparison.table_spec import CellSpec, TableSpec, list_user_set_keys
from cl_runner.workflows.comparison.tuning import Search
from cl_runner.workflows.search_space import UNITS, Entry, Space, read_space

_ANYTIME_PREFIXES = ("anytime_", "min_", "wc_")  # of the metrics that need scores within experiences
_MIN_JOINT_EPOCHS = 5
_JOINT_LENGTH_FACTORS = (1, 2, 4)
_HELDOUT_VALIDATION = 0.3


def reserve_heldout_validation(composer: Composer, table: TableSpec) -> TableSpec:
    """Keep a part of a corpus's held-out sets for tuning. The final runs leave out the same part."""

    def reserve(cell: CellSpec) -> CellSpec:
        dataset = cell.config["dataset"]
        if dataset.get("heldout_validation", 0) is not None or (dataset.get("train") and not dataset.get("heldout")):
            return cell
        overrides = [*cell.overrides, Override.of("dataset.heldout_validation", _HELDOUT_VALIDATION)]
        return replace(cell, overrides=overrides, config=composer.compose([*overrides, *table.first_repeat]))

    return replace(table, cells=list(map(reserve, table.cells)))


def start_searches(
    planner: Planner, table: TableSpec, tune: Tune, streams: StreamSummaries, dry_run: bool
) -> list[Search]:
    """Return each cell's search, with its first round of trials."""
    if not tune.trials:
        return [Search(cell, Space([], {}), tune, planner) for cell in table.cells]
    return [_start_search(planner, table, cell, tune, streams, dry_run) for cell in table.cells]


def _start_search(
    planner: Planner, table: TableSpec, cell: CellSpec, tune: Tune, streams: StreamSummaries, dry_run: bool
) -> Search:
    if cell.config["start_from"] is not None:
        raise UserError("start_from keeps a run's settings, so there is nothing to tune. Add tune.trials=0.")
    composer = planner.composer
    metric = f"val_{tune.metric.removeprefix('val_')}" if tune.metric and not cell.row.is_baseline else None
    # A pooled stream.seed is a seed of the final runs, so in tuning the stream follows the trial's own seed.
    pooled = [Override.of(each.key, None) if each.key == "stream.seed" else each for each in table.repeats[1:]]
    overrides = apply_changes(composer, [*cell.overrides, *pooled], tune.overrides)
    overrides += [name_override(cell.row.name), *_list_trial_overrides(composer, cell, tune, metric)]
    repeats = _with_seeds(overrides, tune.seeds)
    confirming = _with_seeds(overrides, tune.confirm_seeds if tune.quarter else [])
    stops_early = tune.stop_early and tune.quarter > 0
    if streams.has_data or stops_early or not dry_run:  # a dry run downloads nothing just for this
        leaving_out = streams.find_validation_overrides([*repeats, *confirming])
        repeats, confirming = ([[*run, *leaving_out] for run in runs] for runs in (repeats, confirming))
    fixed = list_user_set_keys(composer, [*cell.overrides, *table.first_repeat])
    units = []
    if _may_choose_units(cell, [*fixed, *(override.key for override in tune.overrides)]):
        final_runs = [[*cell.overrides, *repeat] for repeat in expand(table.repeats)]
        units = streams.list_unit_choices(final_runs, [*repeats, *confirming])
    space = _read_cell_space(composer, cell, fixed, tune, units)
    if tune.joint_length and cell.row.baseline == "joint":
        space = _add_joint_length(space, cell, table, tune)
    search = Search(cell, space, tune, planner, repeats, confirming, metric)
    if stops_early:
        search.stops_after = _find_stop([composer.compose(run) for run in repeats], streams)
    search.add_first_round()
    return search


def _find_stop(trials: Sequence[Config], streams: StreamSummaries) -> int | None:
    """Return the `stream.first` that leaves a third of the experiences, or None if they are too few."""

    def count(**changes: int) -> int:
        try:
            return min(len(streams.summarize(config, **changes).units) for config in trials)
        except UserError:
            if not changes:
                raise
            return 0  # none of the first experiences has validation examples

    if (experiences := count()) < 4:
        return None
    first = wanted = max(2, math.ceil(experiences / 3))
    while trials[0]["stream"].get("validated_only") and count(first=first) < wanted:
        first += 1
    return first


def _with_seeds(overrides: Sequence[Override], seeds: Sequence[int]) -> list[list[Override]]:
    return expand([*overrides, Override.of("seed", *seeds)]) if seeds else []


def _may_choose_units(cell: CellSpec, fixed: Sequence[str]) -> bool:
    """Return whether `stream.outputs` is left to the search. Joint training sees all classes, so it has no choice."""
    user_set = {*fixed, *(dimension.key for dimension in cell.searched)}
    lwf = cell.config["method"].get("lwf")
    if lwf is not None and (lwf.get("units") or "method.lwf.units" in user_set):
        return False
    return UNITS not in user_set and not cell.config["stream"].get("outputs") and cell.config["baseline"] != "joint"


def _add_joint_length(space: Space, cell: CellSpec, table: TableSpec, tune: Tune) -> Space:
    """Search the length of joint training, since the stream's epochs are too few for an upper bound.

    A length that the user gives to the joint row alone is kept.
    """
    regime = cell.config["regime"]
    name = "steps" if regime.get("steps") else "epochs"
    key, others = f"regime.{name}", [each for each in table.cells if each.column is cell.column and each is not cell]
    is_taken = key in {entry.key for entry in space.entries} | {override.key for override in tune.overrides}
    if is_taken or all(each.config["regime"].get(name) != regime.get(name) for each in others):
        return space
    shortest = max(
        regime[name], (regime.get("first") or {}).get(name) or 0, _MIN_JOINT_EPOCHS if name == "epochs" else 0
    )
    lengths = Dimension(key, choices=tuple(shortest * factor for factor in _JOINT_LENGTH_FACTORS))
    entries = [*space.entries, Entry(key, lengths)]
    return replace(space, entries=entries, defaults=space.defaults | {key: lengths.choices[-1]})


def _read_cell_space(composer: Composer, cell: CellSpec, fixed: list[str], tune: Tune, units: Sequence[str]) -> Space:
    if cell.config["budget"]["examples"] is not None:
        sized = [f"method.{name}.{key}" for name, key in list_memories(cell.config, composer.user_dirs)]
        for key in {dimension.key for dimension in cell.searched}.intersection(sized):
            raise UserError(f"{key} cannot be searched, since budget.examples sets it. Leave one of them out.")
        fixed = [*fixed, *sized]
    given = [each for each in cell.searched if each.key != UNITS or cell.row.baseline != "joint"]
    space = read_space(composer, cell.config, fixed, given, units)
    searched = {entry.key for entry in space.entries if entry.dimension}
    for key in searched & {override.key for override in tune.overrides}:
        raise UserError(
            f"tune.overrides sets {key}, which is searched. To fix its value, set it for the final runs too."
        )
    for name in cell.config["method"]:
        is_given = any(dimension.key.startswith(f"method.{name}.") for dimension in cell.searched)
        if composer.find_search_space(name) is None and not is_given:
            warnings.warn(
                f"{name} has no search space, so its own settings are not tuned while those of other methods are. "
                f"Write one in search/{name}.yaml of your config folder; an empty file says that it needs none.",
                stacklevel=2,
            )
    return space


def _list_trial_overrides(composer: Composer, cell: CellSpec, tune: Tune, metric: str | None) -> list[Override]:
    """Return the overrides that make a run a trial: it scores the validation split, and measures only the metric."""
    kind = (metric or "").removeprefix("val_")
    is_anytime = kind.startswith(_ANYTIME_PREFIXES)
    if is_anytime and cell.config["evaluation"]["every"] is None:
        raise UserError(f"tune.metric={metric} needs scores within experiences. Add evaluation.every.")
    if (first := cell.config["stream"].get("first")) and (tune.experiences or 0) > first:
        raise UserError(f"tune.experiences={tune.experiences} is more than stream.first={first}. Lower it.")
    needs_all_rows = is_anytime or kind.startswith(("forgetting", "avg_incremental_"))
    values = {
        "evaluation.test": False,
        "evaluation.matrix": "full" if kind == "fwt" else "seen" if needs_all_rows else "last",
        **({} if is_anytime else {"evaluation.every": None}),
        "keep_models": None,
        "evaluation.predictions": None,
        **({HELDOUT_KEY: None} if split_heldout(cell.config["dataset"])[1] else {}),
        "probe": "none",
        "++stream.validation": tune.validation,
        **({} if tune.experiences is None else {"++stream.first": tune.experiences}),
    }
    if cell.config["budget"]["examples"] is not None and _ignores_budget(composer, cell):
        values["budget.examples"] = None  # so that one search serves every budget
    return [Override.of(key, value) for key, value in values.items()]


def _ignores_budget(composer: Composer, cell: CellSpec) -> bool:
    """Return whether the cell has no memory, and no interpolation that refers to the budget."""
    texts = [file.values for file in composer.list_files(cell.overrides)] + [each.text for each in cell.overrides]
    return not list_memories(cell.config, composer.user_dirs) and not re.search(r"\$\{[^}]*budget", repr(texts))


def apply_changes(composer: Composer, overrides: Sequence[Override], changes: Sequence[Override]) -> list[Override]:
    """Add the changes. If they choose another dataset or stream, drop the settings that it does not have."""
    choices = [change for change in changes if change.key in GROUPS]
    config = composer.compose(choices, partial=True) if choices else {}
    replaced = {choice.key for choice in choices}

    def still_applies(override: Override) -> bool:
        group, *path = override.key.split(".")
        return not path or group not in replaced or path[0] in config[group]

    return [*filter(still_applies, overrides), *changes]
