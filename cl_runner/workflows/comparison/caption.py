"""Writes the sentences of a comparison's caption that say how its settings were chosen."""

from collections.abc import Iterator, Mapping, Sequence

from cl_runner.results.groups import RunGroup, Tuning
from cl_runner.results.labels import listed, metric_label, setting_label
from cl_runner.workflows.comparison.options import Tune
from cl_runner.workflows.comparison.table_spec import CellSpec, TableSpec
from cl_runner.workflows.comparison.tuning import Search
from cl_runner.workflows.search_space import UNITS


def describe_protocol(
    tune: Tune, table: TableSpec, searches: Sequence[Search], groups: Mapping[CellSpec, RunGroup]
) -> str:
    """Describe the memory budget and the tuning. `groups` holds each cell's final runs."""
    tuned = {group: group.tuning for group in groups.values() if group.tuning and group.tuning.winner}
    if not tuned:
        return " ".join([*_describe_budget(table), "No setting was tuned."])
    sentences = [*_describe_budget(table), _describe_selection(tune, tuned)]
    if tune.defaults_first:
        sentences.append("The first trial has the defaults.")
    sentences += _describe_rounds(tune, [each for each in searches if groups.get(each.cell) in tuned])
    if tune.extra_trials:
        more = _count(tune.extra_trials, "extra trial")
        sentences.append(f"Where the best value was the highest or lowest, up to {more} went on beyond it.")
    if any(UNITS in trial.values for tuning in tuned.values() for trial in tuning.trials):
        sentences.append("The units of the loss are tuned with the other settings.")
    elif all(_trains_all_units(cell) for cell in table.cells):
        sentences.append("The loss covers all output units.")
    if any(search.cell.row.baseline == "joint" and search.tunes_length for search in searches):
        sentences.append("The length of joint training is tuned too.")
    planned = {groups[each.cell]: len(each.points) - each.extra for each in searches if groups.get(each.cell) in tuned}
    if fewer := [f"{group.label} has {count}" for group, count in planned.items() if count < tune.trials]:
        sentences.append(f"Where there are fewer settings, all were tried: {listed(fewer)}.")
    if untuned := [group.label for group in groups.values() if group not in tuned]:
        sentences.append(f"Not tuned: {listed(untuned)}.")
    return " ".join(sentences)


def _describe_rounds(tune: Tune, searches: Sequence[Search]) -> Iterator[str]:
    stopped = [search for search in searches if search.stops_after]
    whole = [search for search in searches if not search.stops_after]
    confirmed = tune.confirm_seeds and f"also ran with {_list_seeds(tune.confirm_seeds)}, and their means decided."
    if stopped:
        counts = " or ".join(map(str, sorted({search.stops_after or 0 for search in stopped})))
        yield f"All but the best {tune.quarter} were stopped after {counts} experiences."
        if stopped[0].finalists:
            yield f"The best {stopped[0].finalists} of the rest {confirmed}"
        if whole:
            yield "On a stream of under four experiences, no trial was stopped."
    if whole and whole[0].finalists:
        yield f"{'There, the' if stopped else 'The'} best {whole[0].finalists} {confirmed}"


def _trains_all_units(cell: CellSpec) -> bool:
    stream, lwf = cell.config["stream"], cell.config["method"].get("lwf", {})
    return (stream.get("scenario"), stream.get("outputs"), lwf.get("units") or "all") == ("class", "all", "all")


def _describe_selection(tune: Tune, tuned: Mapping[RunGroup, Tuning]) -> str:
    first = min(tuned, key=lambda group: group.row.is_baseline)  # a baseline may be tuned by another metric
    metric = metric_label(tuned[first].metric, first.score).removesuffix(" (%)")
    text = f"Each cell's settings are the best of {_count(tune.trials, 'quasi-random trial')} by {metric}, "
    text += f"on a held-out {100 * tune.validation:g}% of the training data"
    if tuned[first].metric.startswith("val_net_"):
        text += " and on a part of each held-out set that the final runs leave out"
    text += f", with {_list_seeds(tune.seeds)}"
    if tune.experiences:
        text += f", on the first {tune.experiences} experiences"
    if tune.overrides:
        text += f", in another setting ({', '.join(setting_label(each.key, each.value) for each in tune.overrides)})"
    return text + "; the test set played no part in the choice."


def _describe_budget(table: TableSpec) -> Iterator[str]:
    """Yield a sentence on the budget, unless all runs have the same one, which the caption lists anyway."""
    in_settings = {cell.config["budget"]["examples"] for cell in table.cells if not cell.row.is_baseline}
    if not table.budgets or (len(in_settings) == 1 and None not in in_settings):
        return
    if len(set(table.budgets.values())) == 1:
        yield f"Each method's memory holds at most {max(table.budgets.values())} stored examples."
    else:
        limits = [f"{budget} stored examples ({column.label})" for column, budget in table.budgets.items()]
        yield f"Each method's memory holds at most {listed(limits)}."


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _list_seeds(seeds: Sequence[int]) -> str:
    return f"{'seed' if len(seeds) == 1 else 'seeds'} {listed(map(str, seeds))}"
