"""Winograd's convolutions against PyTorch's own."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cl_runner
from cl_runner.models.layers import ChannelsLast
from cl_runner.numerics import winograd
from cl_runner.numerics.flops import counting_flops


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(winograd, "suits_processor", lambda: True)
    torch.manual_seed(0)


def images(*shape, **options):
    return torch.randn(*shape, **options).contiguous(memory_format=torch.channels_last).requires_grad_()


def is_winograd(y):
    node = y.grad_fn
    return "_Convolution" in node.name() or "_Convolution" in str(node.next_functions)


def results(y, inputs):
    return y, torch.autograd.grad(y.sin().sum(), inputs)


@pytest.mark.parametrize("seed", range(12))
def test_outputs_and_gradients_are_those_of_the_direct_algorithm_at_any_size(seed):
    draw = random.Random(seed).randint
    x = images(draw(1, 3), draw(1, 5), draw(1, 14), draw(1, 14), dtype=torch.float64)
    weight = torch.randn(draw(1, 5), x.shape[1], 3, 3, dtype=torch.float64, requires_grad=True)
    inputs = [[x, weight], [x], [weight]][seed % 3]
    for each in (x, weight):
        each.requires_grad_(any(each is wanted for wanted in inputs))
    assert_close(results(winograd.convolve(x, weight), inputs), results(F.conv2d(x, weight, padding=1), inputs))


def test_float32_rounds_about_as_little_as_the_direct_algorithm():
    x, weight = images(4, 128, 8, 8), torch.randn(128, 128, 3, 3)
    exact = F.conv2d(x.double(), weight.double(), padding=1)
    assert (winograd.convolve(x, weight) - exact).norm() < 3e-6 * exact.norm()


def test_second_derivatives():
    x, weight = images(1, 2, 5, 4, dtype=torch.float64), torch.randn(2, 2, 3, 3).double().requires_grad_()
    assert torch.autograd.gradgradcheck(winograd.convolve, (x, weight), fast_mode=True)


def test_a_layer_gives_the_same_results_and_flops_and_is_as_before_afterwards():
    layer, x = nn.Conv2d(64, 72, 3, padding=1), images(8, 64, 8, 8)
    with winograd.winograd_convolutions(), counting_flops() as fast_flops:
        fast = results(layer(x), [x, *layer.parameters()])
    with counting_flops() as plain_flops:
        plain = results(layer(x), [x, *layer.parameters()])
    assert is_winograd(fast[0]) and not is_winograd(plain[0])
    assert_close(fast, plain, atol=1e-3, rtol=1e-4)
    assert fast_flops.total == plain_flops.total == 3 * 2 * (8 * 8 * 8) * 64 * 72 * 9


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"dilation": 2}, {"padding": 0}, {"groups": 2}, {"padding_mode": "circular"}, {"kernel_size": 5}],
)
def test_other_convolutions_are_left_alone(change):
    layer, x = nn.Conv2d(128, 128, **{"kernel_size": 3, "padding": 1} | change), images(8, 128, 8, 8)
    with winograd.winograd_convolutions():
        inside = layer(x)
    assert inside.equal(layer(x))


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_transforms_still_work():
    layer, x, directions = nn.Conv2d(64, 64, 3, padding=1), images(8, 64, 8, 8), torch.randn(2, 8, 64, 8, 8)

    def transform():
        with torch.autograd.forward_ad.dual_level():
            dual = layer(torch.autograd.forward_ad.make_dual(x, directions[0]))
            forwards = torch.autograd.forward_ad.unpack_dual(dual).tangent
        batched = torch.autograd.grad(layer(x), x, directions, is_grads_batched=True)
        return forwards, batched, torch.func.grad(lambda x: layer(x).square().sum())(x)

    with winograd.winograd_convolutions():
        inside = transform()
    assert_close(inside, transform(), atol=1e-4, rtol=1e-4)


def test_a_run_uses_it_and_learns_the_same_weights(monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: calls.append(1) or convolve(*arguments))

    def train():
        def model(input_shape, outputs):
            layers = [nn.Conv2d(1, 64, 1), ChannelsLast(), nn.Conv2d(64, 64, 3, padding=1), nn.Tanh(), nn.Flatten()]
            return nn.Sequential(*layers, nn.Linear(64 * 64, outputs))

        stream, regime = (
            cl_runner.SplitStream(experiences=2, samples=32, test_samples=8),
            cl_runner.Regime(batch_size=16),
        )
        return cl_runner.run(cl_runner.digits(), stream=stream, model=model, regime=regime).model.network.state_dict()

    fast = train()
    assert len(calls) == 4
    monkeypatch.setattr(winograd, "suits_processor", lambda: False)
    assert_close(fast, train(), atol=1e-5, rtol=1e-4)
    assert len(calls) == 4
