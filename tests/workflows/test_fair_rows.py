"""What gives every row of a comparison a fair chance: its loss units, its memory, its length and its trials."""

import json
import math
import sys
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import composer, contents, info, parse

from cl_runner.cli import compare
from cl_runner.config.request import read_request
from cl_runner.jobs import worker
from cl_runner.jobs.plan import Planner
from cl_runner.metrics.score import ACCURACY
from cl_runner.results.figures import comparison as comparison_plots
from cl_runner.workflows.comparison import tuning as search
from cl_runner.workflows.comparison.compare import read_comparison
from cl_runner.workflows.comparison.trials import start_searches

TINY = ["stream.experiences=2", "stream.samples=40", "model.hidden=[16]", "seed=0"]
PLAIN = ["stream.outputs=all", "budget.examples=null"]


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr(comparison_plots, "write_comparison_plots", lambda *_: [])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments, status=0):
        outcome = cli(*arguments, main=compare.main)
        assert outcome.status == status, outcome.err
        return outcome

    return command


def comparison_of(*lines):
    return read_comparison(read_request(composer(), map(parse, lines), multirun=True))


def planned(*lines):
    """Each cell's search, by its label."""
    spec = comparison_of(*lines)
    searches = start_searches(Planner(composer(), Path("nowhere")), spec.table, spec.options.tune, spec.streams, True)
    return {each.cell.label: each for each in searches}


@pytest.fixture
def searched(monkeypatch):
    """Searches one cell to its end without training. The score is a function of a run's settings, or NaN."""

    run = SimpleNamespace(score=ACCURACY, final=len, metrics={}, warnings=[])

    def finish(score, *lines):
        monkeypatch.setattr(search, "read_scores", lambda jobs, metric: [score(job.settings) for job in jobs])
        monkeypatch.setattr(search, "read_run", lambda path: run)
        (own,) = planned("tune.metric=val_acc", *lines).values()
        while own.add_next_round():
            pass
        return own, own.summarize()

    return finish


def near(key, best):
    return lambda settings: -abs(math.log(settings[key] / best))


@pytest.mark.parametrize(("best", "space"), [(0.3, "interval(1e-4,1e-3)"), (1e-6, "interval(0.01,1)")])
def test_the_search_goes_on_until_the_winner_lies_inside(searched, best, space):
    own, tuning = searched(near("regime.lr", best), *PLAIN, f"regime.lr=tag(log,{space})", "tune.extra_trials=12")
    rates, chosen = [point["regime.lr"] for point in own.points], tuning.winner.values["regime.lr"]
    assert best / 2 < chosen < best * 2 and min(rates) < chosen < max(rates)
    assert not [*own.list_notes(tuning), *own.list_warnings(tuning)]
    assert (tuning.dimensions[0].low, tuning.dimensions[0].high) in ((1e-4, max(rates)), (min(rates), 1))


@pytest.mark.parametrize(
    ("lines", "key", "sign", "extra"),
    [
        ("regularizer=gdumb", "method.gdumb.passes", 1, [80, 160, 320]),
        ("regularizer=er", "method.er.batch_size", -1, [3, 1]),
        ("regularizer=ewc method.ewc.weight=1 method.ewc.mode=online", "method.ewc.decay", 1, []),
        ("regularizer=gpm method.gpm.first_threshold=0.9", "method.gpm.threshold", 1, [0.9985, 0.99925, 0.999625]),
        ("regularizer=gem", "method.gem.margin", -1, []),
        ("model.dropout=choice(0.1,0.6)", "model.dropout", 1, [0.8, 0.9, 0.95]),
        ("regularizer=er method.er.batch_size=5 method.er.buffer=choice(10,20)", "method.er.buffer", 1, []),
    ],
)
def test_it_stays_within_valid_values_and_the_extra_trials(searched, lines, key, sign, extra):
    own, tuning = searched(lambda s: sign * s[key], *PLAIN, "regime.lr=0.1", "tune.extra_trials=3", *lines.split())
    assert [point[key] for point in own.points[len(own.points) - own.extra :]] == pytest.approx(extra, abs=1e-4)
    assert ["within tune.extra_trials=3" in note for note in own.list_notes(tuning)] == [True] * (len(extra) == 3)


def test_a_plateau_costs_one_trial_and_a_tie_none(searched):
    lines = [*PLAIN, "regularizer=gdumb", "regime.lr=0.1"]
    own, tuning = searched(lambda settings: min(settings["method.gdumb.passes"], 40), *lines)
    assert (own.extra, tuning.winner.values) == (1, {"method.gdumb.passes": 40})
    own, tuning = searched(lambda settings: 0.5, *lines)
    assert (own.extra, tuning.winner.values) == (0, {"method.gdumb.passes": 20})
    assert "all 3 trials scored the same, so it keeps its defaults" in next(own.list_warnings(tuning))


