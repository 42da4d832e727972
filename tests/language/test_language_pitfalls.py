"""The usual mistakes in tokenizing for, training, and generating from a causal language model."""

import copy
import json

import pytest
import torch
from tiny_language_models import (
    causal,
    load_plainly,
    pairs,
    plain_tokens,
    run,
    save_language_model,
    sentences,
    write_lines,
)

import cl_runner
from cl_runner.data.documents import Chat, Message, Pair, Text
from cl_runner.data.tokens.examples import tokenize
from cl_runner.models.introspection import trainable
from cl_runner.models.language import pieces
from cl_runner.numerics.vectors import gradient_of, read_weights
from cl_runner.support.notes import DataNote


def rows_of(network, documents, max_length=64):
    return tokenize(documents, network.tokenizer, max_length, "the set").batch


def scored_loss(network, batch):
    scored = pieces.find_scored(batch)
    hidden, targets = pieces.take(network(batch.x), scored), pieces.take(batch.y, scored)
    term = lambda piece, rows: network.cross_entropy(piece, targets[rows]).sum()  # noqa: E731
    return pieces.sum_over_tokens(network, hidden, term) / len(scored)


def test_the_end_token_is_scored_although_it_is_the_padding_token_too(gpt2):
    network = causal(gpt2)()
    batch = rows_of(network, [Pair("Topic:", " red ball"), Text("the cat sees a red ball")])(torch.arange(2))
    assert network.tokenizer.tokenizer.pad_token_id == 0
    assert batch.y[0][batch.y[0] >= 0].tolist() == [*network.tokenizer.tokenizer.encode(" red ball"), 0]
    assert network.tokenizer.encode(Text("a dog</s>")) == network.tokenizer.encode(Text("a dog"))


@pytest.mark.parametrize(("prompt", "completion"), [("Topic: ", "travel"), ("the tra", "vel"), ("a\n", "red ball")])
def test_no_token_spans_the_end_of_the_prompt(either, prompt, completion):
    tokenizer = causal(either)().tokenizer
    ids, (span,) = tokenizer.encode(Pair(prompt, completion))
    assert ids[: span.start] == tokenizer.encode_prompt(prompt) == tokenizer.tokenizer.encode(prompt.rstrip(" "))
    assert tokenizer.decode_answer(ids[: span.start], ids[span.start :]) == " " * prompt.endswith(" ") + completion


def test_a_chat_has_the_templates_own_ids_and_its_end_of_turn_is_scored(llama, gpt2):
    messages = (
        Message("user", "a cat"),
        Message("assistant", " a cat "),
        Message("user", "a"),
        Message("assistant", "dog"),
    )
    tokenizer = causal(llama)().tokenizer
    ids, spans = tokenizer.encode(Chat(messages))
    assert ids == tokenizer.tokenizer.apply_chat_template([m._asdict() for m in messages], return_dict=False)
    assert ids.count(1) == 1 and ids[: spans[1].start] == tokenizer.encode_prompt(messages[:3])
    assert [tokenizer.tokenizer.decode(ids[span.start : span.stop]) for span in spans] == ["a cat<stop>", "dog<stop>"]
    assert tokenizer.encode(Chat(messages, prompt_length=3)).spans == spans[1:]
    tokenizer = causal(gpt2)().tokenizer
    with pytest.raises(cl_runner.UserError, match="has no chat template"):
        tokenizer.encode(Chat(messages))
    tokenizer.tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    ids, spans = tokenizer.encode(Chat(messages))
    assert tokenizer.tokenizer.decode(ids[spans[1].start : spans[1].stop]) == " dog\n</s>"


