"""Every fast path equals its plain twin."""

import copy
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import batch, build, final, table, train, trained, weights
from torch import nn

import cl_runner
from cl_runner.models.batch_norm import BatchNormFolding
from cl_runner.models.fast import gradients
from cl_runner.models.fast.linear_stack import SparseRows, linear_stack
from cl_runner.models.fast.vmap_gradients import VmapGradients
from cl_runner.models.fast_mlp import FastMLP
from cl_runner.models.introspection import trainable
from cl_runner.numerics import products
from cl_runner.numerics.flops import counting_flops
from cl_runner.numerics.losses import quadratic
from cl_runner.numerics.vectors import flatten, gradient_of, write_gradient
from cl_runner.objectives import classification
from cl_runner.regularizers.common import distillation
from cl_runner.support.allocator import keeping_freed_memory
from cl_runner.training.optimizers import SGD


def loss(logits, group):
    return F.cross_entropy(logits, group.y)


def examples(count, density):
    return batch(torch.rand(count, 300) * (torch.rand(count, 300) < density), torch.randint(4, (count,)))


@pytest.fixture(params=["relu", "sigmoid", "maxout", "lwta", "frozen"])
def network(request):
    torch.manual_seed(0)
    network = cl_runner.mlp((300,), 4, [10, 6], request.param.replace("frozen", "relu"), dropout=0.5, input_dropout=0.2)
    if request.param == "frozen":
        network.linear1.weight.requires_grad_(False)
        network.linear2.bias.requires_grad_(False)
    return network


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_group_gradients(network, density):
    groups = [examples(count, density) for count in (5, 5, 5, 3, 5)]
    fast = gradients.GroupGradients(network, trainable(network), groups, loss)
    assert [block.sparse is not None for block in fast.blocks] == [density < 1] * 3
    plain = gradients.looped_group_gradients(network, trainable(network), groups, loss)
    torch.testing.assert_close(torch.stack([fast.restored(row) for row in fast()]), plain)
    torch.testing.assert_close(fast()[1], fast.arranged(plain[1]))


@pytest.mark.parametrize("power", [1, 2])
def test_gradient_powers(network, power):
    def directions(logits, _):
        return torch.stack([logits, logits.softmax(1)])

    group = examples(6, 1.0)
    expected = gradients.looped_gradient_powers(network, trainable(network), group, directions, power)
    torch.testing.assert_close(
        gradients.gradient_powers(network, trainable(network), group, directions, power), expected
    )


def test_only_plain_stacks_take_the_fast_paths():
    shared = nn.Linear(4, 4)
    assert linear_stack(nn.Sequential(nn.Flatten(), shared, nn.ReLU())) is not None
    assert linear_stack(nn.Sequential(nn.Flatten(), shared, nn.ReLU(), shared)) is None
    assert linear_stack(nn.Sequential(nn.Flatten(), shared, nn.BatchNorm1d(4))) is None
    assert linear_stack(nn.Sequential(nn.Flatten(), shared, nn.ReLU(inplace=True))) is None
    assert linear_stack(nn.Sequential(shared)) is None


@pytest.mark.parametrize("baseline", ["null", "independent", "multimodal"])
def test_sparse_evaluation(baseline, monkeypatch):
    torch.manual_seed(0)
    data = examples(300, 0.1)
    dataset = cl_runner.arrays(data.x, data.y, standardize=False)
    fast = train("stream=permuted", f"baseline={baseline}", dataset=dataset)
    assert all(isinstance(kept[0], SparseRows) for kept in fast.objective.input_cache.values())
    monkeypatch.setattr(classification, "MAX_CACHED_VALUES", 0)
    plain = train("stream=permuted", f"baseline={baseline}", dataset=dataset)
    assert not plain.objective.input_cache
    assert table(fast, "R").equals(table(plain, "R"))


def test_the_quadratic_penalty():
    torch.manual_seed(0)
    parts = [torch.randn(3, 2, requires_grad=True), torch.randn(4, requires_grad=True)]
    importance, anchor = torch.rand(10), torch.randn(10)
    fast, plain = 3 * quadratic(parts, importance, anchor), 3 * (importance * (flatten(parts) - anchor) ** 2).sum()
    torch.testing.assert_close([fast, *torch.autograd.grad(fast, parts)], [plain, *torch.autograd.grad(plain, parts)])


@pytest.mark.parametrize("methods", ["none", "[gem,si,mer]"])
def test_runs_of_batches_equal_one_batch_for_each_lightning_step(methods):
    overrides = (f"regularizer={methods}", "model.dropout=0.2", "regime.epochs=2", "regime.momentum=0.5")
    stepwise = train(*overrides, "trainer.callbacks=[{_target_:pytorch_lightning.Callback}]")
    assert torch.equal(weights(stepwise), weights(trained(*overrides)))


