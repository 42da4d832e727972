"""The fast paths of a language model, each against plain transformers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_language_models import causal, load_plainly, save_language_model

from cl_runner.models.fast import output_layer
from cl_runner.models.hub.packing import pack
from cl_runner.numerics import products
from cl_runner.numerics.vectors import gradient_of

LENGTHS = [12, 1, 5, 3, 7, 2, 2, 4]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.sampled_from([2, 16, 768]))
def test_each_packed_token_has_its_own_place_after_the_earlier_ones_of_its_example(lengths, features):
    packing = pack(lengths, 50, features)
    if packing is None:
        return
    rows, width = packing.shape
    assert packing.sources.tolist() == [50 * row + n for row, length in enumerate(lengths) for n in range(length)]
    assert len(packing.places.unique()) == sum(lengths) <= rows * width < len(lengths) * max(lengths)
    for places in packing.places.split(lengths):
        assert (places.diff() == 1).all() and places[0] // width == places[-1] // width
        assert packing.position_ids.flatten()[places].tolist() == list(range(len(places)))


def test_packing_weighs_padding_against_longer_attention():
    assert pack([8, 8, 8], 8, 768) is None
    assert pack([1000, 1000, 900], 1000, 768) is None
    assert pack([1000, 600, 400], 1000, 768).shape == (2, 1000)
    assert pack([10, 9, 4], 10, 768).shape == (1, 23)


@pytest.mark.parametrize(
    ("kind", "settings", "is_packed"),
    [
        ("gpt2", {}, True),
        ("llama", {}, True),
        ("mistral", {"sliding_window": 3}, True),
        ("bloom", {}, False),  # it takes no position ids
        (
            "lfm2",
            {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
            False,
        ),  # it convolves over tokens
    ],
)
def test_a_batch_gives_each_example_its_own_logits_and_gradient(tmp_path, kind, settings, is_packed):
    folder = save_language_model(tmp_path, kind, **settings)
    network, plain, shapes = causal(folder)(), load_plainly(folder)[0], []
    rows = torch.randint(4, 90, (sum(LENGTHS),), generator=torch.Generator().manual_seed(0)).split(LENGTHS)
    x = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
    network.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: shapes.append(ids[0].shape))
    ours, theirs = network.logits(network(x)[x >= 0]), torch.cat([plain(row[None]).logits[0] for row in rows])
    assert (shapes[0].numel() == sum(LENGTHS)) == is_packed
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = (gradient_of(z.square().mean(), list(m.parameters())) for z, m in [(ours, network), (theirs, plain)])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch was built without oneDNN")
@pytest.mark.parametrize("is_amd", [False, True])
def test_a_wide_output_layer_gives_the_same_on_each_processor(gpt2, monkeypatch, is_amd):
    network, hidden = causal(gpt2)(), torch.randn(5, 16, requires_grad=True)
    plain = network.logits(hidden)
    for name, value in {"LARGE": 1, "has_amd_and_onednn": lambda: is_amd}.items():
        monkeypatch.setattr(products, name, value)
    monkeypatch.setattr(products, "prefers_onednn", lambda: False)
    monkeypatch.setattr(output_layer, "WIDE", 1)
    fast, inputs = network.logits(hidden), [hidden, network.output_layer.weight]
    assert fast.grad_fn.name() == "LinearBackward" != plain.grad_fn.name()
    torch.testing.assert_close(*((z, gradient_of(z.square().mean(), inputs)) for z in (fast, plain)))
    with network.output_layer.register_forward_hook(lambda layer, inputs, logits: 2 * logits):
        torch.testing.assert_close(network.logits(hidden), 2 * plain)
    monkeypatch.setitem(vars(network.output_layer), "forward", lambda _: 3 * plain)
    torch.testing.assert_close(network.logits(hidden), 3 * plain)


@pytest.mark.parametrize("has_bias", [False, True])
def test_the_fused_cross_entropy_has_the_plain_values_and_derivatives(has_bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(32, output_layer.WIDE, has_bias), (3 * torch.randn(7, 32)).requires_grad_()
    targets, factors, inputs = torch.randint(output_layer.WIDE, (7,)), torch.randn(7), [x, *layer.parameters()]

    def derivatives(losses):
        first = [torch.autograd.grad(losses @ factors, inputs, retain_graph=True) for _ in range(2)]
        with_graph = torch.autograd.grad(losses @ factors, inputs, create_graph=True)
        return losses, first, torch.autograd.grad(sum(each.square().sum() for each in with_graph), inputs)

    plain = torch.nn.functional.cross_entropy(layer(x), targets, reduction="none")
    fused = output_layer.fused_cross_entropy(layer, x, targets)
    torch.testing.assert_close(derivatives(fused), derivatives(plain), atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(output_layer.fused_cross_entropy(layer, x, targets), plain)


def test_a_language_model_gives_the_same_loss_through_the_fused_cross_entropy(gpt2, monkeypatch):
    network, ids = causal(gpt2)(), torch.tensor([[0, 5, 6, 7]])
    plain = network.cross_entropy(network(ids)[0, :-1], ids[0, 1:])
    monkeypatch.setattr(products, "LARGE", 1)
    monkeypatch.setattr(output_layer, "WIDE", 1)
    fused, weights = network.cross_entropy(network(ids)[0, :-1], ids[0, 1:]), list(network.parameters())
    assert "_CrossEntropy" in fused.grad_fn.name()
    torch.testing.assert_close(*((each, gradient_of(each.mean(), weights)) for each in (fused, plain)))


def test_gpt2_gets_pytorchs_gelu(gpt2):
    assert sum(isinstance(layer, torch.nn.GELU) for layer in causal(gpt2)().modules()) == 2


def test_packing_draws_no_advice_on_attention_masks(tmp_path, caplog):
    network = causal(save_language_model(tmp_path, "gpt2", pad_token_id=0))()
    logger = pytest.importorskip("transformers").logging.get_logger("transformers.modeling_utils")
    logger.addHandler(caplog.handler)
    network(torch.tensor([[0, 5, 6, 7], [0, 5, -1, -1], [0, 6, -1, -1]]))
    logger.removeHandler(caplog.handler)
    assert not caplog.records