def test_a_long_prompt_loses_its_start_and_an_answer_is_never_cut(either):
    network, long = causal(either)(), " ".join(sentences(5))
    for completion in (" red ball", " " + long):
        ids, (span,) = network.tokenizer.encode(Pair(long, completion))
        with pytest.warns(DataNote) as notes:
            examples = tokenize([Pair(long, completion)], network.tokenizer, 8, "the set")
        batch = examples.batch(torch.arange(len(examples)))
        assert "1 of the 1 examples" in str(notes[0].message) and "lose the start" in str(notes[0].message)
        assert batch.x.shape[1] == 8 and (batch.y >= 0).any(1).all()
        assert batch.y[batch.y >= 0].tolist() == ids[span.start :]
        prompt = batch.x[0, : int((batch.y[0] >= 0).int().argmax()) + 1].tolist()
        start = network.tokenizer.start
        assert prompt == start + ids[span.start - len(prompt) + len(start) : span.start]


def test_a_step_follows_the_gradient_of_transformers_loss_for_any_split_of_the_batch(tmp_path, either):
    (model, tokenizer), records = load_plainly(either), [{"text": " ".join(sentences(4))}, *pairs(3)]
    ids, labels = zip(*(map(torch.tensor, plain_tokens(tokenizer, record)) for record in records), strict=True)
    pad = torch.nn.utils.rnn.pad_sequence
    loss = model(input_ids=pad(ids, True), labels=pad(labels, True, -100)).loss
    expected = read_weights(trainable(model)) - 0.5 * gradient_of(loss, trainable(model))
    dataset = cl_runner.corpus(
        write_lines(tmp_path / "a.jsonl", records), write_lines(tmp_path / "b.jsonl", pairs(1, 5))
    )
    for size, checkpointing in [(None, None), (1, None), (2, True)]:
        regime = {"optimizer": "sgd", "lr": 0.5, "micro_batch_size": size}
        network = run(dataset, causal(either, gradient_checkpointing=checkpointing), regime=regime).model.network
        torch.testing.assert_close(read_weights(trainable(network)), expected, atol=1e-5, rtol=0)


def test_gradient_checkpointing_runs_each_layer_again_in_the_backward_pass(llama):
    for checkpointing, lora, passes in [(None, 2, 1), (True, 2, 2), (True, None, 2)]:
        network, calls = causal(llama, gradient_checkpointing=checkpointing, lora=lora)(), []
        network.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
        network(torch.tensor([[1, 20, 30]])).sum().backward()
        assert len(calls) == passes


