import csv
import gc
import io
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from helpers import OWN, TINY, composer, config, contents, in_new_process, info, parse

from cl_runner.jobs import executor, submitit_launcher
from cl_runner.jobs.job import Job, Outcome
from cl_runner.jobs.submitit_launcher import SubmititLauncher, read_array_limit, settle_outcome
from cl_runner.jobs.worker import JobOptions
from cl_runner.storage.folder import RunFolder, locked
from cl_runner.storage.state import RunState
from cl_runner.support import console
from cl_runner.support.errors import Interrupted
from cl_runner.training.learner import Learner


def summary(out):
    return list(csv.DictReader(Path(out, "summary.csv").read_text().splitlines()))


def statuses(out):
    return sorted(info(file.parent)["status"] for file in Path(out).glob("*/run.json"))


def tables(out):
    return {file.parent.name[-10:]: contents(file.parent, "*.csv") for file in Path(out).glob("*/run.json")}


def test_unused_settings_run_once_and_more_values_run_only_the_new_jobs(cli):
    command = ["-m", *TINY, "regularizer=none,gem", "out=grid"]
    first = cli(*command, "method.gem.margin=0,0.5")
    assert "3 jobs: 3 to run" in first.out
    assert "[3/3] finished" in first.out
    assert "forgetting" in first.out
    before = {file: file.stat().st_mtime_ns for file in Path("grid").glob("*/R.csv")}
    assert "6 jobs: 3 to run, 3 skipped" in cli(*command, "method.gem.margin=0.5,0.0", "seed=1,0").out
    assert "1 job: 0 to run" in cli("-m", *TINY, "regularizer=gem", "out=grid").out
    assert all(file.stat().st_mtime_ns == written for file, written in before.items())
    assert [row["n"] for row in summary("grid")] == ["2"] * 3


