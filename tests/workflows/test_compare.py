"""cl-compare from its command line to its files, on tiny streams."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import OWN, contents, info
from scipy import stats

from cl_runner.cli import compare, report
from cl_runner.jobs import launchers, reporting
from cl_runner.jobs.joblib_launcher import JoblibLauncher
from cl_runner.results.figures import comparison as comparison_plots
from cl_runner.storage.folder import locked
from cl_runner.support.errors import Interrupted

TINY = ["stream.experiences=2", "stream.samples=40", "model.hidden=[16]"]
SMALL = [*TINY, "seed=0,1", "tune.trials=2", "tune.extra_trials=0"]
TABLE = ("comparison.csv", "comparison.md", "comparison.tex", "chosen.yaml")


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr(comparison_plots, "write_comparison_plots", lambda *_: [])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments, status=0):
        outcome = cli(*arguments, main=compare.main)
        assert outcome.status == status, outcome.err
        return outcome

    return command


@pytest.fixture
def trained(monkeypatch):
    """The folders of the jobs that have been started. With `stop_at`, that job is cut off after one experience."""
    from cl_runner.runs.execute import _SavedRun

    class Started(list):
        stop_at = None

    started, run_job, save = Started(), launchers.run_job, _SavedRun._save

    def saving(run):
        save(run)
        if len(started) == started.stop_at:
            raise Interrupted(15)

    monkeypatch.setattr(launchers, "run_job", lambda job, *more: started.append(job.folder) or run_job(job, *more))
    monkeypatch.setattr(_SavedRun, "_save", saving)
    return started


def records(folder):
    return [info(path.parent) | {"folder": path.parent} for path in sorted(Path(folder).glob("*/run.json"))]


def final(record, metric):
    return pd.read_csv(record["folder"] / "metrics.csv")[metric].iloc[-1]


def chosen(out):
    return yaml.safe_load(Path(out, "chosen.yaml").read_text())


def table(out):
    return {name: Path(out, name).read_bytes() for name in TABLE}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_the_best_trial_runs_on_fresh_seeds_and_chosen_yaml_repeats_it(run, cli):
    run("regularizer=er,none,joint", *SMALL, "seed=0,1,2", "tune.trials=3", "budget.examples=30", "data_dir=d", "out=o")
    trials, finals = records("o/tuning"), records("o/final")
    assert len(trials) == len(finals) == 9
    for trial in trials:
        assert (trial["settings"]["seed"], trial["settings"]["stream.validation"]) == (1000, 0.1)
        assert [file.name for file in trial["folder"].glob("R*.csv")] == ["R_val.csv"]
        assert "acc" not in pd.read_csv(trial["folder"] / "metrics.csv")
    for each in finals:
        own = [trial for trial in trials if trial["name"] == each["name"]]
        (winner,) = [trial for trial in own if trial["settings"]["regime.lr"] == each["settings"]["regime.lr"]]
        assert final(winner, "val_acc") == max(final(trial, "val_acc") for trial in own)
        assert each["settings"]["stream.validation"] == 0

    frame = pd.read_csv("o/comparison.csv").query("metric == 'acc'").set_index("method")
    assert list(frame.index) == ["er", "none", "joint"]
    er, none = ([final(each, "acc") for each in finals if each["name"] == name] for name in ("er", "none"))
    test = stats.ttest_rel(none, er)
    assert frame.loc["none", ["mean", "p", "diff_low"]].tolist() == pytest.approx(
        [np.mean(none), test.pvalue, test.confidence_interval().low]
    )
    assert re.search(r"\\midrule\nJoint training", Path("o/comparison.tex").read_text())
    assert "best of 3 quasi-random trials" in Path("o/comparison.md").read_text()

    assert chosen("o")["overrides"].keys() - {"regime.lr"} == {  # the same learning rate may win in every row
        "stream.experiences",
        "stream.samples",
        "model.hidden",
        "budget.examples",
    }
    assert cli("study=o/chosen.yaml", "out=again").status == 0
    assert {each["folder"].name: contents(each["folder"], "*.csv") for each in records("again")} == {
        each["folder"].name: contents(each["folder"], "*.csv") for each in finals
    }


@pytest.mark.slow
def test_the_time_left_counts_the_rounds_to_come_and_the_final_runs(run, monkeypatch):
    paces, show = [], reporting.showing_progress
    monkeypatch.setattr(
        reporting,
        "showing_progress",
        lambda jobs, pace: paces.append(pace.jobs_done + len(jobs) + pace.jobs_later) or show(jobs, pace),
    )
    outcome = run(*TINY, "regularizer=none", "seed=0,1,2", "tune.trials=8", "tune.extra_trials=0", "out=table")
    assert len(paces) == 4 and set(paces) == {len(list(Path("table").glob("*/*/run.json")))}
    assert "left in all)" in outcome.out
    assert reporting.Pace(jobs_done=3, seconds=5, jobs_later=10).seconds_left(total=4, done=1, seconds=3) == 26


def test_the_test_labels_play_no_part_in_the_choice(run):
    rng = np.random.default_rng(0)
    y = np.arange(400) % 4
    x = rng.normal(size=(400, 6)) + 2 * np.eye(4, 6)[y]
    for name, test_labels in {"true": y[300:], "shuffled": rng.permutation(y[300:])}.items():
        np.savez(f"{name}.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=test_labels)
        run(
            "regularizer=er", "dataset=npz", f"dataset.path={name}.npz", *TINY, "seed=0", "tune.trials=4", f"out={name}"
        )
    true, shuffled = (chosen(name)["overrides"] | {"dataset.path": None} for name in ("true", "shuffled"))
    assert true == shuffled and "regime.lr" in true
    scores = [sorted(final(trial, "val_acc") for trial in records(f"{name}/tuning")) for name in ("true", "shuffled")]
    assert scores[0] == scores[1] and len(set(scores[0])) > 1
    assert final(records("true/final")[0], "acc") > final(records("shuffled/final")[0], "acc") + 0.1


@pytest.mark.slow
def test_stopped_in_either_phase_it_gives_the_same_table_and_runs_only_what_is_new(run, trained):
    command = ["regularizer=none,er", *SMALL]
    run(*command, "out=whole")
    trained.clear()
    for trained.stop_at, phase in ((3, "tuning"), (8, "final")):
        run(*command, "out=o", status=143)
        assert trained[-1].parent.name == phase and not Path("o/comparison.csv").exists()
    trained.stop_at = None
    run(*command, "out=o")
    assert table("o") == table("whole")
    assert len(trained) == 8 + 2

    def new(*more):
        trained.clear()
        run(*command, *more, "out=o")
        return sorted((path.parent.name, *path.name.split("_")[:2]) for path in trained)

    assert new() == new("reference=er", "metrics=acc,bwt") == []
    assert new("seed=0,1,2") == [("final", "er", "seed-2"), ("final", "none", "seed-2")]
    assert [name for _, name, _ in new("regularizer=l2,none,er")] == ["l2"] * 4
    assert [name for phase, name, _ in new("tune.trials=3") if phase == "tuning"] == ["er", "none"]


@pytest.mark.slow
def test_a_diverged_trial_is_the_worst_and_is_not_tried_again(run, trained):
    command = ["regularizer=l2", "method.l2.weight=1", "regime.lr=choice(1e30,0.01)", *SMALL, "out=o"]
    assert "diverged" in run(*command).out
    assert chosen("o")["overrides"]["regime.lr"] == 0.01
    trained.clear()
    run(*command)
    assert trained == []
    assert "1 diverged" in run(*command, "dry_run=true").out
    with pytest.warns(UserWarning, match="every trial diverged"):
        run(*command, "regime.lr=choice(1e30,1e31)")
    assert "regime.lr" not in chosen("o")["overrides"]


@pytest.mark.slow
def test_another_failure_in_tuning_is_an_error_and_one_of_a_final_run_is_marked(run):
    command = [*OWN, "regularizer=none,saboteur", "method.saboteur.how=raise", *TINY, "seed=0,1"]
    with pytest.warns(UserWarning, match="saboteur has no search space"):
        assert "on purpose" in run(*command, "tune.trials=1", "out=a", status=1).err
    assert not Path("a/final").exists()
    assert "on purpose" in run(*command, "method.saboteur.once=mark", "tune.trials=0", "out=b", status=1).err
    assert "saboteur: 1 of 2 runs failed" in (text := Path("b/comparison.md").read_text()) and "†" in text


@pytest.mark.slow
def test_cells_that_do_not_wait_for_each_other_give_the_same_table(run, monkeypatch):
    command = ["regularizer=none,er", *TINY, "stream.experiences=5", "seed=0,1", "threads=1", "tune.trials=8"]
    command += ["tune.extra_trials=1", "tune.stop_early=true"]
    run(*command, "out=serial")
    calls = []
    for name in ("submit", "launch"):

        def spy(launcher, jobs, options, out, *more, name=name, own=getattr(JoblibLauncher, name)):  # noqa: B008
            calls.append((name, out.name))
            return own(launcher, jobs, options, out, *more)

        monkeypatch.setattr(JoblibLauncher, name, spy)
    run(*command, "out=parallel", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert calls.index(("submit", "final")) < calls.index(("launch", "final"))  # they were queued during tuning
    assert table("parallel") == table("serial")
    for part in ("tuning", "final"):
        serial, parallel = (
            [each["folder"].name for each in records(f"{out}/{part}")] for out in ("serial", "parallel")
        )
        assert parallel == serial
    assert "All but the best 2 were stopped after 2 experiences." in Path("serial/comparison.md").read_text()
    stopped = [each for each in records("serial/tuning") if "stream.first" in each["settings"]]
    assert len(stopped) == 16 and {each["experiences"] for each in stopped} == {2}


@pytest.mark.slow
def test_a_failed_trial_on_several_workers_leaves_no_table_and_no_run_running(run):
    command = [*OWN, "regularizer=none,saboteur", "method.saboteur.how=raise", *TINY, "seed=0,1", "tune.trials=2"]
    with pytest.warns(UserWarning, match="saboteur has no search space"):
        assert "on purpose" in run(*command, "out=o", "hydra/launcher=joblib", status=1).err
    assert not Path("o/comparison.csv").exists()
    assert "running" not in [each["status"] for each in records("o/tuning") + records("o/final")]
    assert "saboteur" not in [each["name"] for each in records("o/final")]


@pytest.mark.slow
def test_a_warmed_up_worker_stays_although_its_first_job_keeps_much_memory(run):
    write("c/regularizer/keeper.yaml", "keeper: {_target_: keeping_method.Keeper}")
    source = """