def test_a_shared_forward_pass_equals_separate_ones(monkeypatch):
    shared = train("regularizer=[derpp,activation_sparsity]")
    monkeypatch.setattr("cl_runner.training.loss.batch_norms", lambda network: ["one"])
    torch.testing.assert_close(weights(train("regularizer=[derpp,activation_sparsity]")), weights(shared))


@pytest.mark.parametrize(
    "options", [{}, {"momentum": 0.8}, {"weight_decay": 0.1}, {"momentum": 0.5, "weight_decay": 0.1}]
)
def test_sgd_equals_pytorchs_also_for_a_weight_that_joins_late(options):
    def descend(kind):
        torch.manual_seed(0)
        early, late = nn.Parameter(torch.randn(30, 7)), nn.Parameter(torch.randn(5))
        optimizer = kind([early, late], 0.1, **options)
        for step in range(4):
            early.grad, late.grad = torch.randn(30, 7), torch.randn(5) if step > 1 else None
            optimizer.step()
        return early, late

    torch.testing.assert_close(descend(SGD), descend(torch.optim.SGD))


@pytest.mark.parametrize("model", [cl_runner.convnet, cl_runner.resnet18])
def test_the_memory_order_changes_no_gradient(model):
    torch.manual_seed(0)
    network, x = model((3, 8, 8), 4, width=2, norm="batch").double(), torch.rand(5, 3, 8, 8).double()
    fast = gradient_of(network(x).square().sum(), list(network.parameters()))
    network.layout = nn.Identity()
    torch.testing.assert_close(fast, gradient_of(network(x).square().sum(), list(network.parameters())))


@pytest.mark.parametrize("width", [1, 3, 7, 15, 16])
def test_a_narrow_shortcut_is_spared_the_memory_order_that_corrupts_its_gradient(width):
    """The fault shows only now and then, so its condition is tested beside the gradient."""
    torch.manual_seed(0)
    network, x, orders = cl_runner.resnet18((3, 32, 32), 4, width, norm="none"), torch.rand(10, 3, 32, 32), {}
    exact = copy.deepcopy(network).double()
    shortcuts = [stage[0].shortcut[0] for stage in (network.stage2, network.stage3, network.stage4)]
    for layer in shortcuts:
        layer.register_forward_pre_hook(lambda layer, given: orders.update({layer: given[0].stride(1) > 1}))
    loss = network(x).square().sum()
    assert [orders[layer] for layer in shortcuts] == [layer.in_channels < 16 for layer in shortcuts]
    expected = gradient_of(exact(x.double()).square().sum(), list(exact.parameters()))
    assert (gradient_of(loss, list(network.parameters())) - expected).norm() < 1e-3 * expected.norm()


def test_a_written_gradient_reaches_a_weight_in_any_memory_order():
    weight = nn.Parameter(torch.zeros(2, 3, 2, 2).contiguous(memory_format=torch.channels_last))
    write_gradient([weight], torch.arange(24.0))
    SGD([weight], 1.0, momentum=0.5).step()
    assert torch.equal(weight.flatten(), -torch.arange(24.0))


@pytest.mark.parametrize(
    "line",
    [
        "model.dropout=0.3 model.input_dropout=0.1 regime.batch_size=7",
        "model.hidden=[] stream.scenario=task regime=adam",
        "regularizer=agem method.agem.batch_size=9 model.dropout=0.2 stream.outputs=seen",
        "regularizer=[derpp,si] model.dropout=0.2",
        "trainer.precision=64-true regime.batch_size=1",
    ],
)
def test_passes_by_hand_equal_autograds_to_the_last_bit(line, monkeypatch):
    by_hand = train(*line.split())
    assert by_hand.training_loss.fast_mlp is not None
    monkeypatch.setattr(FastMLP, "of", lambda network: None)
    plain = train(*line.split())
    assert torch.equal(weights(by_hand), weights(plain))
    assert all(table(by_hand, name).equals(table(plain, name)) for name in ("train", "metrics"))


MEDDLING = {
    "a forward hook": lambda network: network.linear2.register_forward_hook(lambda _, __, output: 2 * output),
    "a backward hook": lambda network: network.head.register_full_backward_hook(lambda _, given, __: (2 * given[0],)),
    "a weight's hook": lambda network: network.head.weight.register_hook(torch.zeros_like),
    "a frozen weight": lambda network: network.linear1.weight.requires_grad_(False),
    "another layer": lambda network: setattr(network, "activation1", nn.Tanh()),
    "a parametrization": lambda network: nn.utils.parametrize.register_parametrization(network.head, "bias", nn.Tanh()),
    "another forward": lambda network: setattr(network.activation1, "forward", torch.tanh),
}


@pytest.mark.parametrize("change", MEDDLING)
def test_passes_by_hand_give_way_to_a_change_within_an_experience(change, monkeypatch):
    def after_the_change():
        learner = build().learner
        MEDDLING[change](learner.network)
        learner.descend(learner.stream.experiences[0].train.batch(torch.arange(10)))
        return weights(learner)

    by_hand = after_the_change()
    monkeypatch.setattr(FastMLP, "of", lambda network: None)
    assert torch.equal(by_hand, after_the_change())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