def test_a_score_that_is_lucky_on_one_seed_does_not_win(searched):
    def score(settings):
        is_lucky = settings["regime.lr"] > 0.3 and settings["seed"] == 1000
        return 0.1 if is_lucky else near("regime.lr", 0.1)(settings)

    own, tuning = searched(score, *PLAIN)
    assert tuning.winner.values == {"regime.lr": 0.1}
    assert sorted(len(jobs) for jobs in own.jobs) == [1] * 12 + [3] * 4
    assert searched(score, *PLAIN, "tune.seeds=1000")[1].winner.values["regime.lr"] > 0.3


def test_harder_confirming_seeds_do_not_favour_the_trials_that_lack_them(searched):
    own, tuning = searched(lambda settings: near("regime.lr", 0.1)(settings) - 100 * (settings["seed"] > 1000), *PLAIN)
    assert tuning.winner.values == {"regime.lr": 0.1}
    assert sorted(len(jobs) for jobs in own.jobs) == [1] * 12 + [3] * 4


def test_a_trial_with_a_diverged_seed_cannot_win(searched):
    def score(settings):
        return math.nan if settings["regime.lr"] > 0.09 and settings["seed"] == 1002 else settings["regime.lr"]

    own, tuning = searched(score, *PLAIN)
    rates = [point["regime.lr"] for point in own.points]
    assert tuning.winner.values["regime.lr"] == max(rate for rate in rates if rate <= 0.09) < max(rates)


def whole_stream_rates(own):
    finished = [jobs[0].settings for jobs in own.jobs if "stream.first" not in jobs[0].settings]
    return sorted(settings["regime.lr"] for settings in finished)


@pytest.mark.parametrize(("line", "first"), [("stream.experiences=10", 4), ("tune.experiences=4", 2)])
def test_the_best_quarter_go_on_and_the_whole_stream_decides(searched, line, first):
    def score(settings):  # the short stream is easier, and favours high rates
        return 10 + settings["regime.lr"] if settings.get("stream.first") == first else -settings["regime.lr"]

    own, tuning = searched(score, *PLAIN, "stream=permuted", line, "tune.stop_early=true", "tune.extra_trials=0")
    rates = sorted(point["regime.lr"] for point in own.points)
    assert sorted(trial.values["regime.lr"] for trial in tuning.trials if not trial.stopped_early) == rates[-4:]
    assert (tuning.winner.values["regime.lr"], tuning.winner.score) == (rates[-4], -rates[-4])
    assert sorted(len(jobs) for jobs in own.jobs) == [1] * 14 + [3] * 2
    assert (len(own.trial_jobs), own.jobs_later) == (16 + 4 + 2 * 2, 0)


def test_the_next_quarter_go_on_if_the_first_all_diverge_later(searched):
    lines = [*PLAIN, "tune.stop_early=true", "tune.extra_trials=0"]
    rates = sorted(point["regime.lr"] for point in planned(*lines)["none"].points)

    def score(settings):
        return (
            math.nan if settings["regime.lr"] >= rates[-4] and "stream.first" not in settings else settings["regime.lr"]
        )

    own, tuning = searched(score, *lines)
    assert whole_stream_rates(own) == rates[-8:]
    assert tuning.winner.values["regime.lr"] == rates[-5]


@pytest.mark.parametrize("line", ["stream.first=3", "tune.trials=7"])
def test_a_short_stream_or_few_trials_are_not_stopped(searched, line):
    score = near("regime.lr", 0.1)
    plain, stopping = (searched(score, *PLAIN, line, f"tune.stop_early={on}")[0] for on in ("false", "true"))
    assert [job.folder for job in stopping.trial_jobs] == [job.folder for job in plain.trial_jobs]


def test_a_tie_among_the_trials_that_went_on_does_not_claim_the_defaults(searched):
    def score(settings):
        return settings["regime.lr"] if "stream.first" in settings else 0.5

    own, tuning = searched(score, *PLAIN, "tune.stop_early=true", "tune.trials=8", "tune.extra_trials=0")
    assert tuning.winner.values != own.points[0]
    assert not list(own.list_warnings(tuning))


def test_the_stop_counts_only_experiences_with_validation_examples(tmp_path):
    y = np.repeat(np.arange(12), [2] * 4 + [40] * 8)
    np.savez(path := tmp_path / "tiny.npz", x=np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None], y=y)
    lines = ["dataset=npz", f"dataset.path={path}", "stream.experiences=6", "tune.stop_early=true", *PLAIN]
    assert planned(*lines)["none"].stops_after == 2 + 2