import os, pathlib, time, numpy, cl_runner
KEPT = []
class Keeper(cl_runner.Regularizer):
    def after_experience(self, experience):
        KEPT[:] = KEPT or [numpy.ones(50_000_000)]
        pathlib.Path(f"worker_{os.getpid()}").touch()
        time.sleep(0.6)  # the pool looks at a worker's memory at most once a second
"""
    write("c/keeping_method.py", source)
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    run("--config-dir", "c", "regularizer=keeper", *TINY, "seed=0,1", "tune.trials=0", *launcher, "out=o")
    assert len(list(Path().glob("worker_*"))) == 1


def test_early_stopping_that_cannot_apply_is_named(run):
    with pytest.warns(UserWarning, match="tune.stop_early plays no part"):
        run(*TINY, "tune.stop_early=true", "dry_run=true")


@pytest.mark.slow
def test_an_edited_method_is_tuned_again_even_where_it_diverged(run, trained):
    source = "import cl_runner\nclass Pull(cl_runner.Regularizer):\n    def penalty(self, step):\n        return {}\n"
    write("c/regularizer/pull.yaml", "pull: {_target_: edited_method.Pull}")
    write("c/search/pull.yaml", "")
    command = ["--config-dir", "c", "regularizer=pull", *TINY, "seed=0", "tune.trials=1", "out=o"]
    write("edited_method.py", source.format("step.task_loss * float('nan')"))
    with pytest.warns(UserWarning, match="every trial diverged"):
        run(*command, status=1)
    del sys.modules["edited_method"]
    write("edited_method.py", source.format("step.task_loss"))
    run(*command)
    del sys.modules["edited_method"]
    assert [(each["status"], each["warnings"]) for each in records("o/tuning") if not each.get("stale")] == [
        ("finished", [])
    ]


@pytest.mark.slow
def test_columns_and_pooled_repeats(run):
    orders = "stream.class_order=[0,1,2,3],[3,1,2,0]"
    run("regularizer=none,er", "budget.examples=20,10", orders, "stream.classes=4", "pool=[stream.class_order]",
        *TINY, "seed=0", "tune.trials=1", "reference=er", "out=o")  # fmt: skip
    assert [trial["name"] for trial in records("o/tuning")] == ["er"] * 4 + ["none"] * 2  # it stores nothing
    frame = pd.read_csv("o/comparison.csv").query("metric == 'stored_examples'")
    assert frame[["method", "budget.examples", "n", "mean"]].values.tolist() == [
        ["none", 20, 2, 0], ["none", 10, 2, 0], ["er", 20, 2, 20], ["er", 10, 2, 10],
    ]  # fmt: skip
    assert frame["diff"].tolist()[:2] == [-20, -10]
    assert chosen("o")["grid"] == {"seed": [0], "stream.class_order": [[0, 1, 2, 3], [3, 1, 2, 0]]}


@pytest.mark.slow
def test_a_study_tunes_elsewhere_by_another_metric(run):
    study = {
        "overrides": {
            "stream.classes": 4,
            "stream.experiences": 2,
            "stream.samples": 30,
            "tune": {"trials": 3, "metric": "val_forgetting", "experiences": 2, "validation": 0.2, "seeds": [7]},
        },
        "grid": {"seed": [1], "stream.seed": [3, 4]},
        "rows": [{"name": "≤ 日本", "overrides": {"regime.lr": "tag(log, interval(0.001, 0.3))"}}],
    }
    write("s.yaml", yaml.safe_dump(study))
    run("study=s.yaml", "pool=stream.seed", "tune.overrides=[stream=permuted,stream.experiences=3]", "out=o")
    trials = records("o/tuning")
    expected = {"stream": "permuted", "stream.experiences": 3, "stream.validation": 0.2, "seed": 7, "stream.seed": None}
    for trial in trials:
        assert {key: trial["settings"].get(key) for key in expected} == expected and trial["experiences"] == 2
    assert len({final(trial, "val_forgetting") for trial in trials}) > 1
    forgetting = {trial["settings"]["regime.lr"]: final(trial, "val_forgetting") for trial in trials}
    assert [(each["settings"]["stream"], forgetting[each["settings"]["regime.lr"]]) for each in records("o/final")] == [
        ("split", min(forgetting.values()))
    ] * 2


def test_a_method_that_stores_too_much_is_marked(run, cli):
    write("c/regularizer/greedy.yaml", "greedy: {_target_: greedy_method.Greedy}")
    write(
        "greedy_method.py",
        "import cl_runner\nclass Greedy(cl_runner.Regularizer):\n"
        "    def after_experience(self, experience):\n"
        "        self.kept = experience.train.sample(25, self.generator)\n",
    )
    command = ["--config-dir", "c", "regularizer=er,greedy", "budget.examples=24", *TINY, "seed=0"]
    run(*command, "tune.trials=0", "out=o")
    text, message = Path("o/comparison.md").read_text(), "It stored 25 examples, more than budget.examples=24."
    assert f"greedy: {message}" in text
    assert ["‡" in line for line in text.splitlines()[2:4]] == [False, True]
    assert message in cli("-m", *command, "out=o/final").out


def test_a_dry_run_writes_nothing_and_says_what_is_searched(run):
    write("c/experiment/mine.yaml", "method.derpp.beta: 0.5")
    rows = "regularizer=derpp,lamaml,[l1,lwf]"
    out = run("--config-dir", "c", "experiment=mine", rows, "method.lwf.loss=mse", "dry_run=true", "out=o").out
    assert re.findall(r"^(\S+) +16  (.*)", out, re.MULTILINE) == [
        ("derpp", "regime.lr, method.derpp.alpha, method.derpp.batch_size, stream.outputs"),
        ("lamaml", "method.lamaml.initial_rate, method.lamaml.rate_lr, stream.outputs"),
        ("l1+lwf", "regime.lr, method.l1.weight, method.lwf.weight, stream.outputs"),
    ]
    assert "63 jobs: 48 new, 15 waiting for tuning" in out
    assert not Path("o").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune.seeds=[3]", "seed=3 is a seed of the final runs"),
        ("tune.confirm_seeds=[3]", "seed=3 is a seed of the final runs"),
        ("tune.confirm_seeds=1000", "in both tune.seeds and"),
        ("tune.extra_trials=-1", "tune.extra_trials=-1 is not allowed"),
        ("budget.examples=0", "leaves nothing for method.er.buffer"),
        ("tune.trails=3", "Did you mean trials?"),
        ("tune.trials=-1", "tune.trials=-1 is not allowed"),
        ("tune.trials=1,2", "one value"),
        ("tune.trials=1000000", "at most 100,000 jobs"),
        ("tune.validation=0", "tune.validation=0 is not allowed"),
        ("tune.metric=val_ac", "Did you mean val_acc?"),
        ("tune.metric=val_wc_acc", "Add evaluation.every"),
        ("tune.overrides.evaluation.test=true", "cannot set evaluation.test"),
        ("tune.overrides={regime.lr:0.1}", "regime.lr, which is searched"),
        ("tune.overrides.stream.sample=4", "There is no setting stream.sample"),
        ("metrics=acc,forgeting", "Did you mean forgetting?"),
        ("reference=gem", "reference=gem names no row"),
        ("pool=stream.seed", "not given several values"),
        ("regularizer=er,er", "2 rows called er"),
        ("seed=1,1", "twice"),
        ("name=x", "Name the rows in a study"),
        ("threads=1,2", "equal columns"),
        ("evaluation.test=false", "score the test set"),
        ("stream.blend=interval(0,1)", "cannot be searched"),
        ("regime.lr=interval(-2,-1)", "is not allowed"),
        ("regime.lr=interval(0.1,1) tune.trials=0", "searches nothing"),
        ("method.er.bufer=choice(1,2)", "Did you mean buffer?"),
        ("budget.examples=9 method.er.buffer=choice(1,2)", "budget.examples sets it"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(run, trained, arguments, message):
    assert message in run("regularizer=none,er", "tune.trials=1", *arguments.split(), "out=o", status=1).err
    assert not trained and not Path("o").exists()


def test_help(run):
    assert "tune.trials" in run("--help").out
    assert "method.ewc.weight: tag(log" in run("--help", "ewc").out


def test_status_counts_and_names_failures(cli):
    cli("-m", *TINY, "seed=0,1,2,3", "out=o")
    folders = [record["folder"] for record in records("o")]
    changes = [{"status": "failed", "error": "It broke."}, {"stale": "old"}, {"status": "running"}]
    for folder, change in zip(folders, changes, strict=False):
        write(folder / "run.json", json.dumps(info(folder) | change))
    shutil.copytree(folders[2], "o/killed")
    with locked(folders[2]):
        out = cli("o", "--status", main=report.main).out
    assert out.startswith("5 runs: 1 finished, 1 running, 1 failed, 1 stale, 1 interrupted.")
    assert f"failed: It broke.\n  {folders[0]}\n" in out
