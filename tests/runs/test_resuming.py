"""A run that is stopped anywhere ends exactly as an unbroken one."""

import errno
import os
import signal
from pathlib import Path

import pytest
import torch
import yaml
from helpers import METHODS, OWN, QUICK_METHODS, TINY, contents, in_new_process, info, using

import cl_runner
from cl_runner.objectives.classification import Classification
from cl_runner.regularizers.dac import DAC
from cl_runner.regularizers.ewc import EWC
from cl_runner.runs.checkpoint import load_checkpoint, save_checkpoint
from cl_runner.support.errors import Interrupted
from cl_runner.training.learner import Learner

pytestmark = pytest.mark.filterwarnings("ignore:.*plays no part")
SHARED = [*TINY, *QUICK_METHODS, "regime.epochs=2", "regime.momentum=0.5", "regime.lr=0.03", "model.dropout=0.1"]
SHARED += ["augment.crop=1", "trainer.log_every_n_steps=4", "checkpoint_seconds=0", "threads=1", "model.hidden=[16]"]
ROWS = {name: using(name) for name in METHODS} | {
    "cassle": [*using("cassle"), "objective=byol", "augment.crop=0"],
    "own": ["regularizer=[hoarder,gem]"],
    "patches": ["regularizer=[dac,lwf]", "method.dac.inputs=image", "method.lwf.inputs=image"],
    "statistics": ["regularizer=dac", "method.dac={statistics:batch,samples:9}", "model.batch_norm=hidden"],
    "frozen": ["regularizer=freezer"],
    "probes": ["probe=[hessian,interference,sparsity]", "probe.hessian.eigenvalues=1", "evaluation.every=5"],
    "regime": ["regime=adaptive", "regime.patience=1", "stream.validation=0.1", "stream.blend=0.5", "regime.epochs=3"],
    "adam": ["regime=adam", "regime.reset_optimizer=never", "regime.schedule=cosine", "baseline=cumulative"],
}


def results(folder):
    return contents(folder, "*.csv"), torch.load(Path(folder) / "checkpoint.pt", weights_only=True)["model"]


def assert_same_results(first, second):
    (tables, model), (other_tables, other_model) = results(first), results(second)
    assert tables == other_tables
    torch.testing.assert_close(model, other_model, rtol=0, atol=0)


def strike(monkeypatch, owner, method, when, act):
    original = getattr(owner, method)

    def struck(self, *args):
        if when(self, *args):
            act()
        return original(self, *args)

    monkeypatch.setattr(owner, method, struck)


def interrupt():
    raise Interrupted(signal.SIGTERM)


@pytest.mark.slow
def test_every_method_resumes_exactly_in_a_new_process(cli, monkeypatch, tmp_path):
    rows = [{"name": name, "overrides": overrides} for name, overrides in ROWS.items()]
    Path("study.yaml").write_text(yaml.safe_dump({"overrides": SHARED, "rows": rows}))
    assert cli(*OWN, "study=study.yaml", "out=whole").status == 0
    with monkeypatch.context() as patch:
        # Within a second epoch. An ordinary error ends each job in turn, and saves no more than a kill would.
        strike(patch, Learner, "train_on", lambda learner, _: learner.steps == 10, lambda: 1 / 0)
        assert f"{len(ROWS)} of {len(ROWS)} jobs failed" in cli(*OWN, "study=study.yaml", "out=broken").err
    assert all(torch.load(file, weights_only=True)["steps"] > 0 for file in Path("broken").glob("*/checkpoint.pt"))
    resumed = in_new_process(*OWN, "study=study.yaml", "out=broken", cwd=tmp_path, plots=False)
    assert resumed.status == 0, resumed.err
    assert f"{len(ROWS)} to run" in resumed.out
    for run in Path("whole").glob("*/run.json"):
        assert_same_results(run.parent, Path("broken", run.parent.name))


