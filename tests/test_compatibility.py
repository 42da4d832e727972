"""What a release wrote, and what was written against it, keeps working. Add to tests/released, but change nothing."""

import importlib
import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, composer, config, contents, info

import cl_runner
from cl_runner.config.overrides import expand
from cl_runner.config.study import read_study
from cl_runner.runs import api
from cl_runner.runs.describe import with_settings
from cl_runner.storage.earlier_defaults import earlier_defaults
from cl_runner.storage.loading import find_runs
from cl_runner.storage.settings import settings_hash, settings_of
from cl_runner.support.catalog import CONF
from cl_runner.support.checks import parameters_of
from cl_runner.training.learner import Learner

RELEASED = ROOT / "tests/released"
NULL_TODAY = {"outputs='all'", "standardize=False", "lr=0.1"}  # docs/changelog.md has what None stands for

pytestmark = pytest.mark.filterwarnings("ignore:.*(plays no part|never changed a step|edge of)")


def arguments(name):
    """Those that can be given by position, in order, and then the others; each with its default if that is plain."""
    positional, named = [], []
    for parameter in parameters_of(getattr(cl_runner, name)).values():
        is_plain = isinstance(parameter.default, int | float | str | tuple | None)
        text = f"{parameter.name}={parameter.default!r}" if is_plain else parameter.name
        (named if parameter.kind is inspect.Parameter.KEYWORD_ONLY else positional).append(text)
    return positional, named


