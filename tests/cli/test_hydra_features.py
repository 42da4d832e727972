"""Hydra's folders, callbacks and information, and the help."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from helpers import OWN, TINY, info

from cl_runner.jobs.executor import Executor
from cl_runner.jobs.joblib_launcher import JoblibLauncher
from cl_runner.jobs.launchers import InlineLauncher

NOTIFY = """
from pathlib import Path
from hydra.experimental.callback import Callback

class Notify(Callback):
    def __init__(self, file):
        self.file = Path(file)
    def note(self, text):
        with self.file.open("a") as file:
            print(text, file=file)
    def on_run_start(self, config, **_): self.note("run")
    def on_run_end(self, config, **_): self.note("ran")
    def on_multirun_start(self, config, **_): self.note("sweep")
    def on_multirun_end(self, config, **_): self.note("swept")
    def on_job_start(self, config, **_): self.note(f"lr={config.regime.lr}")
    def on_job_end(self, config, job_return, **_): self.note(job_return.status.name)
"""


def preset(text, name="p"):
    Path("mine/experiment").mkdir(parents=True, exist_ok=True)
    Path(f"mine/experiment/{name}.yaml").write_text(text)
    return ["-cd", "mine", f"experiment={name}"]


@pytest.fixture
def untrained(monkeypatch):
    """Each sweep's folder and launcher. Nothing is run."""
    sweeps = []

    def note(executor, plan):
        sweeps.append(SimpleNamespace(folder=plan.out, launcher=executor._launcher))

    monkeypatch.setattr(Executor, "_run_sweep", lambda executor, plan, *_: note(executor, plan) or {})
    monkeypatch.setattr("cl_runner.workflows.sweep.write_summary", lambda *_: None)
    return sweeps


def test_out_is_interpolated(cli, untrained):
    assert cli(*TINY, "seed=3", "out=runs/${seed}").status == 0
    assert info("runs/3")["settings"]["seed"] == 3
    cli("-m", "seed=0,1", "regime.lr=0.5", "out=runs/${regime.lr}")
    cli("-m", *preset("out: runs/${regime.lr}"), "seed=0,1", "regime.lr=0.25")
    assert [sweep.folder.name for sweep in untrained] == ["0.5", "0.25"]
    assert cli("-m", "seed=0,1", "out=runs/${now:%f}").status == 0
    assert "runs/0 for one job and runs/1 for another" in cli("-m", "seed=0,1", "out=runs/${seed}").err


def test_a_study_may_state_its_folder_and_launcher(cli, untrained):
    shared = "{out: stated, hydra/launcher: joblib, hydra: {launcher: {n_jobs: 3}}}"
    Path("s.yaml").write_text(f"overrides: {shared}\nrows: [{{name: a}}]")
    cli("study=s.yaml")
    cli("study=s.yaml", "out=typed", "hydra/launcher=basic")
    assert [(sweep.folder.name, type(sweep.launcher)) for sweep in untrained] == [
        ("stated", JoblibLauncher),
        ("typed", InlineLauncher),
    ]
    assert untrained[0].launcher._hydra.resolve_launcher_options(Path())["n_jobs"] == 3


def test_hydras_folders_in_a_file_mean_out(cli, untrained):
    command = preset("hydra: {run.dir: '${hydra:job.name}/${seed}', sweep: {dir: many}}")
    assert cli(*command, *TINY, "seed=2").status == 0
    assert info("cl-runner/2")["status"] == "finished"
    assert yaml.safe_load(cli(*command, "out=typed", "--cfg", "job").out)["out"] == "typed"
    cli(*command, "-m")
    assert untrained[0].folder.name == "many"


def test_hydras_keys_that_play_no_part_are_warned_of(cli, untrained):
    with pytest.warns(UserWarning, match=r"hydra\.job\.chdir plays no part"):
        cli("hydra.job.chdir=true", "--cfg", "job")
    preset("seed: 1", "q")
    with pytest.warns(UserWarning, match="out in experiment=p plays no part"):
        cli(*preset("out: own"), "-m", "experiment=p,q")
    assert not Path("own").exists()


@pytest.mark.parametrize(
    ("command", "calls"),
    [
        ([], "run lr=0.1 COMPLETED ran"),
        (["regime.lr=1e30"], "run lr=1e+30 FAILED ran"),
        (["-m", "regime.lr=0.2,1e30"], "sweep lr=0.2 COMPLETED lr=1e+30 FAILED swept"),
        pytest.param(["-m", "hydra/launcher=submitit_local"], "sweep lr=0.1 COMPLETED swept", marks=pytest.mark.slow),
    ],
)
def test_callbacks_from_the_config_folder_are_called(cli, tmp_path, command, calls):
    arguments = preset(f"hydra.callbacks.notify: {{_target_: notifying.Notify, file: '{tmp_path / 'calls'}'}}")
    Path("mine/notifying.py").write_text(NOTIFY)
    cli(*arguments, *TINY, *command)
    assert Path("calls").read_text().split() == calls.split()