def test_a_setting_without_effect_in_tuning_keeps_its_default(searched):
    own, tuning = searched(near("regime.lr", 0.02), *PLAIN, "regularizer=ewc", "tune.experiences=1")
    assert tuning.winner.values["method.ewc.weight"] == 10 and 0.015 < tuning.winner.values["regime.lr"] < 0.025
    assert list(own.list_warnings(tuning)) == ["ewc: method.ewc.weight had no effect in tuning, so it stays at 10."]


def test_the_later_trials_have_the_units_that_won_the_first_round(searched):
    own, _ = searched(lambda s: (s["stream.outputs"] == "seen") + near("regime.lr", 0.1)(s) / 100, "tune.trials=7")
    assert [point["stream.outputs"] for point in own.points] == ["all", "new", "seen", "new", "seen", "seen", "seen"]


@pytest.mark.parametrize(
    ("lines", "units"),
    [
        ("", ["all", "new", "seen"]),
        ("regularizer=lwf", ["new", "all", "seen"]),
        ("stream.experiences=[8,1,1]", ["all", "seen"]),
        ("stream.experiences=10", []),
        ("stream.experiences=1", []),
        ("stream.scenario=task", []),
        ("stream.outputs=seen", []),
        ("stream.outputs=choice(seen,new)", ["seen", "new"]),
        ("regularizer=lwf method.lwf.units=all", []),
        ("regularizer=icarl", []),
        ("baseline=joint", []),
        ("objective=simclr", []),
        ("tune.overrides.stream=permuted", []),
    ],
)
def test_a_row_chooses_among_the_units_that_can_run_and_differ(lines, units):
    (own,) = planned("seed=0", "tune.trials=3", *lines.split()).values()
    assert list(dict.fromkeys(point["stream.outputs"] for point in own.points if "stream.outputs" in point)) == units


@pytest.mark.parametrize(
    ("lines", "er", "gem"),
    [
        ("", 200, 40),
        ("stream.samples=30", 30, 6),
        ("stream.samples=4", 10, 2),
        ("stream=permuted stream.scenario=class stream.experiences=10", 500, 50),
        ("method.er.buffer=50", 50, 10),
        ("method.gem.memory_per_experience=7", 35, 7),
        ("method.er.buffer=50 method.gem.memory_per_experience=20", 50, 20),
        ("experiment=gem_permuted dataset=digits stream.experiences=2", 512, 256),
        ("budget.examples=null", 200, 256),
    ],
)
def test_rows_get_the_same_memory_without_a_budget(lines, er, gem):
    spec = comparison_of("regularizer=er,gem", *lines.split())
    sizes = [cell.config["method"][cell.row.name] for cell in spec.table.cells]
    assert (sizes[0]["buffer"], sizes[1]["memory_per_experience"]) == (er, gem)


@pytest.mark.parametrize(
    ("lines", "key", "lengths"),
    [
        ("", "regime.epochs", [5, 10, 20]),
        ("regime.epochs=8", "regime.epochs", [8, 16, 32]),
        ("regime.steps=30", "regime.steps", [30, 60, 120]),
        ("tune.joint_length=false", "regime.epochs", []),
    ],
)
def test_the_joint_row_alone_has_its_length_tuned(lines, key, lengths):
    searches = planned("regularizer=none,joint", *PLAIN, "regime.lr=0.1", *lines.split())
    assert sorted(point[key] for point in searches["joint"].points) == lengths and not searches["none"].points


def records(folder):
    return [info(path.parent) | {"folder": path.parent} for path in sorted(Path(folder).glob("*/run.json"))]


def chosen(out):
    study = yaml.safe_load(Path(out, "chosen.yaml").read_text())
    return {row["name"]: study.get("overrides", {}) | row["overrides"] for row in study["rows"]}


def test_the_table_shows_the_units_the_budget_and_a_joint_row_of_one_pass(run):
    lines = ["regularizer=none,gem,joint", *TINY, "stream.samples=100", "regime.lr=0.3", "method.gem.margin=0.5"]
    run(*lines, "tune.trials=2", "tune.joint_length=false", "out=o")
    text, settings = Path("o/comparison.md").read_text(), chosen("o")
    assert settings["none"]["stream.outputs"] == "new" and " new |" in text.splitlines()[2]
    assert "at most 40 stored examples" in text and "Joint training (one pass)" in text
    stored = pd.read_csv("o/comparison.csv").query("metric == 'stored_examples' and method == 'gem'")
    assert stored["mean"].tolist() == [40]