def test_a_table_prints_on_a_terminal_that_knows_only_ascii(cli, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert cli("-m", *TINY, "out=grid").status == 0
    assert b"Mean ? sample" in terminal.buffer.getvalue()


def test_runs_that_differ_only_in_batch_size_are_never_pooled(cli):
    cli("-m", *TINY, "regime.batch_size=5,10", "out=grid")
    assert [(row["regime.batch_size"], row["n"]) for row in summary("grid")] == [("5", "1"), ("10", "1")]


@pytest.mark.filterwarnings("ignore:ewc never")
def test_the_report_repeats_that_a_method_was_idle(cli):
    command = ["-m", *TINY, "regularizer=ewc", "method.ewc.weight=0,1", "out=grid"]
    cli(*command)
    assert cli(*command).out.count("ewc never changed a step") == 1


def test_two_of_four_jobs_fail_differently(cli):
    rows = [["seed=0"], ["regime.lr=1e30"], ["regularizer=saboteur", "method.saboteur.how=raise"], ["seed=1"]]
    Path("four.yaml").write_text(yaml.safe_dump({"overrides": TINY, "rows": [{"overrides": row} for row in rows]}))
    outcome = cli(*OWN, "study=four.yaml", "out=grid")
    assert outcome.status == 1
    assert statuses("grid") == ["failed", "failed", "finished", "finished"]
    for row, cause in [(2, "diverged"), (3, "ZeroDivisionError: on purpose")]:
        (file,) = Path("grid").glob(f"row_{row}*/error.txt")
        assert "Traceback" in file.read_text()
        assert cause in file.read_text()
        assert cause in outcome.err
        assert str(file) in outcome.err
    assert cli(*OWN, "-m", *TINY, "seed=0,1", "out=grid").status == 0  # the status covers this command's jobs alone


def test_six_jobs_interrupted_after_three(cli, monkeypatch):
    command, train_on = ["-m", *TINY, "seed=range(6)", "out=grid"], Learner.train_on

    def until_the_fourth(learner, batch):
        if learner.context.seed == 3:
            raise Interrupted(signal.SIGINT)
        return train_on(learner, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "train_on", until_the_fourth)
        assert cli(*command).status == 130
    assert statuses("grid") == ["finished"] * 3 + ["interrupted"]
    assert "3 to run, 3 skipped" in cli(*command).out
    assert summary("grid")[0]["n"] == "6"


@pytest.mark.slow
def test_nothing_of_a_job_stays_in_memory(cli):
    def learners():
        return sum(type(thing) is Learner for thing in gc.get_objects())

    gc.collect()
    before = learners()
    assert cli("-m", *TINY, "stream.experiences=2", "regularizer=[gem,lwf]", "seed=range(20)").status == 0
    assert learners() == before


@pytest.mark.slow
def test_a_job_gives_the_same_results_alone_in_a_sweep_and_under_joblib(cli, tmp_path):
    shared = [*OWN, *TINY, "regularizer=[hoarder,gem]", "model.dropout=0.2", "threads=1"]
    cli("-m", *shared, "seed=0,1", "out=serial")
    cli(*shared, "seed=1", "out=alone")
    parallel = in_new_process("-m", *shared, "seed=0,1", "hydra/launcher=joblib", "out=parallel", cwd=tmp_path)
    assert (parallel.status, parallel.err) == (0, "")
    assert tables("parallel") == tables("serial")
    assert contents("alone", "*.csv") in tables("serial").values()
    assert Path("parallel/plots/accuracy.pdf").exists()


@pytest.mark.slow
def test_a_killed_worker_fails_its_own_job_alone(cli):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    outcome = cli("-m", *OWN, *TINY, *launcher, "regularizer=saboteur,none", "method.saboteur.how=SIGKILL", "out=grid")
    assert outcome.status == 1
    assert "was killed" in outcome.err
    assert statuses("grid") == ["failed", "finished"]


def test_jobs_fail_if_none_ends_within_the_launchers_timeout(cli):
    outcome = cli("-m", *TINY, "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.timeout=0.01", "out=grid")
    assert outcome.status == 1
    assert "2 of 2 jobs failed" in outcome.err and "no job ended within hydra.launcher.timeout=0.01" in outcome.err


def test_a_setting_of_joblib_takes_effect_or_is_named(cli):
    command = ["-m", *TINY, "seed=0,1", "hydra/launcher=joblib", "dry_run=true"]
    assert "n_jobs=0 would run nothing" in cli(*command, "hydra.launcher.n_jobs=0").err
    with pytest.warns(UserWarning, match="hydra.launcher.batch_size plays no part"):
        assert cli(*command, "hydra.launcher.batch_size=4").status == 0


@pytest.mark.slow
def test_a_job_that_submitit_requeues_resumes(cli, tmp_path):
    """SIGUSR2 is the warning that SLURM sends before it takes a job's node away."""
    command = ["-m", *OWN, *TINY, "regularizer=saboteur", "method.saboteur.how=SIGUSR2", "threads=1"]
    command += [f"method.saboteur.once={tmp_path / 'struck'}"]
    outcome = cli(*command, "hydra/launcher=submitit_local", "out=queue")
    assert outcome.status == 0, outcome.err
    assert "requeue" in "".join(file.read_text() for file in Path("queue/.submitit").rglob("*.out")).lower()
    cli(*command, "out=plain")
    assert tables("queue") == tables("plain")


@pytest.mark.slow
def test_a_job_that_dies_under_submitit_fails_alone(cli, monkeypatch):
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)
    command = ["-m", *OWN, *TINY, "regularizer=saboteur,none", "method.saboteur.how=SIGKILL"]
    outcome = cli(*command, "hydra/launcher=submitit_local", "out=queue")
    assert outcome.status == 1
    assert "1 of 2 jobs failed.\nError: The job ended without a result" in outcome.err
    assert statuses("queue") == ["failed", "finished"]
    assert "has not produced any output" in next(Path("queue").glob("*/error.txt")).read_text()