@pytest.fixture
def in_the_foreground():
    """A shell starts background commands with Ctrl-C ignored, and the runner respects that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.slow
@pytest.mark.usefixtures("in_the_foreground")
@pytest.mark.parametrize(
    ("owner", "method", "when", "number"),
    [
        (Learner, "train_on", lambda learner, _: learner.steps == 8, signal.SIGTERM),
        (Classification, "evaluate", lambda _, __, learned, ___: learned == 2, signal.SIGINT),
        (EWC, "fisher", lambda _, experience: experience.index == 1, signal.SIGTERM),
        (DAC, "_step", lambda _, index, step: (index, step) == (2, 2), signal.SIGINT),
    ],
    ids=["training", "evaluation", "fisher", "consolidation"],
)
def test_a_signal_anywhere_leaves_a_resumable_run(cli, monkeypatch, owner, method, when, number):
    command = [*SHARED, "regularizer=[ewc,dac]", "method.dac={inputs:image,latent:1}"]
    with monkeypatch.context() as patch:
        strike(patch, owner, method, when, lambda: os.kill(os.getpid(), number))
        stopped = cli(*command, "out=runs/broken")
    assert stopped.status == 128 + number
    assert "repeat the command with out=runs/broken" in stopped.err
    assert info("runs/broken")["status"] == "interrupted"
    cli(*command, "out=runs/whole")
    with pytest.warns(UserWarning, match="broken.*interrupted"):
        assert {Path(folder).name for folder in cl_runner.load_runs("runs")["folder"]} == {"whole"}
    assert "Resuming" in cli(*command, "out=runs/broken").out
    assert_same_results("runs/whole", "runs/broken")


@pytest.mark.parametrize("victim", ["checkpoint.pt", "R.csv", "run.json"])
def test_a_full_disk_is_named_and_loses_nothing(cli, monkeypatch, victim):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    def is_late(_, target):
        return target.name == victim and info("full").get("experiences_done", 0) >= 1 if target.exists() else False

    with monkeypatch.context() as patch:
        strike(patch, Path, "replace", is_late, fill)
        stopped = cli(*SHARED, "out=full")
    assert stopped.status == 1
    assert "is full" in stopped.err
    assert len(Path("full/R.csv").read_text().splitlines()) == 3
    assert not list(Path("full").glob(".*partial"))
    cli(*SHARED, "out=whole")
    assert cli(*SHARED, "out=full").status == 0
    assert_same_results("whole", "full")


@pytest.mark.parametrize("room", [0, 3000, 50_000])
def test_a_disk_that_fills_within_a_checkpoint_is_named_and_keeps_the_one_before(tmp_path, room):
    resource, path = pytest.importorskip("resource"), tmp_path / "checkpoint.pt"
    save_checkpoint(path, {"weights": torch.ones(3)})
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(cl_runner.UserError, match="is full"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
            save_checkpoint(path, {"weights": torch.zeros(10_000), "more": torch.zeros(10_000)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(tmp_path.iterdir()) == [path] and load_checkpoint(path, "")["weights"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("damage", ["cut short", "one flipped bit", "empty"])
def test_a_damaged_checkpoint_is_named_and_the_tables_stay(cli, monkeypatch, damage):
    with monkeypatch.context() as patch:
        strike(patch, Learner, "train_on", lambda learner, _: learner.steps == 10, interrupt)
        cli(*SHARED, "out=run")
    file = Path("run/checkpoint.pt")
    content = bytearray(file.read_bytes())
    content[content.index(results("run")[1]["linear1.weight"].numpy().tobytes()) + 100] ^= 1
    file.write_bytes({"cut short": content[: len(content) // 2], "empty": b""}.get(damage, content))
    before, refused = contents("run"), cli(*SHARED, "out=run")
    assert refused.status == 1
    assert "checkpoint.pt is damaged" in refused.err
    assert contents("run") == before
    file.unlink()
    assert cli(*SHARED, "out=run").status == 0


@pytest.mark.parametrize("lines", [None, 2])
def test_a_finished_runs_damaged_metrics_come_back_from_its_checkpoint(cli, monkeypatch, lines):
    cli(*TINY, "out=run")
    file, whole = Path("run/metrics.csv"), contents("run", "*.csv")
    file.unlink() if lines is None else file.write_text("".join(file.read_text().splitlines(keepends=True)[:lines]))
    monkeypatch.delattr(Learner, "train_on")
    assert cli(*TINY, "out=run").status == 0
    assert contents("run", "*.csv") == whole


def test_a_run_killed_while_writing_its_checkpoint_resumes(cli, monkeypatch):
    with monkeypatch.context() as patch:
        strike(patch, Learner, "train_on", lambda learner, _: learner.steps == 10, interrupt)
        cli(*SHARED, "out=run")
    Path("run/.checkpoint.pt.partial").write_bytes(Path("run/checkpoint.pt").read_bytes()[:999])
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace("interrupted", "running"))
    cli(*SHARED, "out=run")
    cli(*SHARED, "out=whole")
    assert_same_results("whole", "run")


def test_a_newer_format_is_refused(cli):
    cli(*TINY, "out=run")
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace('"format": 3', '"format": 4'))
    assert "upgrade cl-runner" in cli(*TINY, "out=run").err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["R.csv", "R_task.csv", "metrics.csv", "train.csv", "per_class.csv", "stream.json"])
@pytest.mark.parametrize("keep", [None, 0, -12, "all but a line"])
def test_any_damaged_table_of_a_finished_run_is_written_again(cli, name, keep):
    cli(*TINY, "out=run")
    file, whole = Path("run", name), contents("run", "*.csv") | contents("run", "stream.json")
    length = whole[name][:-1].rindex(b"\n") + 1 if isinstance(keep, str) else keep
    file.unlink() if keep is None else file.write_bytes(whole[name][:length])
    assert cli(*TINY, "out=run").status == 0
    assert contents("run", "*.csv") | contents("run", "stream.json") == whole


@pytest.mark.parametrize(("seconds", "is_saved"), [(1e12, False), (0, True)])
def test_a_trial_saves_less_often_and_ends_the_same(cli, monkeypatch, seconds, is_saved):
    command = [*TINY, "regularizer=er", "stream.validation=0.2", "evaluation.test=false"]
    monkeypatch.setattr("cl_runner.training.experiment.TRIAL_SAVING_SECONDS", seconds)
    cli(*command, "out=unbroken")
    with monkeypatch.context() as patch:
        strike(patch, Learner, "descend", lambda learner, _: learner.experience_index == 2, interrupt)
        assert cli(*command, "out=broken").status == 143
    assert Path("broken/metrics.csv").exists() is is_saved
    assert cli(*command, "out=broken").status == 0
    assert Path("broken/R_val.csv").read_text() == Path("unbroken/R_val.csv").read_text()


def test_a_long_stream_that_skips_costly_checkpoints_resumes_from_its_last(cli, monkeypatch):
    command = [*TINY, "regularizer=er", "stream.experiences=5"]
    cli(*command, "out=unbroken")
    monkeypatch.setattr("cl_runner.training.experiment.ALWAYS_SAVED", 2)
    monkeypatch.setattr("cl_runner.training.experiment.SAVING_RATIO", 1e12)
    with monkeypatch.context() as patch:
        strike(patch, Learner, "descend", lambda learner, _: learner.experience_index == 4, interrupt)
        assert cli(*command, "out=broken").status == 143
    assert len(Path("broken/metrics.csv").read_text().splitlines()) == 1 + 2
    assert cli(*command, "out=broken").status == 0
    assert_same_results("unbroken", "broken")
