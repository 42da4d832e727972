"""Causal language models from Hugging Face."""

import copy
import importlib.util
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.data.tokens.examples import PADDING
from cl_runner.data.tokens.tokenizer import Tokenizer
from cl_runner.models.backbone import PretrainedBackbone
from cl_runner.models.fast.output_layer import apply_output_layer, fused_cross_entropy
from cl_runner.models.hub.causal import PretrainedLM, remove_dropout
from cl_runner.models.hub.encoder import groups
from cl_runner.models.hub.files import model_files
from cl_runner.models.hub.lora import Rank, add_adapters, choose_layers_below
from cl_runner.models.hub.packing import Packing, pack
from cl_runner.models.introspection import eval_mode, trainable
from cl_runner.numerics.device import on_host, upload
from cl_runner.support.checks import Count, Positive, checked, warn_unused
from cl_runner.support.errors import UserError, missing_extra

DEFAULT_MAX_LENGTH = 1024
# One more pass through the model costs about as much as this many tokens of padding.
PADDING_WORTH_A_PASS = {"cpu": 96, "gpu": 4096}


class CausalLM(PretrainedBackbone):
    """Turns rows of token ids into the inputs of the output layer, with shape [examples, positions, features].

    The logits of all positions would take most of the memory and nearly half of the time. So `logits` computes them
    separately, for the positions that need them: `network.logits(network(batch.x)[batch.y >= 0])`.

    Under LoRA, all copies of the network share the frozen pretrained weights, and `state_dict` leaves them out.

    Attributes:
        model: The transformers model.
        max_length: The most tokens in one row of training or scoring.
        longest: The most tokens that the model accepts, or None if it has no limit.
        can_pack: Whether several examples may share a row.
    """

    pretrained: PretrainedLM
    model: Any

    def __init__(self, pretrained: PretrainedLM, model: Any, max_length: int | None, lora: int | None) -> None:
        super().__init__(pretrained, frozen=False, lora=lora, cache=None)
        self.model, self.recomputes_activations, name = model, False, pretrained.files.name
        declared = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.longest: int | None = declared if declared and declared > 0 else None
        self.max_length = max_length or min(self.longest or DEFAULT_MAX_LENGTH, DEFAULT_MAX_LENGTH)
        shortest = len(self.tokenizer.start) + 2
        if not shortest <= self.max_length <= (self.longest or self.max_length):
            raise UserError(
                f"model.max_length={self.max_length} is not allowed. model.name={name} takes from {shortest} to "
                f"{self.longest or 'any number of'} tokens."
            )
        with torch.no_grad(), eval_mode(self):
            self._inspect(name)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.pretrained.tokenizer

    @property
    def output_layer(self) -> nn.Module:
        return self.model.get_output_embeddings()

    def forward(self, x: Tensor) -> Tensor:
        if any(weight.requires_grad for weight in self._shared_weights()):
            raise UserError(
                "A method has unfrozen a pretrained weight. Under model.lora those are shared with every teacher, and "
                "are not saved. Leave out model.lora."
            )
        lengths = (on_host(x) != PADDING).sum(1)
        packing = pack(lengths.tolist(), x.shape[1], self.features) if self.can_pack else None
        return self._run_in_groups(x, lengths) if packing is None else self._run_packed(x, packing)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the logits, in float32 at least, for rows of the network's outputs with shape [tokens, features]."""
        logits = self._run_head(hidden) if self.changes_logits else apply_output_layer(self.output_layer, hidden)
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def cross_entropy(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss: `F.cross_entropy(self.logits(hidden), targets, reduction="none")`, but faster."""
        losses = None if self.changes_logits else fused_cross_entropy(self.output_layer, hidden, targets)
        return F.cross_entropy(self.logits(hidden), targets, reduction="none") if losses is None else losses

    def enable_gradient_checkpointing(self) -> None:
        # Later versions of transformers 5 have a new name for it.
        enable = (
            getattr(self.model, "activation_checkpointing_enable", None) or self.model.gradient_checkpointing_enable
        )
        try:
            enable({"use_reentrant": False})
        except ValueError as error:
            raise UserError(f"model.gradient_checkpointing=true is not possible: {error} Leave it out.") from None
        self.recomputes_activations = True

    def _run_packed(self, x: Tensor, packing: Packing) -> Tensor:
        sources, places = upload(packing.sources, x.device), upload(packing.places, x.device)
        ids = x.new_zeros(math.prod(packing.shape)).index_copy_(0, places, x.flatten()[sources]).view(packing.shape)
        hidden = self._run_body(ids, upload(packing.position_ids, x.device)).flatten(0, 1).index_select(0, places)
        return hidden.new_zeros(x.numel(), self.features).index_copy(0, sources, hidden).unflatten(0, x.shape)

    def _run_in_groups(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Run the rows in groups of similar length, without the padding that all of a group's rows have."""
        lengths, order = lengths.sort(descending=True, stable=True)
        ids, counts, parts = x[upload(order, x.device)].clamp(min=0), lengths.tolist(), []
        for group in groups(counts, PADDING_WORTH_A_PASS["cpu" if x.is_cpu else "gpu"], most_tokens=math.inf):
            length = counts[group.start]
            parts.append(F.pad(self._run_body(ids[group, :length]), (0, 0, 0, x.shape[1] - length)))
        return torch.cat(parts)[upload(order.argsort(), x.device)]

    def _run_body(self, ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Run the model's own forward pass, but keep the output layer's input and give that layer no positions.

        The padding is on the right, where no real token attends to it, so it needs no mask.
        """
        kept: list[Tensor] = []

        def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            kept.append(inputs[0])
            return inputs[0][:, :0]

        layout = {"attention_mask": torch.ones_like(ids)} if position_ids is None else {"position_ids": position_ids}
        with self.output_layer.register_forward_pre_hook(keep):
            self.model(input_ids=ids, use_cache=False, **layout)
        return kept[0]

    def _run_head(self, hidden: Tensor) -> Tensor:
        """Run the model's own forward pass on one dummy token, but give the output layer these inputs."""
        dummy = torch.zeros(1, 1, dtype=torch.long, device=hidden.device)
        with self.output_layer.register_forward_pre_hook(lambda *_: hidden[None]):
            return self.model(input_ids=dummy, attention_mask=dummy + 1, use_cache=False).logits[0]

    def _inspect(self, name: str) -> None:
        """Refuse a model that sees later tokens, and find out if it changes the logits after its output layer."""
        last = self.model.get_input_embeddings().weight.shape[0] - 1
        first, second = (self._run_body(torch.tensor([[last // 2, each]])).float() for each in (last // 3, last))
        if (first - second)[0, 0].abs().max() > 1e-3 * (first - second)[0, 1].abs().max():
            raise UserError(
                f"model.name={name} looks at later tokens, so it is no causal language model. For an encoder such as "
                "BERT, use model=text."
            )
        large = (100 * second[0]).to(self.model.dtype)  # Gemma 2 caps only large logits
        plain, own = self.output_layer(large).float(), self._run_head(large).float()
        self.changes_logits, self.features, self.vocabulary = not own.equal(plain), large.shape[1], own.shape[1]
        self.can_pack = self._keeps_examples_apart(last)

    def _keeps_examples_apart(self, last_id: int) -> bool:
        """Return whether a packed example gives the outputs that it gives alone. In a recurrent model it does not."""
        if "position_ids" not in inspect.signature(self.model.forward).parameters:
            return False
        example, position_ids = [last_id // 2, last_id // 3], torch.tensor([[0, 0, 1]])
        first, second = (
            self._run_body(torch.tensor([[before, *example]]), position_ids)[:, 1:]
            for before in (last_id, last_id // 4)
        )
        alone = self._run_body(torch.tensor([example]))
        return first.equal(second) and bool(
            (first - alone).norm() <= torch.finfo(first.dtype).eps ** 0.5 * alone.norm()
        )

    def _shared_weights(self) -> set[Tensor]:
        return set(self.pretrained.weights().values()) if self.frozen else set()

    def _name_shared_weights(self, prefix: str) -> dict[str, Tensor]:
        shared, named = self._shared_weights(), self.named_parameters(remove_duplicate=False)
        return {prefix + name: weight for name, weight in named if weight in shared}

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> Any:
        state = super().state_dict(*args, prefix=prefix, **options)
        for name in self._name_shared_weights(prefix):
            del state[name]
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        state.update(self._name_shared_weights(prefix))
        super()._load_from_state_dict(state, prefix, *args)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update({id(weight): weight for weight in self._shared_weights()})
        duplicate = memo[id(self)] = type(self).__new__(type(self))
        duplicate.__setstate__(copy.deepcopy(vars(self), memo))
        return duplicate

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Do what `to` asks, except that 16-bit weights only change their device, and tied weights stay tied."""

        def convert(tensor: Tensor) -> Tensor:
            is_half = tensor.dtype in (torch.bfloat16, torch.float16)
            return tensor.to(fn(tensor.new_empty(0)).device) if is_half else fn(tensor)

        named = dict(self.named_parameters(remove_duplicate=False))
        first_names = {weight: name for name, weight in self.named_parameters()}
        super()._apply(convert, recurse)
        for name, weight in named.items():  # on some devices, PyTorch makes a new parameter for each name
            layer, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(layer), attribute, self.get_parameter(first_names[weight]))
        return self


@checked
def causal_lm(
    name: str = "distilbert/distilgpt2",
    revision: str | None = None,
    max_length: Count | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    gradient_checkpointing: bool | None = None,
    dropout: bool | None = None,
    lora: Rank | None = None,
    lora_alpha: Positive | None = None,
    lora_targets: list[str] | None = None,
) -> nn.Module:
    """A pretrained causal language model from Hugging Face, trained whole or through LoRA.

    It needs the `text` extra, and never runs code that comes with a model.

    Args:
        name: The model's name on the Hugging Face Hub, or a folder with its safetensors weights and its tokenizer.
        revision: A commit, tag or branch on the Hub. None means the cached copy if there is one, else the newest.
        max_length: The most tokens that the model reads at once. A longer text is divided into windows, and a longer
            prompt loses its start. None means the model's limit, at most 1024.
        dtype: The type of the frozen weights under LoRA. None means `float32`. Weights that train are always float32,
            since 16 bits would round small updates away.
        gradient_checkpointing: Whether to save memory by computing each layer's activations again in the backward
            pass. None means False.
        dropout: Whether the model's own dropout is on in training. None means False.
        lora: The rank r of LoRA adapters, which are trained instead of the model's weights. None means no adapters.
        lora_alpha: LoRA's α. An adapter's output is scaled by α / r. None means 2r.
        lora_targets: The layers that get adapters, by the endings of their names, as in `[q_proj, v_proj]`. None means
            every linear layer except the output layer.

    Example:

        cl-runner experiment=language_model model.name=HuggingFaceTB/SmolLM2-135M model.lora=8
    """
    if importlib.util.find_spec("transformers") is None:
        raise missing_extra("model=causal_lm", "text")
    if lora is None:
        warn_unused(causal_lm, "model.", "there is no model.lora", lora_alpha=lora_alpha, lora_targets=lora_targets)
        if dtype not in (None, "float32"):
            raise UserError(
                f"model.dtype={dtype} applies to frozen weights, and without model.lora all weights train. Add "
                "model.lora=8, or use trainer.precision=bf16-mixed to compute in 16 bits."
            )
    pretrained = PretrainedLM(model_files(name, revision, is_causal=True))
    model = pretrained.load(getattr(torch, dtype or "float32"))
    network = CausalLM(pretrained, model, max_length, lora)
    if not dropout:
        remove_dropout(model)
    if lora is not None:
        pretrained.share_weights_of(model)
        targets = choose_layers_below(model, network.output_layer, lora_targets)
        add_adapters(model, lora, lora_alpha or 2 * lora, targets, lambda: network(torch.zeros(1, 2).long()))
        for weight in trainable(model):
            weight.data = weight.data.float()
    if gradient_checkpointing:
        network.enable_gradient_checkpointing()
    return network.train()
