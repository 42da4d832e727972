"""The workloads in Avalanche, in its favour: data ready in memory, no logger, and each test set in one batch.

usage: avalanche_workloads.py MNIST.npz WORKLOAD
"""

import json
import sys
import time
from collections.abc import Iterator

import torch
from avalanche import training as strategies
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin
from common import load_mnist, make_network
from torch import Tensor

path, workload = sys.argv[1:]
network = make_network()


def experiences() -> Iterator[list[tuple[Tensor, Tensor]]]:
    """The training and test tensors of each experience."""
    train, test = load_mnist(path)
    if workload == "finetune_split":
        for pair in range(5):
            yield [(x[y // 2 == pair], y[y // 2 == pair]) for x, y in (train, test)]
        return
    for _ in range(20):
        order, rows = torch.randperm(784), torch.randperm(60_000)[: 1000 if workload == "gem_perm" else 60_000]
        yield [(x[:, order], y) for x, y in ((train[0][rows], train[1][rows]), test)]


def shared(lr: float, batch_size: int) -> dict[str, object]:
    return {
        "model": network,
        "optimizer": torch.optim.SGD(network.parameters(), lr=lr),
        "criterion": torch.nn.CrossEntropyLoss(),
        "train_mb_size": batch_size,
        "eval_mb_size": 10_000,
        "evaluator": EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    }


if workload == "gem_perm":
    strategy = strategies.GEM(**shared(0.1, 10), patterns_per_exp=256, memory_strength=0.5)
elif workload == "derpp_perm":  # Avalanche's variant ends at chance with the paper's rate of 0.2
    strategy = strategies.DER(**shared(0.05, 128), mem_size=500, batch_size_mem=128, alpha=1.0, beta=0.5)
else:
    strategy = strategies.Naive(**shared(0.03, 10))

pairs = [[_make_taskaware_tensor_classification_dataset(*part, task_labels=0) for part in e] for e in experiences()]
streams = benchmark_from_datasets(train=[train for train, _ in pairs], test=[test for _, test in pairs])
training = 0.0
for experience in streams.train_stream:
    start = time.perf_counter()
    strategy.train(experience)
    training += time.perf_counter() - start
    scores = strategy.eval(streams.test_stream)
accuracy = next(value for name, value in scores.items() if "Acc_Stream/eval_phase" in name)
print(json.dumps({"training": training, "accuracy": accuracy}))