def test_a_trial_scores_the_mean_of_all_tuning_seeds(run):
    out = run(*TINY, *PLAIN, "tune.trials=2", "tune.extra_trials=0", "tune.seeds=[7,8,9]", "out=o").out
    scores = {}
    for trial in records("o/tuning"):
        score = pd.read_csv(trial["folder"] / "metrics.csv")["val_acc"].iloc[-1]
        scores.setdefault(trial["settings"]["regime.lr"], []).append(score)
    best = max(scores, key=lambda rate: fmean(scores[rate]))
    assert len(set(scores[best])) == 3 and chosen("o")["none"]["regime.lr"] == best
    assert f"val_acc {fmean(scores[best]):.4f}" in out


def test_the_warnings_of_the_winning_trial_reach_the_user(run):
    lines = ["regularizer=ewc", *TINY, "stream.scenario=task", "regime.lr=0.1", "tune.experiences=1", "tune.trials=2"]
    with pytest.warns(UserWarning) as warned:
        run(*lines, "out=o")
    assert chosen("o")["ewc"]["method.ewc.weight"] == 10
    for text in ("trials scored the same", "in tuning: ewc never changed a step"):
        assert any(text in str(each.message) for each in warned) and text in Path("o/comparison.md").read_text()


@pytest.mark.filterwarnings("ignore")
def test_experiences_without_validation_examples_are_left_out_of_tuning(run):
    y = np.repeat(np.arange(6), [40, 40, 2, 2, 40, 40])
    np.savez("tiny.npz", x=np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None], y=y)
    run("dataset=npz", "dataset.path=tiny.npz", "stream.experiences=3", "seed=0", "tune.trials=1", "out=o")
    assert [each["experiences"] for phase in ("tuning", "final") for each in records(f"o/{phase}")] == [2, 3]
    assert "In tuning: " in Path("o/comparison.md").read_text()


EARLY = ["stream.experiences=4", "tune.trials=8", "tune.stop_early=true", "hydra/launcher=joblib"]


@pytest.mark.parametrize("more", [[], pytest.param(EARLY, marks=pytest.mark.slow)])
def test_units_that_a_method_rejects_do_not_stop_the_comparison(run, more):
    Path("c/regularizer").mkdir(parents=True)
    Path("c/regularizer/picky.yaml").write_text("picky: {_target_: picky_method.Picky}")
    Path("c/picky_method.py").write_text(
        "import cl_runner\nclass Picky(cl_runner.Regularizer):\n"
        "    def setup(self):\n        assert self.learner.outputs.trained == 'all', 'only all units'\n"
    )
    with pytest.warns(UserWarning, match="no search space"):
        run("--config-dir", "c", "regularizer=picky", *TINY, "regime.lr=0.1", "tune.trials=2", *more, "out=o")
    assert chosen("o")["picky"]["stream.outputs"] == "all" and "only all units" in Path("o/comparison.md").read_text()


def test_a_row_that_always_diverges_is_named_and_no_table_outlives_its_chosen_yaml(run, monkeypatch):
    wild = {"name": "wild", "overrides": {"regime.lr": 1e30}}
    Path("s.yaml").write_text(yaml.safe_dump({"rows": [{"name": "plain"}, wild]}))
    lines = ["study=s.yaml", *TINY, "seed=0,1", "tune.trials=0", "out=o"]
    for rows, expected in (("rows=plain,wild", {"plain", "wild"}), ("rows=wild", {"wild"})):
        run(*lines, rows, status=1)
        assert "wild: 2 of 2 runs diverged" in Path("o/comparison.md").read_text()
        assert set(pd.read_csv("o/comparison.csv")["method"]) == set(chosen("o")) == expected
    monkeypatch.setattr(worker, "train", lambda *_: sys.exit(1))
    run(*lines, "rows=plain", "regime.lr=0.2", status=1)
    assert set(chosen("o")) == {"plain"} and not list(Path("o").glob("co*.*"))


def test_the_folder_of_an_earlier_release_loses_nothing_and_lends_no_run(run):
    lines = [*TINY, "seed=0,1", "tune.trials=0", "out=o"]
    run(*lines, "budget.examples=null")
    Path("o/chosen.yaml").write_text(Path("o/chosen.yaml").read_text().partition("\n")[2])
    for file in Path("o/final").glob("*/run.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    tables, runs = contents("o", "c*.*"), {each["folder"]: contents(each["folder"]) for each in records("o/final")}
    assert "kept in o/earlier" in run(*lines, "budget.examples=null").out
    assert contents("o/earlier") == tables and len(tables) == 6
    assert {folder: contents(folder) for folder in runs} == runs and len(records("o/final")) == 4
    assert pd.read_csv("o/comparison.csv")["n"].max() == 2
    assert "kept in" not in run(*lines).out