def as_overrides(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def attribute_names(state):
    match state:
        case "object", dict(attributes):
            return {name: attribute_names(value) for name, value in attributes.items()}


@pytest.mark.slow
@pytest.mark.parametrize("folder", sorted(RELEASED.glob("format_*/*")), ids=lambda folder: folder.name)
def test_a_released_folder_resumes_to_the_weights_of_an_unbroken_run(cli, folder):
    """Each was stopped within its second experience."""
    shutil.copytree(folder, "old")
    command, before = Path("old/command.txt").read_text().split(), Path("old/R.csv").read_text()
    resumed = cli(*command, "out=old")
    assert resumed.status == 0, resumed.err
    assert "Resuming" in resumed.out
    assert Path("old/R.csv").read_text().startswith(before)
    cli(*command, *as_overrides(info("old")["earlier_defaults"]), "out=new")
    assert info("old")["settings"] == info("new")["settings"]
    old, new = (cl_runner.load_model(out).network.state_dict() for out in ("old", "new"))
    torch.testing.assert_close(old, new, rtol=0, atol=1e-4)  # the first half ran on another CPU
    # A renamed attribute would leave its old name behind.
    old, new = (("object", torch.load(f"{out}/checkpoint.pt", weights_only=True)["parts"]) for out in ("old", "new"))
    assert attribute_names(old) == attribute_names(new)


@pytest.mark.slow
def test_released_commands_keep_their_settings():
    """A finished sweep is run again if a default changes without an entry in storage/earlier_defaults.py."""
    for command, released in json.loads((RELEASED / "settings.json").read_text()).items():
        today = settings_of(config(*command.split()))
        earlier = earlier_defaults(today)
        stored = {key: value for key, value in today.items() if earlier.get(key) != value}  # the keys that are new
        stored |= {key: earlier[key] for key in ("regime.lr", "dataset.standardize") if key in earlier}
        stored |= {"stream.normalize": "standard"} if today.get("stream.normalize") == "standard_all" else {}
        assert settings_hash({"stream.outputs": "all"} | stored) == released, command


@pytest.mark.parametrize("file", sorted(RELEASED.glob("arguments*.json")), ids=lambda file: file.stem)
def test_released_names_keep_their_arguments(file):
    def today(argument):
        return argument.partition("=")[0] + "=None" if argument in NULL_TODAY else argument

    for name, released in json.loads(file.read_text()).items():
        positional, named = arguments(name)
        for ours, theirs in zip(positional, released["positional"], strict=False):
            assert ours in (theirs, today(theirs)), name
        assert len(positional) >= len(released["positional"])
        assert all({each, today(each)} & {*positional, *named} for each in released["named"]), name


@pytest.mark.parametrize("file", sorted(CONF.glob("table/*.yaml")), ids=lambda file: file.stem)
@pytest.mark.slow
def test_a_paper_table_states_every_default_that_has_changed_since_it_was_measured(file):
    for row in read_study(file):
        overrides = expand(row.overrides)[0]
        defaults = earlier_defaults(settings_of(composer().compose(overrides)))
        if file.stem == "fecam_cifar100":  # its body is frozen, so stating this key would draw a warning
            defaults.pop("method.ncm.drift", None)
        assert "earlier_defaults" not in composer().compose(overrides, earlier_defaults=defaults), row.name


@pytest.fixture
def programs(cli, monkeypatch):
    """The module of released programs, with a copy of their folders under old/."""
    monkeypatch.syspath_prepend(RELEASED / "programs")
    shutil.copytree(RELEASED / "programs/format_1", "old")
    return importlib.import_module("released_programs")


@pytest.mark.parametrize("name", ["built_in", "own"])
def test_a_finished_folder_from_python_is_not_trained_again(programs, name, monkeypatch):
    out = Path(f"old/{name}_finished")
    before = contents(out, "*.csv")
    monkeypatch.setattr(Learner, "train_on", None)
    for _ in range(2):  # the second time finds today's description
        result = getattr(programs, name)(out)
    assert contents(out, "*.csv") == before
    x = cl_runner.digits().test.x
    assert torch.equal(cl_runner.load_model(out).outputs(x), result.model.outputs(x))


@pytest.mark.parametrize("name", ["built_in", "own"])
def test_an_interrupted_folder_from_python_resumes_and_pools_with_a_run_of_its_defaults(programs, name, monkeypatch):
    shutil.copytree(f"old/{name}_interrupted", "runs/resumed")
    resumed = getattr(programs, name)("runs/resumed")
    assert resumed.metrics["train_flops"].isna().all()  # the first half was not counted
    getattr(programs, name)("runs/today")
    assert len(find_runs(["runs"]).runs) == 2

    earlier = info("runs/resumed")["earlier_defaults"]
    monkeypatch.setattr(api, "with_settings", lambda setup, dataset, _: with_settings(setup, dataset, earlier))
    unbroken = getattr(programs, name)("runs/unbroken")
    torch.testing.assert_close(resumed.model.network.state_dict(), unbroken.model.network.state_dict())
    assert len(find_runs(["runs"]).runs) == 2


def test_a_new_setting_in_a_released_sweep_gets_todays_defaults_and_a_row_of_its_own(cli, programs):
    command = ["-cd", RELEASED / "programs/conf", *programs.COMMAND.split(), "out=old/sweep"]
    before = {folder: contents(folder, "*.[cp]*") for folder in Path("old/sweep").iterdir()}
    outcome = cli(*command, "seed=0", "regime.last_batch=spread")
    assert "1 to run" in outcome.out
    assert sorted(pd.read_csv("old/sweep/summary.csv")["n"]) == [1, 2]
    assert {folder: contents(folder, "*.[cp]*") for folder in before} == before


def test_a_released_run_is_repeated_from_its_config_with_its_defaults(cli):
    folder = RELEASED / "format_2/subspaces"
    assert cli("--config-path", folder, "out=again").status == 0
    assert Path("again/R.csv").read_text().startswith((folder / "R.csv").read_text())
    assert info("again")["settings"]["regime.freeze_after"] == "never"


def test_a_released_sweep_of_own_code_is_skipped_and_pools_with_more_seeds(cli, programs):
    outcome = cli("-cd", RELEASED / "programs/conf", *programs.COMMAND.split(), "seed=1,2", "out=old/sweep")
    assert "2 jobs: 1 to run, 1 skipped" in outcome.out
    assert pd.read_csv("old/sweep/summary.csv")["n"].tolist() == [3]


def test_a_released_run_whose_thawed_layer_never_trained_is_stale(programs):
    with pytest.raises(cl_runner.UserError, match="stale: weights that a method thawed or added were never trained"):
        programs.thawing("old/thawing_finished")


@pytest.fixture
def second_programs(cli, monkeypatch):
    """The same for the second release, with the table that its programs read."""
    monkeypatch.syspath_prepend(RELEASED / "programs")
    shutil.copytree(RELEASED / "programs/format_2", "old")
    shutil.copy(RELEASED / "programs/sales.csv", ".")
    return importlib.import_module("second_programs")


@pytest.mark.filterwarnings("ignore::cl_runner.support.notes.DataNote")
@pytest.mark.parametrize("name", ["growing", "sales"])
def test_added_layers_and_a_table_in_time_order_are_not_trained_again(second_programs, name, monkeypatch):
    before = contents(f"old/{name}", "*.csv")
    monkeypatch.setattr(Learner, "train_on", None)
    result = getattr(second_programs, name)(f"old/{name}")
    assert contents(f"old/{name}", "*.csv") == before
    assert len(result.R) == 3


def test_released_models_give_the_outputs_that_they_gave(second_programs):
    digits, rows = cl_runner.digits().test.x[:2], pd.read_csv("sales.csv").drop(columns="units")[5:9]
    outputs = {
        "sales": cl_runner.load_model("old/sales").predict(rows),
        "growing": cl_runner.load_model("old/growing").outputs(digits),
        "growing_after_1": cl_runner.load_model("old/growing", after=1).outputs(digits),
    }
    for name, released in json.loads(Path("old/outputs.json").read_text()).items():
        np.testing.assert_allclose(outputs[name], released, atol=1e-4, err_msg=name)


def test_every_stored_target_can_still_be_imported():
    for target in (RELEASED / "targets.txt").read_text().split():
        assert callable(pkgutil.resolve_name(target))
