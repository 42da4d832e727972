"""Reads the keys of cl-compare that are not settings of a run, such as `tune`, `reference` and `metrics`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from cl_runner.config.keys import COMPARISON_KEYS, flatten, join_key
from cl_runner.config.overrides import Kind, Override, parse
from cl_runner.results.comparison import TableStyle
from cl_runner.support.checks import Count, Natural, Range, check, check_arguments
from cl_runner.support.errors import UserError

_CONFIRM_SEEDS = (1001, 1002)
_LIST_KEYS = ("tune.seeds", "tune.confirm_seeds", "pool", "columns", "metrics", "latex_names", "ablate")
_OVERRIDES = "tune.overrides"
_NEVER_IN_TUNING = ("regularizer", "baseline", "name", "out", "evaluation.test", "experiment")
# tune.overrides cannot set these either, since each has a key of its own.
_TUNE_KEY_FOR = {"seed": "tune.seeds", "stream.validation": "tune.validation", "stream.first": "tune.experiences"}


@dataclass(frozen=True)
class Tune:
    """How cl-compare tunes each cell of its table.

    Args:
        trials: The number of settings that are tried for each cell. With 0, nothing is tuned.
        seeds: The seeds on which every trial runs. They must differ from the seeds of the final runs.
        validation: The fraction of the training data that is held out to score the trials.
        experiences: Tune on only this many of the first experiences. Null uses all of them.
        overrides: Settings for the trials alone, such as `tune.overrides.dataset=fashion_mnist`.
        metric: The validation metric that scores a trial, such as `val_forgetting`. Null is the final validation
            score.
        extra_trials: The most trials that a cell gets on top of `trials`, to search past the end of a range.
        defaults_first: Whether the first trial has the method's default settings.
        joint_length: Whether the joint row's number of epochs or steps is tuned too. If false, it trains for the
            stream's epochs.
        confirm_seeds: More seeds for the best quarter of the trials, if there are at least 8 trials. Unless this key
            or `seeds` is given, they are 1001 and 1002.
        stop_early: Whether the trials first run on a third of the experiences, and only the best quarter go on to the
            whole stream. It needs at least 8 trials and 4 experiences.
    """

    trials: Natural = 16
    seeds: list[Natural] = field(default_factory=lambda: [1000])
    validation: Annotated[float, Range(above=0, below=1)] = 0.1
    experiences: Count | None = None
    overrides: Sequence[Any] = ()
    metric: str | None = None
    extra_trials: Natural = 8
    defaults_first: bool = True
    joint_length: bool = True
    confirm_seeds: list[Natural] = field(default_factory=list)
    stop_early: bool = False

    @property
    def quarter(self) -> int:
        """A quarter of the trials, if that is at least two, and else 0."""
        return self.trials // 4 if self.trials >= 8 else 0


@dataclass(frozen=True)
class Sensitivity:
    key: str
    values: Sequence[Any]  # empty for values across the key's search range


@dataclass(frozen=True)
class Options:
    tune: Tune
    reference: str | None  # the row that the others are tested against; None is the first
    pool: list[str]  # the keys, beside the seed, whose values are repeats
    metrics: list[str]  # those that the table shows; an empty list leaves the choice to it
    style: TableStyle
    given: list[str]  # the keys that the user gave
    columns: Sequence[str] = ()  # the keys in which a study's rows of one name differ, as the cells of one row
    ablate: Sequence[Sequence[Override]] = ()  # the changes of each ablated row
    sensitivity: Sensitivity | None = None


def split_options(grids: Sequence[Sequence[Override]]) -> tuple[Options, list[list[Override]]]:
    """Return the command's own options, and each row's overrides without them."""
    by_row = [[override for override in grid if _is_option(override)] for grid in grids]
    for row in by_row:
        for text in {override.text for override in row} ^ {override.text for override in by_row[0]}:
            raise UserError(f"{text} is in only some rows, and all are treated alike. Put it in the study's overrides.")
    rest = [[override for override in grid if not _is_option(override)] for grid in grids]
    values: dict[str, Any] = {}
    in_tuning: list[Override] = []
    for key, value in (pair for override in by_row[0] for pair in _list_pairs(override)):
        if key.startswith(_OVERRIDES):
            in_tuning += _read_tuning_overrides(key, value)
            values[_OVERRIDES] = in_tuning
        elif key == "tune" or ("." in key and not key.startswith("tune.")):
            raise UserError(f"There is no setting {key}. cl-compare --help lists the command's keys.")
        else:
            values[key] = value
    tune = _read_tune({key.removeprefix("tune."): value for key, value in values.items() if "." in key}, rest)
    reference, pool, metrics = values.get("reference"), values.get("pool", []), values.get("metrics", [])
    check("pool", pool, list[str])
    check("metrics", metrics, list[str])
    name = "+".join(sorted(map(str, reference))) if isinstance(reference, list) else reference
    pool = [key for key in pool if key != "seed"]
    style = {each.name: values[each.name] for each in fields(TableStyle) if values.get(each.name) is not None}
    check_arguments(TableStyle, style)
    check("columns", values.get("columns", []), list[str])
    further = values.get("columns", []), _read_ablate(values.get("ablate", [])), _read_sensitivity(values)
    name = None if name is None else str(name)
    return Options(tune, name, pool, metrics, TableStyle(**style), list(values), *further), rest


def _read_ablate(entries: Sequence[Any]) -> list[list[Override]]:
    """Read the changes of each ablated row. An entry with several has spaces between them."""
    rows = []
    for entry in entries:
        if not isinstance(entry, str) or "=" not in entry:
            raise UserError(f"ablate has {entry}. Give each change with its value: 'ablate=[method.ewc.weight=0]'.")
        rows.append([parse(line) for line in re.split(r"\s+(?=\+*[\w./]+=)", entry.strip())])
        for change in rows[-1]:
            if change.is_sweep or change.is_hydra or change.is_delete or _is_option(change):
                raise UserError(f"ablate has {change.text}. Give one value of a run's setting in each entry.")
    return rows


def _read_sensitivity(values: dict[str, Any]) -> Sensitivity | None:
    """Read `sensitivity=KEY`, or `sensitivity=KEY=A,B,C`."""
    text = values.get("sensitivity")
    check("sensitivity", text, str | None)
    if text is None:
        return None
    if "=" not in text:
        return Sensitivity(text, ())
    override = parse(text)
    given = override.list_values()
    return Sensitivity(override.key, [value for n, value in enumerate(given) if value not in given[:n]])


def _is_option(override: Override) -> bool:
    return override.key.partition(".")[0] in COMPARISON_KEYS


def _read_tune(given: dict[str, Any], grids: Sequence[Sequence[Override]]) -> Tune:
    arguments: dict[str, Any] = {"overrides": []} | given
    check_arguments(Tune, arguments, "tune.")
    if given.get("seeds") == []:
        raise UserError("tune.seeds is empty. Give at least one seed, or tune.trials=0.")
    if "seeds" not in given and "confirm_seeds" not in given:
        sweeps = {each.text: each for grid in grids for each in grid if each.key in ("seed", "stream.seed")}
        final_seeds = [seed for override in sweeps.values() for seed in override.list_values()]
        arguments["confirm_seeds"] = [seed for seed in _CONFIRM_SEEDS if seed not in final_seeds]
    tune = Tune(**arguments)
    for seed in set(tune.confirm_seeds).intersection(tune.seeds):
        raise UserError(f"{seed} is in both tune.seeds and tune.confirm_seeds. Confirm the trials on other seeds.")
    return tune


def _list_pairs(override: Override) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key that the override sets, with its value. A list loses its repeated items."""
    key = override.key
    if override.is_delete or (override.is_sweep and key not in _LIST_KEYS) or override.kind is Kind.INTERVAL:
        raise UserError(f"{override.text} is not allowed. Give {key} one value.")
    for path, value in flatten(override.list_values() if override.is_sweep else override.value, (key,)):
        if join_key(path) in _LIST_KEYS:
            items = value if isinstance(value, list) else [] if value is None else [value]
            value = [item for position, item in enumerate(items) if item not in items[:position]]
        yield join_key(path), value


def _read_tuning_overrides(key: str, value: Any) -> list[Override]:
    """Read `tune.overrides.KEY=VALUE`, or `tune.overrides=[KEY=VALUE,...]`."""
    if key != _OVERRIDES:
        overrides = [Override.of(key.removeprefix(f"{_OVERRIDES}."), value)]
    else:
        lines = [value] if isinstance(value, str) else value or []
        check(_OVERRIDES, lines, list[str])
        overrides = [parse(line) for line in lines]
    for override in overrides:
        name = override.key
        if override.is_sweep:
            raise UserError(f"{_OVERRIDES} takes one value for each key, and has {override.text}.")
        if name in _TUNE_KEY_FOR:
            raise UserError(f"{_OVERRIDES} cannot set {name}. Use {_TUNE_KEY_FOR[name]}.")
        if name in _NEVER_IN_TUNING or override.is_hydra:
            raise UserError(f"{_OVERRIDES} cannot set {name}. Leave it out there.")
    return overrides
