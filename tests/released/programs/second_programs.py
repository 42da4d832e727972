"""Programs written against the second release. `format_2` beside this file holds what they wrote there."""

import functools

import torch
from torch import nn

import cl_runner

SALES = "sales.csv"  # in the working folder
SMALL = functools.partial(cl_runner.mlp, hidden=[4])
COMPARISON = (
    "regularizer=none,er budget.examples=8 seed=0,1 tune.trials=2 model.hidden=[2] stream.classes=4 "
    "stream.experiences=2 stream.samples=20 stream.test_samples=20 threads=1"
)


class Adapted(nn.Module):
    def __init__(self, layer, width):
        super().__init__()
        self.layer, self.adapter = layer, nn.Linear(width, width)

    def forward(self, x):
        x = self.layer(x)
        return x + self.adapter(x)


class Growing(cl_runner.Regularizer):
    """Adds a layer, replays from a buffer, and classifies by the nearest mean."""

    needs = "labels"

    def __init__(self, buffer: int = 8):
        super().__init__()
        self.buffer = cl_runner.Buffer(buffer)

    def before_experience(self, experience):
        if experience.index > 0:
            self.network.linear1 = Adapted(self.network.linear1, self.network.head.in_features)

    def rehearse(self):
        return [self.buffer.sample(4, self.generator)[0]] if len(self.buffer) else []

    def penalty(self, step):
        return sum(self.learner.objective.loss(logits, batch) for batch, logits in step.rehearsed[self.name])

    def after_step(self, step):
        self.buffer.add(step.batch, self.generator)

    def make_readout(self):
        batch = self.learner.place(self.buffer.contents())
        members = nn.functional.one_hot(batch.y, self.learner.outputs.own.shape[1]).float()
        means = members.T @ self.learner.features(batch) / members.sum(0).clamp(min=1)[:, None]
        return cl_runner.Readout(means, -means.square().sum(1) / 2, torch.any(members > 0, 0))


def growing(out):
    stream, regime = cl_runner.SplitStream(experiences=2, samples=30, test_samples=20), cl_runner.Regime(momentum=0.5)
    return cl_runner.run(cl_runner.digits(), stream, SMALL, regime, [Growing()], out=out, quiet=True, keep_models=True)


def sales(out):
    table = cl_runner.csv(SALES, label="units", time="day", regression=True)
    stream = cl_runner.OrderedStream(experiences=2)
    regime, methods = cl_runner.Regime(lr=0.03), [cl_runner.ER(buffer=8), cl_runner.EWC(weight=0.5)]
    return cl_runner.run(table, stream, SMALL, regime, methods, objective=cl_runner.Regression(), out=out, quiet=True)