@pytest.mark.parametrize(("mode", "seen"), [([], ["0"]), (["-m", "seed=0,1"], ["0", "1"])])
def test_a_job_runs_with_the_variables_of_env_set(cli, monkeypatch, mode, seen):
    values = []
    monkeypatch.setattr("cl_runner.jobs.worker.train", lambda *_: values.append(os.environ["MY_JOB"]) or 1 / 0)
    with suppress(ZeroDivisionError):
        cli(*mode, "+hydra.job.env_set.MY_JOB=${hydra:job.num}")
    assert values == seen and "MY_JOB" not in os.environ


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_a_callback_that_cannot_be_built_is_refused(cli, mode):
    outcome = cli(*mode, *preset("hydra.callbacks.notify._target_: nowhere.Notify"))
    assert "Cannot build hydra.callbacks.notify" in outcome.err


@pytest.mark.parametrize(
    "flags", ["--cfg job -p model", "--cfg all", "--cfg hydra", "--info config", "--info defaults"]
)
def test_information_refuses_what_a_run_refuses(cli, flags):
    assert "Did you mean hidden?" in cli(*flags.split(), "model.hiden=3").err
    assert "Did you mean mlp?" in cli(*flags.split(), "model=mpl").err


@pytest.mark.parametrize("flags", ["--cfg job -p trainer", "--cfg all --resolve", "--info config"])
def test_information_shows_what_a_run_would_use(cli, flags):
    outcome = cli(*flags.split(), "trainer.deterministic=true", "dataset=csv")
    assert outcome.status == 0
    assert "deterministic: true" in outcome.out


def test_a_package_may_be_a_value_an_unchosen_method_or_hydras(cli):
    assert cli("--cfg", "job", "-p", "regime.lr", "regime=adam").out == "0.001\n"
    assert "margin: 0.5" in cli("--cfg", "job", "-p", "method.gem").out
    assert "n_jobs: -1" in cli("--cfg", "hydra", "-p", "hydra.launcher", "hydra/launcher=joblib").out
    assert "Did you mean model?" in cli("--cfg", "job", "-p", "modle").err


@pytest.mark.parametrize(
    "rates",
    [
        "regime.lr=1,2",
        "+hydra.sweeper.params.regime.lr=1,2",
        "+hydra.sweeper.params.regime.lr='1,2'",
        "++hydra.sweeper.params={regime.lr:'1,2'}",
        "experiment=p",
    ],
)
def test_a_sweeps_jobs_are_shown_however_its_values_are_given(cli, rates):
    preset("hydra.sweeper.params.regime.lr: 1,2")
    jobs = yaml.safe_load_all(cli("-cd", "mine", "-m", "--cfg", "job", rates, "seed=0,5").out)
    assert [(job["regime"]["lr"], job["seed"]) for job in jobs] == [(1, 0), (1, 5), (2, 0), (2, 5)]


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_silently(unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    command, env = [sys.executable, "-m", "cl_runner", "--help"], os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=env)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_for_a_method(cli):
    from cl_runner.regularizers.gem import GEM

    text = cli("--help", "gem").out
    assert text == cli("regularizer=gem", "seed=1", "--help").out
    assert (GEM.__doc__ or "no docstring").splitlines()[0] in text
    assert "method.gem.margin=0.5 a number >= 0" in " ".join(text.split())
    assert "Did you mean gem?" in cli("--help", "gme").err
    assert cli("regularizer=none", "--help").out.startswith("usage:")
    assert "method.hoarder.weight=0.1" in cli(*OWN, "--help", "hoarder").out


def test_help_for_a_users_method_shows_its_docstring_and_search_space(cli):
    for group, text in [("regularizer", "echo: {_target_: echoing.Echo}"), ("search", "method.echo.w: interval(0, 1)")]:
        Path("mine", group).mkdir(parents=True)
        Path("mine", group, "echo.yaml").write_text(text)
    Path("echoing.py").write_text("class Echo:\n  'Repeats itself.'\n  def __init__(self, w: float = 2): ...")
    text = cli("-cd", "mine", "--help", "echo").out
    assert all(part in text for part in ("Repeats itself.", "+method.echo.w=2  a number", "w: interval(0, 1)"))
