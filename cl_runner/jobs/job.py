"""A job is one run as plain data. It can be sent to another process or machine, and it ends in an `Outcome`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cl_runner.config.build import build_parts, build_setup, extend_import_path, split_heldout, with_defaults
from cl_runner.config.compose import OUT
from cl_runner.config.keys import Config
from cl_runner.storage.identity import Identity
from cl_runner.storage.settings import as_written, settings_of
from cl_runner.storage.state import RunState
from cl_runner.support.checks import Range, check
from cl_runner.support.errors import Diverged, message_of
from cl_runner.support.startup import long_imports

if TYPE_CHECKING:
    from cl_runner.runs.setup import Setup


@dataclass(frozen=True)
class Job:
    """One run, and the folder that it writes to.

    Attributes:
        config: The resolved config. `OUT` stands for the folder in it.
        folder: The run's folder.
        user_dirs: The user's config folders. Their own modules are imported from there.
        identity: The settings that decide the results. It has no fingerprints, since those need the data and torch.
        preset: The job's `experiment=`. A report can name its columns by it.
    """

    config: Config
    folder: Path
    user_dirs: tuple[Path, ...]
    identity: Identity
    preset: str | None = None

    @staticmethod
    def of(config: Config, folder: Path = Path(), user_dirs: Sequence[Path] = (), preset: str | None = None) -> "Job":
        extend_import_path(user_dirs)
        trained = config | {"dataset": split_heldout(config["dataset"])[0]}
        identity = Identity.of(settings_of(with_defaults(trained)), as_written(trained))
        return Job(config, folder, tuple(user_dirs), identity, preset)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.identity.settings

    @property
    def name(self) -> str | None:
        return None if self.config["name"] is None else str(self.config["name"])

    @property
    def heldout(self) -> Any:
        """The further test sets that the job measures, or None."""
        return split_heldout(self.config["dataset"])[1] or None

    @property
    def wants_predictions(self) -> bool:
        return bool(self.config["evaluation"].get("predictions"))

    @property
    def labels(self) -> dict[str, Any]:
        """The entries of run.json by which tables name the run."""
        return {"name": self.name} | ({"experiment": self.preset} if self.preset else {})


@dataclass(frozen=True)
class Outcome:
    """How a job ended: finished, diverged or failed."""

    folder: Path
    state: RunState
    message: str = ""  # the error, if there was one

    @staticmethod
    def of_error(folder: Path, error: Exception) -> "Outcome":
        return Outcome(folder, RunState.DIVERGED if isinstance(error, Diverged) else RunState.FAILED, message_of(error))

    @property
    def is_finished(self) -> bool:
        return self.state is RunState.FINISHED


AfterJob = Callable[[Path], None]  # called with the folder of a job that has ended


def ignore(folder: Path) -> None:
    """The `AfterJob` that does nothing."""


def check_settings(job: Job) -> None:
    """Refuse bad settings, as far as a machine without the job's data and device can tell."""
    extend_import_path(job.user_dirs)
    build_parts(insert_folder(job.config, job.folder))


def set_up(job: Job) -> "Setup":
    """Build all of the job's objects but its dataset."""
    check("threads", job.config["threads"], Annotated[int, Range(at_least=1, at_most=4096)] | None)
    extend_import_path(job.user_dirs)
    with long_imports():
        return build_setup(insert_folder(job.config, job.folder), job.folder)


def insert_folder(value: Any, folder: Path) -> Any:
    """Return a copy of a config with the run's folder in place of `OUT`."""
    if isinstance(value, dict):
        return {key: insert_folder(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [insert_folder(item, folder) for item in value]
    return value.replace(OUT, str(folder)) if isinstance(value, str) else value