def test_onednns_products_equal_pytorchs_with_two_derivatives_and_the_same_count(monkeypatch):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(9, 5), (4, 5), (4,)])

    def results():
        with counting_flops() as flops:
            value = products.product(products.linear(x, weight, bias).tanh().t(), x[:, :3])
            first = torch.autograd.grad(value.square().sum(), [x, weight, bias], create_graph=True)
        return [value, *first, *torch.autograd.grad(flatten(first).square().sum(), [x, weight, bias])], flops.total

    monkeypatch.setattr(products, "prefers_onednn", lambda: False)
    plain, count = results()
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "has_amd_and_onednn", lambda: True)
    monkeypatch.setattr(products, "LARGE", 1)
    assert products.linear(x, weight).grad_fn.name() == "LinearBackward"
    torch.testing.assert_close(results(), (plain, count), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("model", [cl_runner.convnet, cl_runner.resnet18])
def test_folded_batch_norm_gives_the_same_outputs_and_leaves_the_network_whole(model):
    torch.manual_seed(0)
    network, x = model((3, 8, 8), 4, width=2, norm="batch").double(), torch.rand(5, 3, 8, 8).double()
    for weight in network.parameters():
        weight.data.normal_()
    network(3 * x)
    assert not BatchNormFolding(network).shortened  # in training, the statistics are the batch's
    plain, folding = network.eval()(x), BatchNormFolding(network)
    with folding.applied():
        torch.testing.assert_close(network(x), plain)
    assert not any(isinstance(layer, nn.BatchNorm2d) for row in folding.shortened.values() for layer in row)
    assert folding.shortened and torch.equal(network(x), plain)


@pytest.mark.parametrize("line", ["stream.blend=0.5", "model=convnet model.width=2 model.norm=batch"])
def test_a_teachers_kept_outputs_equal_fresh_ones_and_count_alike(line, monkeypatch):
    overrides = ("regularizer=lwf", "regime.epochs=2", "trainer.precision=64-true", *line.split())
    kept = train(*overrides)
    assert kept.methods[0].teacher_cache.examples is kept.stream.experiences[-1].train
    monkeypatch.setattr(distillation, "MAX_CACHED_VALUES", 0)
    fresh = train(*overrides)
    torch.testing.assert_close(weights(kept), weights(fresh))
    assert final(kept, "train_flops") == final(fresh, "train_flops")


def test_augmented_inputs_get_fresh_outputs():
    assert train("regularizer=lwf", "regime.epochs=2", "augment=crop_flip").methods[0].teacher_cache.examples is None


@pytest.mark.slow
def test_a_command_defers_torchmetrics_and_still_gives_all_of_it():
    program = """
import sys, torch
from cl_runner.support.startup import defer_torchmetrics
defer_torchmetrics()
import pytorch_lightning
assert not {"scipy.signal", "torchvision", "transformers"} & sys.modules.keys()
from torchmetrics.classification import BinaryAccuracy
from torchmetrics import MeanMetric, Metric
assert issubclass(MeanMetric, Metric) and BinaryAccuracy()(torch.tensor([1, 1]), torch.tensor([1, 0])) == 0.5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("model", [cl_runner.convnet, cl_runner.resnet18])
@pytest.mark.parametrize("norm", ["batch", "group"])
def test_groups_side_by_side_each_have_their_own_gradient_and_statistics(model, norm):
    torch.manual_seed(0)
    network = model((3, 8, 8), 4, width=2, norm=norm, dropout=0.5).double()
    network.layout = nn.Identity()  # as on a device
    groups = [
        batch(torch.rand(3, 3, 8, 8) * scale, [0, 1, 3]).to(torch.device("cpu"), torch.float64) for scale in (1, 4)
    ]
    before = copy.deepcopy(network.state_dict())
    assert VmapGradients.suits(network, trainable(network), groups)
    (block,) = VmapGradients.over(network, groups)
    expected = gradients.looped_group_gradients(network, trainable(network), groups, loss)
    torch.testing.assert_close([block.gradients(loss), network.state_dict()], [expected, before])


@pytest.mark.skipif(
    platform.libc_ver() < ("glibc", "2.36") or platform.libc_ver()[0] != "glibc", reason="it needs glibc"
)
@pytest.mark.parametrize("is_users_choice", [False, True])
def test_freed_memory_stays_in_the_process_only_during_a_run(monkeypatch, is_users_choice):
    psutil, size = pytest.importorskip("psutil"), 3 * 2**24  # it exceeds what glibc keeps by itself
    if is_users_choice:
        monkeypatch.setenv("MALLOC_MMAP_MAX_", "65536")
    with keeping_freed_memory():
        block = torch.ones(size, dtype=torch.uint8)
        full = psutil.Process().memory_info().rss
        del block
        within = psutil.Process().memory_info().rss
    assert (within > full - size / 2) != is_users_choice
    assert is_users_choice or psutil.Process().memory_info().rss < full - size / 2
