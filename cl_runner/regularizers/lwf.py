"""Learning without forgetting (Li and Hoiem 2016)."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.checks import Count, Natural, NonNegative, Positive, checked
from cl_runner.data.outputs import Units, restrict
from cl_runner.data.stream import Experience
from cl_runner.errors import UserError
from cl_runner.losses import DistillationLoss, distillation
from cl_runner.models.access import features_and_logits, head_of, measuring, trainable
from cl_runner.models.routing import forward
from cl_runner.regularizers.base import Regularizer
from cl_runner.regularizers.inputs import DistillationInputs, Source
from cl_runner.step import Step


class LwF(Regularizer):
    """weight · distillation from the previous model on the old units, with one softmax for each old head."""

    needs = "labels"

    @checked
    def __init__(
        self,
        weight: NonNegative = 1.0,
        loss: DistillationLoss = "kl",
        temperature: Positive = 2.0,
        scaled: bool = False,
        balanced: bool = False,
        units: Units | None = None,
        warmup_epochs: Natural = 0,
        inputs: Source = "current",
        dataset: Path | None = None,
        image: Path | None = None,
        inversion_images: Count = 512,
        inversion_steps: Count = 100,
    ) -> None:
        super().__init__()
        self.weight, self.loss, self.temperature, self.scaled = weight, loss, temperature, scaled
        self.balanced, self.units, self.warmup_epochs = balanced, units, warmup_epochs
        self.inputs = DistillationInputs(inputs, dataset, image, inversion_images, inversion_steps)
        self.teacher: nn.Module | None = None

    def setup(self) -> None:
        self.inputs.setup(self)
        if self.units is not None:
            self.learner.outputs.train_on(self.units)
        if self.warmup_epochs and self.learner.outputs.scenario == "domain":
            raise UserError("method.lwf.warmup_epochs trains the new units, and the domain scenario has none.")

    def before_experience(self, experience: Experience) -> None:
        if experience.index > 0 and self.learner.steps > 0:
            self.teacher = self.frozen_copy()
            self.old_heads = self.learner.outputs.old_heads(experience.index)
            self.inputs.prepare([(self.teacher, range(experience.index))])
            for _ in range(self.warmup_epochs):
                self._warm_up(experience)

    def penalty(self, step: Step) -> Tensor | None:
        if self.teacher is None:
            return None
        view, student, learned = step.view, step.outputs, self.learner.experience_index
        if self.inputs.source != "current":
            view = self.learner.objective.view(self.inputs.draw(len(view), learned), self.generator)
            with measuring(self.network):  # other inputs must not reach BatchNorm's statistics
                student = forward(self.network, view)
        self.inputs.show(view.x)
        with torch.no_grad():
            teacher = forward(self.teacher, view)
        terms = torch.stack(
            [
                distillation(student[:, units], teacher[:, units], self.loss, self.temperature, self.scaled)
                for units in self.old_heads
            ]
        )
        if self.balanced:
            step.task_weight /= learned + 1
            return self.weight * terms.mean() * learned / (learned + 1)
        return self.weight * terms.sum()

    def _warm_up(self, experience: Experience) -> None:
        """One epoch of SGD on the new units alone, over fixed features."""
        learner, head = self.learner, head_of(self.network)
        optimizer = torch.optim.SGD(trainable(head), learner.optimizer.param_groups[0]["lr"])
        order = experience.train.draw(None, self.generator)
        for batch in map(learner.place, experience.train.batches(learner.regime.batch_size, order)):
            with torch.no_grad(), measuring(self.network):
                features, _ = features_and_logits(self.network, batch)
            optimizer.zero_grad()
            F.cross_entropy(restrict(head(features), learner.outputs.own[batch.t]), batch.y).backward()
            optimizer.step()
