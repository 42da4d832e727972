"""Runs one benchmark workload in Avalanche.

The conditions favour it: the data is already in memory, nothing is logged, and test batches have the fastest size.

usage: avalanche_workloads.py DATA.npz WORKLOAD [RUNS]
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator

import torch
from avalanche import training as strategies
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import SlimResNet18
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from common import load_images, load_mnist, make_network
from torch import Tensor

path, workload, *runs = sys.argv[1:]
is_cifar = workload == "lwf_cifar"


def experiences() -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Yield the training and test tensors of each experience."""
    train, test = load_images(path) if is_cifar else load_mnist(path)
    if not workload.endswith("_perm"):
        count, classes = (4, 5) if is_cifar else (5, 2)
        for index in range(count):
            yield [(x[y // classes == index], y[y // classes == index]) for x, y in (train, test)]
        return
    for _ in range(20):
        order, rows = torch.randperm(784), torch.randperm(60_000)[: 1000 if workload == "gem_perm" else 60_000]
        yield [(x[:, order], y) for x, y in ((train[0][rows], train[1][rows]), test)]


def common_arguments(lr: float, batch_size: int) -> dict[str, object]:
    network = SlimResNet18(20) if is_cifar else make_network()
    return {
        "model": network,
        "optimizer": torch.optim.SGD(network.parameters(), lr=lr),
        "criterion": torch.nn.CrossEntropyLoss(),
        "train_mb_size": batch_size,
        "eval_mb_size": 100 if is_cifar else 10_000,
        "evaluator": EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    }


def make_strategy() -> SupervisedTemplate:
    if workload == "gem_perm":
        return strategies.GEM(**common_arguments(0.1, 10), patterns_per_exp=256, memory_strength=0.5)
    if workload == "derpp_perm":  # Avalanche's variant ends at chance with the paper's learning rate of 0.2
        return strategies.DER(**common_arguments(0.05, 128), mem_size=500, batch_size_mem=128, alpha=1.0, beta=0.5)
    if is_cifar:
        return strategies.LwF(**common_arguments(0.03, 32), alpha=1.0, temperature=2.0)
    return strategies.Naive(**common_arguments(0.03, 10))


def run(strategy: SupervisedTemplate) -> tuple[float, float]:
    """Return the seconds of training and the final accuracy."""
    training = 0.0
    for experience in streams.train_stream:
        start = time.perf_counter()
        strategy.train(experience)
        training += time.perf_counter() - start
        scores = strategy.eval(streams.test_stream)
    return training, next(value for name, value in scores.items() if "Acc_Stream/eval_phase" in name)


torch.manual_seed(0)
pairs = [[_make_taskaware_tensor_classification_dataset(*part, task_labels=0) for part in e] for e in experiences()]
streams = benchmark_from_datasets(train=[train for train, _ in pairs], test=[test for _, test in pairs])
seconds, accuracies = zip(*(run(make_strategy()) for _ in range(int(runs[0]) if runs else 1)), strict=True)
print(json.dumps({"training": statistics.fmean(seconds), "score": statistics.fmean(accuracies)}))
