"""The arms of the claims that fail or are unclear on MNIST, in plain PyTorch. It shares no code with cl_runner.

It reads a claim's winning settings from its chosen.yaml, and prints each arm's mean metrics beside those of
comparison.csv. Its random draws are its own, so the two agree only within the seeds' spread.
"""

import argparse
import copy
import functools
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import yaml
from scipy.optimize import nnls
from torch import Tensor, nn
from torchvision.transforms.functional import rotate

METRICS = ("acc", "learning_acc", "forgetting", "fwt")
DEFAULTS = {
    "stream": "split",
    "stream.experiences": 5,
    "stream.scenario": None,
    "stream.samples": None,
    "stream.test_samples": None,
    "stream.validation": 0,
    "stream.max_angle": 180,
    "model.hidden": [100, 100],
    "model.dropout": 0,
    "model.input_dropout": 0,
    "regime": "sgd",
    "regime.lr": 0.1,
    "regime.batch_size": 10,
    "regime.epochs": 1,
    "regime.drop_last": False,
    "regime.first.epochs": None,
    "regime.patience": None,
    "regularizer": "none",
    "method.l1.weight": 0,
    "method.l2.weight": 0,
    "method.activation_sparsity.weight": 0,
    "method.gradient_sparsity.keep": 1,
    "method.lwf.weight": 1,
    "method.lwf.loss": "kl",
    "method.lwf.temperature": 2,
    "method.gem.margin": 0.5,
    "method.gem.memory_per_experience": 256,
}
MEASURING = ("dataset", "evaluation", "probe", "threads")  # these change no training
Data = tuple[Tensor, Tensor]


@functools.cache
def mnist(folder: Path, part: str) -> Data:
    def read(name: str, header: int) -> Tensor:
        path = folder / "MNIST" / "raw" / name
        content = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return read(f"{part}-images-idx3-ubyte", 16).view(-1, 784), read(f"{part}-labels-idx1-ubyte", 8).long()


def experiences(folder: Path, s: dict) -> list[tuple[Data, Data, Data]]:
    """Training, validation and test examples."""
    (x, y), test, count = mnist(folder, "train"), mnist(folder, "t10k"), s["stream.experiences"]
    held, rest = torch.randperm(len(y)).tensor_split([round(s["stream.validation"] * len(y))])
    stream = []
    for t in range(count):
        order, angle = torch.randperm(784), t * s["stream.max_angle"] / count
        train_rows = rest[torch.randperm(len(rest))][: s["stream.samples"]]
        test_rows = torch.randperm(len(test[1]))[: s["stream.test_samples"]]
        parts = [(x[train_rows], y[train_rows]), (x[held], y[held]), (test[0][test_rows], test[1][test_rows])]
        if s["stream"] == "permuted":
            stream.append(tuple((a[:, order] / 255, b) for a, b in parts))
        else:
            stream.append(
                tuple((rotate(a.view(-1, 28, 28), angle).flatten(1) / 255 if len(a) else a, b) for a, b in parts)
            )
    return stream


class Network(nn.Module):
    def __init__(self, s: dict) -> None:
        super().__init__()
        self.s, self.has_heads = s, s["stream.scenario"] == "task"
        sizes = [784, *s["model.hidden"], 10 * (s["stream.experiences"] if self.has_heads else 1)]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        for layer in self.layers:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, task: int) -> Tensor:
        x, self.activity = F.dropout(x, self.s["model.input_dropout"], self.training), 0
        for layer in self.layers[:-1]:
            x = layer(x).relu()
            self.activity = self.activity + x.mean()
            x = F.dropout(x, self.s["model.dropout"], self.training)
        return self.layers[-1](x).split(10, 1)[task * self.has_heads]


def loss_of(network: Network, teacher: Network | None, x: Tensor, y: Tensor, task: int, s: dict) -> Tensor:
    loss, method = F.cross_entropy(network(x, task), y), s["regularizer"]
    if method == "activation_sparsity":
        loss = loss + s["method.activation_sparsity.weight"] * network.activity
    if method in ("l1", "l2"):
        loss = loss + s[f"method.{method}.weight"] * sum(
            (w.abs() ** int(method[1])).sum() for w in network.parameters() if w.dim() > 1
        )
    for old in range(task if method == "lwf" else 0):
        ours, theirs, heat = network(x, old), teacher(x, old), s["method.lwf.temperature"]
        is_mse = s["method.lwf.loss"] == "mse"
        gap = F.mse_loss(ours, theirs) if is_mse else F.cross_entropy(ours / heat, (theirs / heat).softmax(1))
        loss = loss + s["method.lwf.weight"] * gap
    return loss