@pytest.mark.parametrize(
    ("ending", "failure"),
    [
        ({"status": "finished"}, ""),
        ({"status": "finished", "data_fingerprint": "of an older file"}, "The data has changed"),
        ({"status": "failed", "error": "its own cause"}, "its own cause"),
        ({"status": "interrupted"}, "busy"),
    ],
)
def test_a_job_submitted_twice_gets_the_outcome_of_the_one_that_holds_its_folder(cli, ending, failure):
    np.savez("d.npz", x=np.eye(10), y=np.arange(10) % 2)
    command = ["dataset=npz", "dataset.path=d.npz", "stream.experiences=1"]
    cli(*command, "out=run")
    job, folder = Job.of(config(*command), Path("run")), RunFolder(Path("run"))
    folder.update_info(status="running")
    with ThreadPoolExecutor() as pool, locked(folder.path):
        outcome = pool.submit(settle_outcome, job, Outcome(job.folder, RunState.FAILED, "busy"))
        assert not wait([outcome], timeout=0.1).done
        folder.update_info(**ending)
    assert outcome.result().message.startswith(failure) and outcome.result().is_finished == (not failure)


def test_a_job_that_finishes_while_it_is_submitted_again_stays_finished(cli, monkeypatch):
    cli("-m", *TINY, "out=queue")
    (folder,) = (RunFolder(file.parent) for file in Path("queue").glob("*/run.json"))
    folder.update_info(status="running")
    monkeypatch.setattr(executor, "check_settings", lambda job: folder.update_info(status="finished"))
    monkeypatch.setattr(SubmititLauncher, "launch", lambda *_: [])
    assert "1 to run" in cli("-m", *TINY, "hydra/launcher=submitit_local", "out=queue").out
    assert statuses("queue") == ["finished"]


@pytest.fixture
def submit_to_slurm(monkeypatch, tmp_path):
    """Launches jobs on a pretend cluster, where each finishes at once. Returns their outcomes and the arrays."""

    def submit(count, *lines, scontrol=""):
        arrays = []

        def map_array(auto, task, jobs, numbers):
            arrays.append(SimpleNamespace(slurm=auto._executor, task=task, jobs=jobs))
            return [Outcome(job.folder, RunState.FINISHED) for job in jobs]

        monkeypatch.setattr("submitit.SlurmExecutor.affinity", lambda *_: 2)
        monkeypatch.setattr("submitit.AutoExecutor.map_array", map_array)
        monkeypatch.setattr(submitit_launcher, "_wait_for", lambda outcome: outcome)
        monkeypatch.setattr(submitit_launcher, "read_array_limit", read_array_limit.__wrapped__)
        monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(stdout=scontrol))
        hydra = composer().compose_hydra([parse(line) for line in ("hydra/launcher=submitit_slurm", *lines)])
        jobs = [SimpleNamespace(folder=number) for number in range(count)]
        return SubmititLauncher(hydra).launch(jobs, JobOptions(None), tmp_path), arrays

    return submit


@pytest.mark.parametrize(("asked", "threads"), [([], 1), (["cpus_per_task=3"], 3), (["cpus_per_gpu=4"], 4)])
def test_a_slurm_job_has_as_many_threads_as_cores(submit_to_slurm, asked, threads):
    _, (array,) = submit_to_slurm(1, *(f"hydra.launcher.{line}" for line in asked))
    assert array.task.options.threads == threads


def test_the_launchers_settings_reach_slurm(submit_to_slurm, tmp_path):
    lines = ["partition=gpu", "timeout_min=7", "max_num_timeout=2", "gpus_per_node=1"]
    _, (array,) = submit_to_slurm(1, *(f"hydra.launcher.{line}" for line in lines))
    script = array.slurm._make_submission_file_text("command", "id")
    assert all(f"#SBATCH --{text}\n" in script for text in ("partition=gpu", "time=7", "gpus-per-node=1"))
    assert (array.slurm.max_num_timeout, array.slurm.folder) == (2, tmp_path / ".submitit/%j")


