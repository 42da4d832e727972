"""The learner: it takes the training steps, and is what methods, objectives and probes see as `self.learner`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.core.component import Component
from cl_runner.core.context import RunContext
from cl_runner.core.run_log import RunLog
from cl_runner.core.step import BatchIndices, Step
from cl_runner.data.examples import Batch, Examples
from cl_runner.data.outputs import Outputs
from cl_runner.data.stream import Stream
from cl_runner.metrics.recorder import Scores
from cl_runner.models.adapters import Adapter, adapters_of, add_fresh_adapters
from cl_runner.models.head import Head, Readout, scoring
from cl_runner.models.hub.lora import Rank
from cl_runner.models.introspection import eval_mode
from cl_runner.models.layer_trace import LayerTrace
from cl_runner.numerics.vectors import read_weights
from cl_runner.objectives.base import Objective
from cl_runner.probes.base import Probe
from cl_runner.regime import Regime
from cl_runner.regularizers.base import Regularizer, methods_by_hook
from cl_runner.support.checks import check
from cl_runner.support.errors import UserError
from cl_runner.support.randomness import derive_seed, seed_globally, seeded
from cl_runner.training.backend import Backend
from cl_runner.training.loss import TrainingLoss
from cl_runner.training.micro_batches import GradientAccumulator
from cl_runner.training.model_state import ModelState
from cl_runner.training.perturbation import compute_twice
from cl_runner.training.scored_weights import ScoredWeights
from cl_runner.training.update import Updater

FEATURE_BATCH = 256  # the examples in one pass of `features`, outside the loss


class Learner:
    """Runs the training step with every method's hooks. The protocols in `core.learning` describe its members."""

    def __init__(
        self,
        context: RunContext,
        model: ModelState,
        log: RunLog,
        backend: Backend,
        *,
        regime: Regime,
        objective: Objective,
        methods: Sequence[Regularizer],
        probes: Sequence[Probe],
    ) -> None:
        self.context, self.model, self.log, self.backend = context, model, log, backend
        self.objective, self.methods, self.probes = objective, methods, probes
        self.hooked = methods_by_hook(methods)
        self.training_loss = TrainingLoss(context, model, log, objective, methods)
        self.updater = Updater(context, model.trained, log, backend, regime, methods)
        self.experience_index, self.steps = 0, 0
        self.batch_indices: BatchIndices | None = None
        self._has_descended = False
        self._scored_weights = ScoredWeights(self.hooked["scored_weights"], model.network)
        self.scored: Sequence[int] = range(len(context.stream.experiences))
        self.components: dict[str, Component] = {"objective": objective}
        self.components |= {f"method.{method.name}": method for method in methods}
        self.components |= {f"probe.{probe.name}": probe for probe in probes}
        self._accumulator: GradientAccumulator | None = None
        self._set_up_components()
        if regime.micro_batch_size and regime.splits_batches:
            generators = {key: component.generator for key, component in self.components.items()}
            self._accumulator = GradientAccumulator(regime.micro_batch_size, self.training_loss, backend, generators)

    # The training step

    def train_on(self, batch: Batch) -> Step:
        """Learn from one batch of the stream."""
        step = self._update_by(self.hooked["update"][0], batch) if self.hooked["update"] else self.descend(batch)
        for method in self.hooked["after_step"]:
            method.after_step(step)
        self.objective.after_step()
        self.steps += 1
        return step

    def descend(self, batch: Batch) -> Step:
        if perturbing := self.hooked["perturbation"]:
            compute = partial(self.compute_gradients, batch)
            step = compute_twice(compute, perturbing[0], self.components.values(), self.training_loss, self.backend)
        else:
            step = self.compute_gradients(batch)
        self._has_descended = True
        self.step(step)
        return step

    def compute_gradients(self, batch: Batch) -> Step:
        """Replace the weights' `.grad` with the true gradient of the whole batch's loss, on every rank."""
        step: Step | None = None
        if self._accumulator is not None:
            self.model.clear_gradients()
            step = self._accumulator.backward(batch, self.steps)
            self.backend.unscale(self.optimizer)
        elif self.backend.allows_fast_path:
            step = self.training_loss.backward_without_autograd(batch, self.experience_index, self.steps)
        if step is None:
            self.model.clear_gradients()  # already now, so that the activations can take their memory
            loss, step = self.loss(batch)
            self.backward(loss)
        return step

    def loss(self, batch: Batch) -> tuple[Tensor, Step]:
        return self.training_loss.compute(batch, self.steps)

    def backward(self, loss: Tensor) -> None:
        self.model.clear_gradients()
        if loss.requires_grad or not self.model.is_all_frozen():
            self.backend.backward(loss)
        self.backend.unscale(self.updater.optimizer)

    def step(self, step: Step) -> None:
        self.updater.step(step, self.idle_head_weights(step) if self.updater.regime.weight_decay else {})

    def _update_by(self, owner: Regularizer, batch: Batch) -> Step:
        """Let a method take the step. The other methods still get the outputs from before it."""
        with torch.no_grad(), eval_mode(self.network, batch_statistics=True):
            step = self.training_loss.forward(batch, rehearsing=[])
        optimized = self.model.trained.optimized
        before = None if owner.name in self.log.active_methods else read_weights(optimized)
        self._has_descended = False
        owner.update(batch)
        if before is not None and not before.equal(read_weights(optimized)):
            self.log.active_methods.add(owner.name)
            for method in () if self._has_descended else self.hooked["perturbation"]:
                raise UserError(
                    f"{method.name} cannot be combined with {owner.name}: it takes each gradient twice, and can do so "
                    f"only in self.learner.descend, which the update of {owner.name} does not call."
                )
        return step

    # What the loops call

    def set_experience(self, index: int) -> None:
        self.experience_index = index

    def set_batch_indices(self, indices: BatchIndices | None) -> None:
        self.batch_indices = indices

    def follow_regime(self, regime: Regime) -> None:
        """Change to the regime of the experience that begins, and freeze the body if it is time to."""
        if self.experience_index > 0:  # otherwise the model was built frozen, or a checkpoint says what is frozen
            self.model.freeze_if_due(self.experience_index)
        self.updater.follow_regime(regime)

    def collect_weights(self, owner: Regularizer) -> None:
        """Start to train the weights that this method has unfrozen or added between experiences."""
        added = self.model.collect_weights()
        if added:
            self.log.active_methods.add(owner.name)
        self.follow_network()
        for method in self.methods if added else ():
            method.weights_added(added)

    def follow_network(self) -> None:
        """Renew everything that is derived from the network's layers and weights."""
        self.model.forget_head()
        self.updater.follow_weights()
        self.training_loss.follow_network()

    def evaluate(
        self, experiences: Sequence[int], learned: int, batch_size: int, renews_readout: bool = True
    ) -> Scores:
        """Score these experiences with the objective, after so many have been learned."""
        self.scored = experiences
        with self.scored_weights():
            self._scored_weights.note_use(self.log)
            if renews_readout:  # a saved model brings its own
                self.model.renew_readout(self.hooked["make_readout"] if learned > 0 else [], self.log)
            with scoring(self.eval_network, self.readout, self.stream.input_shape):
                return self.objective.evaluate(self.eval_network, learned, batch_size)

    def scored_weights(self) -> AbstractContextManager[None]:
        """Inside the block, `eval_network` has the weights that are scored. All scoring and saving happens in one."""
        return self._scored_weights.applied() if self.steps else nullcontext()

    def evaluate_on(self, examples: Examples, experience: int, learned: int, batch_size: int) -> float:
        """Score any examples as if they were this experience's test set. It uses the readout of the last `evaluate`."""
        context, self.scored = self.context, [experience]
        self.context = replace(context, stream=context.stream.tested_on(examples, experience))
        try:
            with self.scored_weights(), scoring(self.eval_network, self.readout, self.stream.input_shape):
                return float(self.objective.evaluate(self.eval_network, learned, batch_size)["R"][experience])
        finally:
            self.context = context

    def _set_up_components(self) -> None:
        self.objective.name, seed, hardware = "objective", self.context.seed, self.context.hardware
        ready = []
        for key, component in self.components.items():
            component.learner, component.generator = self, torch.Generator().manual_seed(derive_seed(seed, key))
            with seeded(seed, key, "setup"):
                component.setup()
            component.to(hardware.device, hardware.dtype)
            if isinstance(component, Regularizer):
                ready.append(component)
            added = self.model.collect_weights()
            if added and isinstance(component, Regularizer):
                self.log.active_methods.add(component.name)
            for method in ready if added else ():
                method.weights_added(added)
        self.model.trained.add_components({k: c for k, c in self.components.items() if not isinstance(c, Probe)})
        for method in self.methods:
            for counter in method.counters:
                method.count(counter, 0)
        self.follow_network()

    # What methods, objectives and probes use

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def eval_network(self) -> nn.Module:
        return self.model.eval_network

    @property
    def readout(self) -> Readout | None:
        return self.model.readout

    @property
    def weights(self) -> list[nn.Parameter]:
        return self.model.trained.of_network

    @property
    def head(self) -> Head:
        return self.model.head

    @property
    def head_layers(self) -> Sequence[nn.Module]:
        return self.model.head.layers

    @property
    def adapters(self) -> list[Adapter]:
        return adapters_of(self.network)

    @property
    def freeze_after(self) -> int | None:
        return self.model.freeze_after

    @property
    def stream(self) -> Stream:
        return self.context.stream

    @property
    def outputs(self) -> Outputs:
        return self.context.stream.outputs

    @property
    def device(self) -> torch.device:
        return self.context.hardware.device

    @property
    def regime(self) -> Regime:
        return self.updater.regime

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.updater.optimizer

    @property
    def lr(self) -> float:
        return self.updater.lr

    @property
    def batch_fraction(self) -> float:
        return 1.0 if self._accumulator is None else self._accumulator.batch_fraction

    def place(self, batch: Batch) -> Batch:
        return self.context.place(batch)

    def fresh_network(self, **changes: Any) -> nn.Module:
        return self.model.build_network(**changes)

    def features(self, batch: Batch) -> Tensor:
        is_in_loss = self.training_loss.is_computing
        parts = [batch] if is_in_loss else batch.split(FEATURE_BATCH)
        with eval_mode(self.network), torch.set_grad_enabled(is_in_loss and torch.is_grad_enabled()):
            return torch.cat([self.head.features_and_logits(self.network, self.place(part))[0] for part in parts])

    def trace(self, batch: Batch) -> LayerTrace:
        return LayerTrace(self.network, self.place(batch))

    def head_masks(self, units: Tensor) -> dict[Tensor, Tensor]:
        return self.head.masks(units)

    def add_fresh_adapters(self, rank: int | None = None) -> None:
        check("rank", rank, Rank | None)
        if self.freeze_after is None or self.experience_index < self.freeze_after:
            add_fresh_adapters(self.network, self.stream.input_shape, rank)

    def task_gradient(self, view: Batch) -> Tensor:
        """Return the flat gradient of the objective's loss alone, without dropout or a change to BatchNorm."""
        return self.training_loss.task_gradient(view, self.experience_index)

    def set_eval_network(self, network: nn.Module, changes: dict[str, Any]) -> None:
        """Score and save this network instead of the one in training. `changes` are the settings that built it."""
        for owner in self.hooked["make_readout"]:
            raise UserError(
                f"{owner.name} cannot be combined with dac: {owner.name} classifies the features of the network in "
                "training, but dac evaluates a separate student."
            )
        for owner in self.hooked["scored_weights"]:
            raise UserError(f"{owner.name} and dac each choose the weights that are scored. Choose one of them.")
        self.model.set_eval_network(network, changes)

    def idle_head_weights(self, step: Step) -> dict[Tensor, Tensor]:
        """Return masks of the output weights that are outside this step's loss. Decay alone would shrink them."""
        baseline, outputs = self.context.baseline, self.outputs
        if outputs.trained == "all" or self.objective.provides != "labels" or baseline in ("joint", "independent"):
            return {}
        if outputs.trained == "seen" or baseline == "cumulative":
            return self.head.masks(~outputs.seen[self.experience_index])
        return self.head.masks(~outputs.own[step.experience_indices()].any(0))

    def reseed(self, *moment: str | int) -> None:
        """Restart every random generator from the seed and the moment, so that a resumed run draws the same numbers."""
        seed = self.context.seed
        seed_globally(seed, "dropout", *moment)
        self.training_loss.generator.manual_seed(derive_seed(seed, "augmentation", *moment))
        for key, component in self.components.items():
            component.generator.manual_seed(derive_seed(seed, key, *moment))

    @contextmanager
    def in_experience(self, index: int) -> Iterator[None]:
        """Make the loss cover the output units that it covered while that experience was trained."""
        current, self.experience_index = self.experience_index, index
        try:
            yield
        finally:
            self.experience_index = current