def gradient_of(loss: Tensor, network: Network) -> Tensor:
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(network.parameters()))])


def edited(g: Tensor, network: Network, memories: list[Data], s: dict) -> Tensor:
    if s["regularizer"] == "gradient_sparsity":
        return g * (g.abs() >= g.abs().kthvalue(int((1 - s["method.gradient_sparsity.keep"]) * len(g)) + 1).values)
    if s["regularizer"] != "gem" or not memories:
        return g
    old = torch.stack([gradient_of(F.cross_entropy(network(x, t), y), network) for t, (x, y) in enumerate(memories)])
    if (old @ g >= 0).all():
        return g
    margin, gram = s["method.gem.margin"], (old @ old.T).double().numpy() + 1e-3 * np.eye(len(old))
    root = np.linalg.cholesky(gram)
    v = margin + nnls(root.T, -np.linalg.solve(root, (old @ g).double().numpy() + margin * gram.sum(1)))[0]
    return g + torch.tensor(v).float() @ old


def matrix(folder: Path, s: dict) -> np.ndarray:
    """R, with the untrained network in row 0."""
    stream, network, memories = experiences(folder, s), Network(s), []

    @torch.no_grad()
    def row() -> list[float]:
        return [(network.eval()(x, t).argmax(1) == y).float().mean().item() for t, (*_, (x, y)) in enumerate(stream)]

    rows, weights = [row()], list(network.parameters())
    for task, ((x, y), held, _) in enumerate(stream):
        teacher = Network(s).eval().requires_grad_(False)
        teacher.load_state_dict(network.state_dict())
        optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[s["regime"]](weights, s["regime.lr"])
        best, used = (np.inf, 0, None), len(y) - s["regime.drop_last"] * (len(y) % s["regime.batch_size"])
        for epoch in range((task == 0 and s["regime.first.epochs"]) or s["regime.epochs"]):
            for batch in torch.randperm(len(y))[:used].split(s["regime.batch_size"]):
                g = gradient_of(loss_of(network.train(), teacher, x[batch], y[batch], task, s), network)
                for weight, part in zip(
                    weights, edited(g, network, memories, s).split([w.numel() for w in weights]), strict=True
                ):
                    weight.grad = part.view_as(weight)
                optimizer.step()
            if s["regime.patience"]:
                loss = F.cross_entropy(network.eval()(held[0], task), held[1]).item()
                best = (loss, epoch, copy.deepcopy(network.state_dict())) if loss < best[0] else best
                if epoch - best[1] >= s["regime.patience"]:
                    break
        if best[2]:
            network.load_state_dict(best[2])
        memories.append((x[-s["method.gem.memory_per_experience"] :], y[-s["method.gem.memory_per_experience"] :]))
        rows.append(row())
    return np.array(rows)


def metrics(r: np.ndarray) -> list[float]:
    forgetting = [r[t + 1 : -1, t].max() - r[-1, t] for t in range(r.shape[1] - 1)]
    return [r[-1].mean(), r[1:].diagonal().mean(), np.mean(forgetting), (r[1:].diagonal(1) - r[0, 1:]).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the folder that holds MNIST/raw")
    parser.add_argument("claims", nargs="+", type=Path, help="folders of cl-reproduce lecture, such as OUT/01_classic")
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    for folder in given.claims:
        study = yaml.safe_load((folder / "chosen.yaml").read_text())
        theirs = pd.read_csv(folder / "comparison.csv").set_index(["method", "metric"])
        print(f"{folder.name}: mean ± standard error in percent, here and then in cl_runner")
        for arm in study["rows"]:
            stated = {key.lstrip("+"): value for key, value in (study["overrides"] | dict(arm["overrides"])).items()}
            unknown = [key for key in stated if key not in DEFAULTS and key.partition(".")[0] not in MEASURING]
            if unknown or stated.get("stream") not in ("permuted", "rotated"):
                raise SystemExit(f"{folder}: this loop has permutations and rotations, and none of {unknown}.")
            values = []
            for seed in range(given.seeds):
                torch.manual_seed(seed)
                values.append(metrics(matrix(given.data_dir, DEFAULTS | stated)))
            for name, own in zip(METRICS, 100 * np.array(values).T, strict=True):
                if (arm["name"], name) in theirs.index:
                    mean, deviation, n = theirs.loc[(arm["name"], name), ["mean", "std", "n"]]
                    here = f"{own.mean():6.2f} ± {own.std(ddof=1) / len(own) ** 0.5:.2f}"
                    print(
                        f"  {arm['name']:16} {name:13} {here}  {100 * mean:6.2f} ± {100 * deviation / n**0.5:.2f}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