def test_a_bad_value_is_found_before_its_job_is_queued(cli):
    outcome = cli("-m", "regime.lr=-1,-2", "hydra/launcher=submitit_local", "out=queue")
    assert outcome.status == 1
    assert "regime.lr=-1" in outcome.err
    assert not Path("queue/.submitit").exists()


def test_a_study_gives_each_row_its_own_grid(cli):
    Path("mine.yaml").write_text("""
grid: {seed: [0, 1, 2]}
rows:
  - {name: "EWC, 'tuned' ${x}", overrides: {regularizer: ewc}, grid: {method.ewc.weight: [1, 1e2]}}
  - {name: NA, overrides: {regularizer: [der, l1], model.hidden: [8]}}
""")
    assert "3 jobs" in cli("study=mine.yaml", *TINY, "seed=5", "out=grid").out
    rows = [(row["name"], row["method.ewc.weight"]) for row in summary("grid")]
    assert sorted(rows) == [("EWC, 'tuned' ${x}", "1"), ("EWC, 'tuned' ${x}", "100"), ("NA", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: []", "has no rows"),
        ("row: [{name: a}]", "Did you mean rows?"),
        ("rows: [{name: a, grid: {seed: 1}}]", "must be a list of values"),
        ("rows: [{name: a, override: {seed: 1}}]", "row 1: there is no key override"),
        ("rows: [{name: a, overrides: {regime.rl: 1}}]", "no setting regime.rl"),
        ("rows: [", "not valid YAML"),
    ],
)
def test_a_faulty_study_is_refused(cli, text, message):
    Path("mine.yaml").write_text(text)
    assert message in cli("study=mine.yaml").err


@pytest.mark.parametrize(
    ("config", "sizes"),
    [("MaxArraySize = 3", [3, 3, 1]), ("MaxArraySize = 1001\nSchedulerParameters = max_array_tasks=5", [5, 2])],
)
def test_slurm_gets_arrays_that_it_accepts(submit_to_slurm, config, sizes):
    outcomes, arrays = submit_to_slurm(7, scontrol=config)
    assert [len(array.jobs) for array in arrays] == sizes
    assert [outcome.folder for outcome in outcomes] == list(range(7))


def test_without_scontrol_an_array_stays_within_the_usual_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_array_limit.__wrapped__() == 1000


def test_a_study_includes_the_overrides_of_another_file(cli):
    Path("shared.yaml").write_text("overrides: {regime.epochs: 3, regime.batch_size: 7}")
    Path("mine.yaml").write_text("include: shared.yaml\noverrides: {regime.epochs: 4}\nrows: [{name: a}]")
    regime = yaml.safe_load(cli("study=mine.yaml", "--cfg", "job", "-p", "regime").out)
    assert (regime["epochs"], regime["batch_size"]) == (4, 7)
    Path("shared.yaml").unlink()
    assert "includes shared.yaml, and there is no such file" in cli("study=mine.yaml").err


def test_a_warning_that_every_job_gives_is_printed_once(monkeypatch):
    monkeypatch.setattr(console, "_said", set())
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    console.plain_warnings()
    printed = [warnings.formatwarning(UserWarning(text), UserWarning, "file", 1) for text in "aba"]
    assert printed == ["Warning: a\n", "Warning: b\n", ""]


def test_a_sweep_mends_the_table_of_a_finished_run_that_measured_more_than_is_asked(cli):
    assert cli("-m", *TINY, "out=sweep", "evaluation.every=2").status == 0
    (file,) = Path("sweep").glob("*/train.csv")
    before = contents(file.parent, "*.csv")
    file.unlink()
    assert cli("-m", *TINY, "out=sweep").status == 0
    assert contents(file.parent, "*.csv") == before
    assert info(file.parent)["status"] == "finished" and info(file.parent)["settings"]["evaluation.every"] == 2
