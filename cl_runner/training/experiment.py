"""The loop over experiences: train on one, evaluate, save a checkpoint."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from cl_runner.data.examples import Batch, Examples, as_examples
from cl_runner.data.stream import Experience, HeldOutSet, Stream
from cl_runner.drift import RateController
from cl_runner.metrics.csv_table import CsvTable
from cl_runner.models.routing import Routed
from cl_runner.regularizers.base import Regularizer
from cl_runner.support.allocator import keeping_freed_memory
from cl_runner.support.errors import DeadNetwork, Diverged, UserError
from cl_runner.support.progress import Progress
from cl_runner.support.randomness import seeded
from cl_runner.support.signals import raise_if_interrupted
from cl_runner.support.timer import Timer
from cl_runner.training.costs import FlopMeter
from cl_runner.training.diagnostics import DEAD, is_dead
from cl_runner.training.evaluation import Evaluation, Evaluator
from cl_runner.training.fit import Fit, FitState
from cl_runner.training.learner import Learner
from cl_runner.training.lightning import TrainerFactory
from cl_runner.training.sampler import EpochSampler, experiences_to_fit, joint_plan, positions_of
from cl_runner.training.torch_flags import suitable_threads

# R grows as the square of the number of experiences, and so does a checkpoint. After the first 50 experiences, a
# checkpoint is saved only when ten times as long has passed as the last one took.
ALWAYS_SAVED, SAVING_RATIO = 50, 10
TRIAL_SAVING_SECONDS = 1  # nobody reads a tuning trial's tables before its end, so it saves at most this often


@dataclass
class Position:
    """Says how far a run has come."""

    fits_done: int = 0
    begun: bool = False  # whether the next experience's `before_experience` hooks have run


class Experiment:
    """Takes a learner through the experiences of its stream.

    Args:
        prepare: Does the slow work on the inputs, such as caching features. It gets a function that prints a line.
        other_ranks: Keeps the other processes of a run on several devices going, while this one trains. It gets this
            experiment and the `until` of `run`. It is None on one device, and in those other processes.
        original_stream: The stream before a backbone's features or tokens took the place of its inputs.
        texts: The dataset's texts, if the inputs of that stream are positions among them.
        further_tests: The pieces of the sets in `dataset.heldout`, which `after_evaluation` may score.
    """

    def __init__(
        self,
        learner: Learner,
        trainers: TrainerFactory,
        *,
        independent_start: Literal["fresh", "last"],
        evaluation: Evaluation,
        checkpoint_seconds: float,
        keeps_models: bool,
        progress: Progress,
        prepare: Callable[[Callable[[str], None]], None],
        other_ranks: Callable[["Experiment", int | None], AbstractContextManager[None]] | None,
        original_stream: Stream,
        texts: Sequence[str] | None,
        further_tests: Sequence[HeldOutSet],
    ) -> None:
        self.original_stream, self.texts, self.further_tests = original_stream, texts, further_tests
        self.after_evaluation: Callable[[int], None] = lambda learned: None
        self.progress, self._prepare, self._other_ranks = progress, prepare, other_ranks
        self.learner, self.trainers, self.baseline = learner, trainers, learner.context.baseline
        self.checkpoint_seconds, self.keeps_models = checkpoint_seconds, keeps_models
        self.starts_from_last = self.baseline == "independent" and independent_start == "last"
        self.experiences = experiences_to_fit(learner.stream, self.baseline)
        regime = self.regime = learner.regime  # the learner's own regime changes with the experience
        if regime.in_experience(0).patience is not None and self.experiences[0].validation is None:
            key = "regime.patience" if regime.patience else "regime.first.patience"
            raise UserError(f"{key} needs validation examples. Add stream.validation=0.1.")
        self.samplers = self._blend([self._make_sampler(n, each.train) for n, each in enumerate(self.experiences)])
        self.steps_before = [0, *accumulate(sampler.steps for sampler in self.samplers)]
        self.position, self.fit_state, self.flop_meter = Position(), FitState(), FlopMeter()
        self.controller = RateController(regime.adaptive) if regime.adaptive else None
        if self.controller is not None:
            learner.log.records.tables["drift"] = CsvTable(["experience", "step", "loss", "lr"])
        self.timer = Timer(learner.log.records.seconds)
        self.evaluator = Evaluator(learner, evaluation, self.timer)
        self._save: Callable[[], None] | None = None
        self._saved_at, self._saving_took = time.perf_counter(), 0.0

    @property
    def is_over(self) -> bool:
        return self.position.fits_done == len(self.experiences)

    def run(self, until: int | None = None, save: Callable[[], None] | None = None) -> None:
        """Train from the current position to the end of the stream, or until so many fits are done.

        `save` is called at each moment from which the run should be able to resume.
        """
        self._save = save
        with self.trainers.torch_flags():
            self._prepare(self.progress.say)  # first, so that the other ranks find the features in the cache
            with self._other_ranks(self, until) if self._other_ranks and not self.is_over else nullcontext():
                self._run(until)

    def _run(self, until: int | None) -> None:
        learner = self.learner
        self.progress.start(self.steps_before[-1], self.steps_before[self.position.fits_done] + self.fit_state.step)
        try:
            with keeping_freed_memory(), seeded(learner.context.seed):  # the caller's random state returns afterwards
                if not learner.log.records.accuracy:
                    self._evaluate(learned=0)
                while not self.is_over and self.position.fits_done != until:
                    self._learn(self.experiences[self.position.fits_done])
        except DeadNetwork:
            raise
        except Diverged as error:
            step = learner.steps if learner.log.diverged_at is None else learner.log.diverged_at
            raise Diverged(
                f"Training diverged in experience {learner.experience_index + 1}, at step {step + 1}: "
                f"{error}. Lower regime.lr or the methods' weights, or set regime.clip_norm."
            ) from error
        finally:
            self.progress.close()

    def begin(self) -> None:
        """Do all that comes before the next experience's first step, unless that was done already."""
        learner, experience = self.learner, self.experiences[self.position.fits_done]
        index = experience.index
        learner.set_experience(index)
        if self.position.begun:
            return
        learner.reseed(index, "before")
        learner.follow_regime(self.regime.in_experience(self.position.fits_done))
        learner.updater.set_lr(self.samplers[self.position.fits_done].plan.lr)
        if self.starts_from_last and index > 0:
            assert isinstance(learner.network, Routed)
            learner.network.branches[index].load_state_dict(learner.network.branches[index - 1].state_dict())
        if self.position.fits_done == 0 and learner.objective.starts_pretrained:
            self._call_hook("protect_pretrained", learner.stream.pretraining)
        self._call_hook("before_experience", experience)
        self.position.begun = True

    def _learn(self, experience: Experience) -> None:
        learner = self.learner
        with self.timer.timing("training"):
            self.begin()
            sampler = self._choose_sampler(experience)
            fit = Fit(
                learner,
                experience,
                sampler,
                self.fit_state,
                self.controller,
                self.flop_meter,
                self._before_step,
                self._checkpoint_if_due,
            )
            if not fit.is_over:
                with suitable_threads(learner, fit.plan.batch_size):
                    self.trainers.run(fit)
            learner.log.scalars.settle()
            learner.model.trained.require_none_left_out()
            for method in learner.hooked["consolidate"]:
                self._consolidate(method, experience)
            learner.reseed(experience.index, "after")
            self._call_hook("after_experience", experience)
            if learner.objective.starts_pretrained and self.regime.reset_optimizer != "never":
                learner.optimizer.state.clear()  # the next fit would do so, and it is two thirds of a checkpoint
        self._log_training(fit)
        self._evaluate(learned=experience.index + 1)
        # Before the last checkpoint, so that repeating the command fails in the same way.
        if experience is self.experiences[-1] and not self.evaluator.settings.allow_dead and is_dead(learner):
            raise DeadNetwork(f"{DEAD} To keep the scores of such a run, set evaluation.allow_dead=true.")
        self.position, self.fit_state = Position(self.position.fits_done + 1), FitState()
        pause = SAVING_RATIO * self._saving_took if self.position.fits_done > ALWAYS_SAVED else 0
        pause = max(pause, TRIAL_SAVING_SECONDS) if self.evaluator.settings.test is False else pause
        if time.perf_counter() - self._saved_at >= pause or self.keeps_models or self.is_over:
            self._checkpoint()

    def _call_hook(self, hook: str, argument: Experience | Examples | None) -> None:
        for method in self.learner.hooked[hook]:
            with self.flop_meter.counting():
                getattr(method, hook)(argument)
            self.learner.collect_weights(method)

    def _consolidate(self, method: Regularizer, experience: Experience) -> None:
        self.progress.at(self.steps_before[self.position.fits_done + 1], f"consolidating {experience.index + 1}")
        with self.flop_meter.counting():
            steps: Iterator[None] | None = method.consolidate(experience)
        if steps is None:  # it is no generator, and has done all its work
            self.learner.log.active_methods.add(method.name)
            return
        steps, end = iter(steps), object()
        while self.flop_meter.run_step(self.fit_state.consolidated, 1, next, steps, end) is not end:
            self.fit_state.consolidated += 1
            self.learner.log.active_methods.add(method.name)
            self._checkpoint_if_due()
        self.learner.log.scalars.settle()

    def _make_sampler(self, number: int, examples: Examples) -> EpochSampler:
        learner = self.learner
        plan = self.regime.plan(number, len(examples), learner.objective.smallest_batch)
        if self.baseline == "joint":
            plan = joint_plan(plan, self.regime, learner.stream)
        index = self.experiences[number].index
        keeps_order = learner.stream.in_order and self.baseline != "joint"  # in order, joint would be fine-tuning
        in_order = positions_of(learner.stream.experiences[index].train, examples) if keeps_order else None
        return EpochSampler(examples, plan, learner.context.seed, index, in_order=in_order)

    def _blend(self, samplers: list[EpochSampler]) -> list[EpochSampler]:
        fraction, choosers = self.learner.stream.blend, self.learner.hooked["choose_examples"]
        if fraction and self.baseline in ("joint", "cumulative"):
            warnings.warn(
                f"stream.blend plays no part, since baseline={self.baseline} mixes all the data.", stacklevel=2
            )
        elif fraction and choosers:
            raise UserError(f"stream.blend and {choosers[0].name} each choose the examples. Leave one of them out.")
        elif fraction:
            for number in range(1, len(samplers)):
                samplers[number - 1], samplers[number] = samplers[number - 1].blended_into(samplers[number], fraction)
        return samplers

    def _choose_sampler(self, experience: Experience) -> EpochSampler:
        """Return the next fit's sampler. A method's `choose_examples` may replace its examples."""
        number = self.position.fits_done
        for method in self.learner.hooked["choose_examples"]:
            self.learner.reseed(experience.index, "choice")  # so that a draw here is the same after resuming
            chosen = method.choose_examples(experience)
            if chosen is None or chosen is experience.train:
                break
            if not isinstance(chosen, Examples | Batch) or not len(chosen):
                raise UserError(f"choose_examples of {method.name} must return some examples, as a Batch or Examples.")
            self.learner.log.active_methods.add(method.name)
            sampler = self._make_sampler(number, as_examples(chosen))
            more = sampler.steps - self.samplers[number].steps
            self.samplers[number] = sampler
            self.steps_before[number + 1 :] = [steps + more for steps in self.steps_before[number + 1 :]]
            self.progress.extend(more)
        return self.samplers[number]

    def _before_step(self, fit: Fit) -> None:
        """Log and evaluate at their intervals. Done after a step, it would log an experience's last step twice."""
        raise_if_interrupted()
        if fit.state.step == 0:
            return
        if self.progress.bar is not None:
            label = f"experience {fit.experience.index + 1}/{len(self.learner.stream.experiences)}"
            self.progress.at(self.steps_before[self.position.fits_done] + fit.state.step, label)
        if self.learner.steps % self.trainers.log_every == 0:
            self._log_training(fit)
        self.evaluator.before_step()

    def _log_training(self, fit: Fit) -> None:
        learner = self.learner
        learner.log.scalars.settle()
        row = {
            "experience": fit.experience.index + 1,
            "epoch": fit.sampler.epoch_of(fit.state.step - 1) + 1,
            "step": learner.steps,
            "lr": learner.lr,
            "batch_size": fit.plan.batch_size,
            **learner.log.metrics.take(),
        }
        learner.log.records.table("train").add(row)
        self.trainers.loggers.log({f"train/{column}": value for column, value in row.items()}, learner.steps)

    def _evaluate(self, learned: int) -> None:
        learner = self.learner
        learner.log.records.flops = self.flop_meter.flops
        row = self.evaluator.after_experience(learned)
        self.after_evaluation(learned)
        self.trainers.loggers.log(row, learner.steps)
        if learned > 0:
            column = learner.log.records.score.column
            shown = {name: row[name] for name in (column, "forgetting", f"val_{column}") if name in row}
            self.progress.experience_done(learned, len(learner.stream.experiences), shown)

    def _checkpoint_if_due(self) -> None:
        """Save a checkpoint within an experience, if `checkpoint_seconds` have passed since the last."""
        if time.perf_counter() - self._saved_at >= self.checkpoint_seconds:
            self._checkpoint()

    def _checkpoint(self) -> None:
        self.learner.log.scalars.settle()
        start = time.perf_counter()
        if self._save is not None:
            with self.timer.timing(None):
                self._save()
        self._saved_at = time.perf_counter()
        self._saving_took = self._saved_at - start