def test_logits_in_pieces_and_rows_in_groups_change_neither_the_loss_nor_its_gradient(either, monkeypatch):
    network, sizes = causal(either)(), []
    batch = rows_of(network, [Pair(**each) for each in pairs(5)])(torch.arange(5))
    whole = scored_loss(network, batch)
    monkeypatch.setattr(pieces, "LOGITS_AT_ONCE", 3 * network.vocabulary)
    monkeypatch.setattr("cl_runner.models.causal_lm.PADDING_WORTH_A_PASS", {"cpu": 0})
    network.can_pack = False
    network.output_layer.register_forward_hook(lambda _, __, logits: sizes.append(logits.numel() // network.vocabulary))
    in_pieces, weights = scored_loss(network, batch), trainable(network)
    assert max(sizes) == 3 and sum(sizes) == (batch.y >= 0).sum() and sizes.count(0) > 1
    torch.testing.assert_close(in_pieces, whole)
    torch.testing.assert_close(gradient_of(3 * in_pieces, weights), gradient_of(3 * whole, weights))


@pytest.mark.parametrize(
    ("kind", "settings"), [("gemma2", {"final_logit_softcapping": 2.0}), ("granite", {"logits_scaling": 4.0})]
)
def test_logits_that_a_model_caps_or_scales_stay_its_own(tmp_path, kind, settings):
    network, ids = causal(save_language_model(tmp_path, kind, **settings))(), torch.tensor([[1, 20, 30, 40]])
    hidden, own = network(ids)[0], load_plainly(tmp_path)[0](ids).logits[0]
    torch.testing.assert_close(network.logits(hidden), own)
    assert not torch.allclose(network.output_layer(hidden), own, atol=0.01)


def test_greedy_answers_are_the_same_alone_and_in_a_batch(tmp_path, either, data):
    model = run(data, causal(either)).model
    prompts = [*sentences(5), "", "a", " ".join(["cat"] * 59)]  # the last nearly fills the model's positions
    alone = model.generate(prompts, max_new_tokens=6, batch_size=1)
    model.network.model.generation_config.update(do_sample=True, repetition_penalty=5.0)
    assert model.generate(prompts, max_new_tokens=6) == alone and len(set(alone)) > 2
    for wrong, message in [("a cat", "must be a list"), ([" ".join(["cat"] * 70)], "the model takes 64")]:
        with pytest.raises(cl_runner.UserError, match=message):
            model.generate(wrong)


def test_a_tied_weight_counts_once_and_stays_tied(gpt2, data):
    result = run(data, causal(gpt2), cl_runner.LwF())
    for network in (result.model.network, copy.deepcopy(result.model.network)):
        assert network.output_layer.weight is network.model.get_input_embeddings().weight
    assert 0 <= result.metrics.state_bytes[2] - 4 * network.model.num_parameters() < 100
    assert not any("lm_head" in name or "wte" in name for name in causal(gpt2, lora=2)().state_dict())
    with pytest.raises(cl_runner.UserError, match="names the output layer"):
        causal(gpt2, lora=2, lora_targets=["lm_head"])()


def test_a_tied_weight_stays_tied_on_a_device_that_needs_new_parameters(gpt2):
    network = causal(gpt2)().to("meta")
    assert network.output_layer.weight.is_meta
    assert network.output_layer.weight is network.model.get_input_embeddings().weight


def test_weights_that_train_are_float32_whatever_the_folder_holds(tmp_path, data):
    folder = save_language_model(tmp_path, "llama", dtype=torch.bfloat16)
    assert {weight.dtype for weight in causal(folder)().parameters()} == {torch.float32}
    result = run(data, causal(folder, lora=2, dtype="bfloat16"), cl_runner.LwF(), trainer={"precision": "bf16-mixed"})
    kinds = {(weight.requires_grad, weight.dtype) for weight in result.model.network.parameters()}
    assert kinds == {(True, torch.float32), (False, torch.bfloat16)} and result.R.exp_1[1] != result.R.exp_1[0]
    with pytest.raises(cl_runner.UserError, match="applies to frozen weights"):
        causal(folder, dtype="bfloat16")()


def test_dropout_is_off_unless_asked_for(gpt2):
    ids = torch.tensor([[0, 20, 30]])
    assert [network(ids).equal(network(ids)) for network in (causal(gpt2)(), causal(gpt2, dropout=True)())] == [
        True,
        False,
    ]


def test_no_kernel_is_fetched_from_the_hub(either):
    for network in (causal(either)(), cl_runner.text_model(3, name=str(either), frozen=False)):
        switches = [layer.use_kernels for layer in network.train().modules() if hasattr(layer, "use_kernels")]
        assert switches and not any(switches)


def test_a_model_that_sees_later_tokens_is_refused(tmp_path):
    with pytest.raises(cl_runner.UserError, match="looks at later tokens"):
        causal(save_language_model(tmp_path, "bert"))()


def test_a_model_that_cannot_fit_is_refused_with_the_keys_that_help(tmp_path, gpt2, data, monkeypatch):
    size = 4 * causal(gpt2)().model.num_parameters()
    monkeypatch.setattr("cl_runner.runs.language_model.total_memory", lambda device: 3 * size)
    with pytest.raises(
        cl_runner.UserError, match=r"model\.lora=8, .*gradient_checkpointing=true, .*micro_batch_size=1"
    ):
        run(data, causal(gpt2))
    run(data, causal(gpt2, lora=2, gradient_checkpointing=True), regime={"micro_batch_size": 1})
    config = save_language_model(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_embd": 2**20}))
    with pytest.raises(cl_runner.UserError, match=r"billion weights.*model\.dtype=bfloat16"):
        causal(tmp_path)()
