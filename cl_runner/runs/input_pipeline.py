"""Prepares a run's inputs for a pretrained backbone: it tokenizes texts, and caches a frozen backbone's features."""

import functools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from cl_runner.data.augment import Augmentation
from cl_runner.data.examples import Examples, shape_of
from cl_runner.data.feature_cache import FeatureCache, key_of
from cl_runner.data.lookup import Inputs
from cl_runner.data.recipe import StreamRecipe
from cl_runner.data.stream import Experience, HeldOutSet, Stream
from cl_runner.models.backbone import OnFeatures, PretrainedBackbone, backbone_in, can_be_bypassed
from cl_runner.models.factory import Model, NetworkFactory
from cl_runner.models.hub.encoder import PADDING, Lengths
from cl_runner.models.pretrained import Backbone, timm_model
from cl_runner.models.routing import Baseline
from cl_runner.models.text import NEEDS_TEXT, TextBackbone, expose_encoders, text_model
from cl_runner.numerics.flops import uncounted
from cl_runner.objectives.base import Objective
from cl_runner.probes.base import Probe
from cl_runner.regime import Regime
from cl_runner.regularizers.base import Regularizer
from cl_runner.runs.saved_model import backbone_of, input_facts
from cl_runner.support.errors import UserError
from cl_runner.support.randomness import seeded
from cl_runner.training.evaluation import Evaluation
from cl_runner.training.learner import Learner
from cl_runner.training.lightning import TrainerFactory

NEEDS_TEXT_MODEL = "The examples are texts, which need model=text. Add that, or in Python use cl_runner.text_model."
VALUES_AT_ONCE = 2**22
TEXTS_AT_ONCE = 4096


class RunParts(Protocol):
    """The fields of `Setup` that prepare a run's inputs. `Setup` imports this module, so it cannot be imported."""

    stream: StreamRecipe
    evaluation: Evaluation
    model: Model
    regime: Regime
    objective: Objective
    trainers: TrainerFactory
    regularizers: dict[str, Regularizer]
    methods: list[Regularizer]
    probes: dict[str, Probe]
    augment: Augmentation
    baseline: Baseline | None
    data_dir: Path | None


class InputPipeline:
    """Adapts a stream and a network factory to the model's pretrained backbone, if it has one.

    Afterwards `stream` holds what the network reads (the original inputs, token ids or cached features), and `factory`
    builds a network for that. `earlier` is the run.json that the folder already holds, or empty.
    """

    def __init__(
        self,
        setup: RunParts,
        stream: Stream,
        factory: NetworkFactory,
        texts: Sequence[str] | None,
        earlier: Mapping[str, Any],
    ) -> None:
        self.setup, self.stream, self.factory, self.earlier = setup, stream, factory, earlier
        self.say: Callable[[str], None] = lambda line: None
        self._compute_features: Callable[[], object] = lambda: None
        self._original_stream = stream
        self._fingerprints: list[str] = []
        self._reads: tuple[PretrainedBackbone, bool] | None = None  # the backbone, and whether its features are cached
        network = self._network_with_backbone(is_text=texts is not None)
        backbone = backbone_in(network)
        if texts is not None and not isinstance(backbone, TextBackbone):
            raise UserError(NEEDS_TEXT_MODEL)
        if network is None or backbone is None:
            return
        self.inputs = Inputs(stream)
        self.texts = None if texts is None else _texts_of_inputs(self.inputs, texts)
        is_cached = not _began_without_cache(earlier) and self._may_cache(network, backbone)
        if isinstance(backbone, TextBackbone) and texts is not None:
            self._check_text_lengths(texts, backbone, is_cached)
        self._reads = backbone, is_cached
        if is_cached:
            self._use_features(backbone)
        elif isinstance(backbone, TextBackbone) and self.texts is not None:
            self._use_tokens(backbone, self.texts)

    def convert(self, sets: Sequence[HeldOutSet], texts: Sequence[str] | None) -> list[HeldOutSet]:
        """Give held-out sets the same kind of inputs as `stream`, in a table of their own that changes no training."""
        if self._reads is None:
            return list(sets)
        backbone, is_cached = self._reads
        experiences = [Experience(index, each.test, None, each.test) for index, each in enumerate(sets)]
        inputs = Inputs(replace(self._original_stream, experiences=experiences))
        own_texts = None if texts is None else _texts_of_inputs(inputs, texts)
        if is_cached:
            table = functools.cache(lambda: self._features(backbone, inputs.examples, own_texts))
        elif isinstance(backbone, TextBackbone) and own_texts is not None:
            table = functools.cache(lambda: backbone.tokens(own_texts))
        else:
            return list(sets)
        converted = inputs.replaced(table, self.stream.input_shape).experiences
        return [replace(each, test=experience.test) for each, experience in zip(sets, converted, strict=True)]

    def fill(self, say: Callable[[str], None]) -> None:
        """Compute the features that are not cached yet. This is slow, so it is called only when a run trains."""
        self.say = say
        self._compute_features()

    def complete(self, learner: Learner) -> None:
        """Check the pixel range for timm, and add the pretrained weights to the run's identity."""
        backbone = backbone_of(learner)
        if isinstance(backbone, Backbone):
            _require_pixels(self._original_stream)
        if backbone is not None:
            learner.log.fingerprints += [*_fingerprints_of_weights(backbone, self.earlier), *self._fingerprints]

    def _network_with_backbone(self, is_text: bool) -> nn.Module | None:
        """Build the network if it may have a text or frozen backbone. Otherwise save the time, and return None."""
        model = self.setup.model
        target, settings = (model.func, model.keywords) if isinstance(model, functools.partial) else (model, {})
        if not is_text and (target is text_model or isinstance(backbone_in(model), TextBackbone)):
            raise UserError(NEEDS_TEXT)
        if is_text and target is not text_model and _is_built_in(target):
            raise UserError(NEEDS_TEXT_MODEL)
        if not is_text and not (target is timm_model and settings.get("frozen")):
            return None
        with seeded(self.factory.seed, "initial weights", 0):
            return self.factory.construct()

    def _may_cache(self, network: nn.Module, backbone: PretrainedBackbone) -> bool:
        """Return True if features can be cached. If something prevents it, warn, or refuse model.cache=true."""
        if not backbone.is_constant or backbone.cache is False:
            return False
        for reason in self._reasons_not_to_cache(network, backbone):
            if backbone.cache:
                raise UserError(f"model.cache=true is not possible, since {reason}. Leave one of them out.")
            warnings.warn(f"Features are not cached, since {reason}. The backbone runs in every step.", stacklevel=2)
            return False
        return True

    def _reasons_not_to_cache(self, network: nn.Module, backbone: PretrainedBackbone) -> Iterator[str]:
        setup = self.setup
        if setup.augment.is_on or setup.objective.provides == "embeddings":
            yield "augmentation changes the inputs"
        if not can_be_bypassed(network):
            yield "model.input_dropout or another layer comes before the backbone"
        if setup.baseline in ("independent", "multimodal") and backbone.pretrained is None:
            yield "each experience has a random backbone of its own"
        for part in self._parts_that_need_layers():
            yield f"{part.name} needs the inputs or the backbone's layers"
        # users' code for a timm model may expect images, not features
        if backbone.cache is None and self.texts is None:
            for part in [*setup.methods, *setup.probes.values(), setup.objective, *setup.trainers.options["callbacks"]]:
                if not _is_built_in(type(part)):
                    yield f"your {type(part).__name__} may expect images (if it does not, set model.cache=true)"

    def _parts_that_need_layers(self) -> list[Any]:
        parts, needs = [*self.setup.methods, *self.setup.probes.values()], ("needs_inputs", "needs_activations")
        return [part for part in parts if any(getattr(part, need, False) for need in needs)]

    def _check_text_lengths(self, texts: Sequence[str], backbone: TextBackbone, is_cached: bool) -> None:
        """Add a note if texts are cut. The whole dataset is measured, so every seed gives the same note."""
        count = functools.partial(backbone.lengths, texts)
        key = key_of(json.dumps(list(texts)).encode())
        lengths = Lengths(*self._cache(backbone).counts(key, count)) if is_cached else count()
        lengths.note_cut()
        if lengths.limit != lengths.plain_limit and lengths.longest_text > min(lengths.limit, lengths.plain_limit):
            self._fingerprints.append(f"{lengths.limit} tokens")  # neither the settings nor the weights show this limit

    def _use_tokens(self, backbone: TextBackbone, texts: Sequence[str]) -> None:
        """Replace the stream's inputs by token ids."""
        ids, factory = backbone.tokens(texts), self.factory
        self.stream = self.inputs.replaced(lambda: ids, shape_of(ids.shape[1:], ids.dtype))
        if backbone.is_constant and self._parts_that_need_layers():
            factory = _with_exposed_encoder(factory)
        self.factory = replace(factory, input_shape=self.stream.input_shape)

    def _use_features(self, backbone: PretrainedBackbone) -> None:
        """Replace the stream's inputs by the backbone's features, and the network by the layers after it."""
        start = self.factory.start
        if start is not None:
            own = {name: weight for name, weight in start.items() if name.startswith("backbone.")}
            try:
                backbone.load_state_dict({name.removeprefix("backbone."): weight for name, weight in own.items()})
            except RuntimeError as error:
                raise UserError(
                    "regime.first.weights does not fit this model's backbone. Use the model that saved them."
                ) from error
            start = {name: weight for name, weight in start.items() if name not in own}
        facts = input_facts(self.stream)
        self._compute_features = table = functools.cache(
            lambda: self._features(backbone, self.inputs.examples, self.texts)
        )
        self.stream = self.inputs.replaced(table, (backbone.features,))
        model = OnFeatures(self.factory.construct, backbone, facts)
        self.factory = replace(self.factory, model=model, input_shape=self.stream.input_shape, start=start)

    def _cache(self, backbone: PretrainedBackbone) -> FeatureCache:
        hardware = self.setup.trainers.hardware
        key = (
            f"{backbone.cache_key()} {list(self._original_stream.input_shape)} {hardware.device.type} {hardware.dtype}"
        )
        return FeatureCache(key, self.setup.data_dir, self.say)

    def _features(self, backbone: PretrainedBackbone, examples: Examples, texts: Sequence[str] | None) -> Tensor:
        """Return the features of all examples, from the cache or else newly computed."""
        hardware = self.setup.trainers.hardware
        at_once = max(1, VALUES_AT_ONCE // int(np.prod(self._original_stream.input_shape)))
        if texts is None:
            keys = [key_of(x.tobytes()) for batch in examples.batches(at_once) for x in batch.x.numpy()]
        else:
            keys = [key_of(text.encode(errors="surrogatepass")) for text in texts]

        def inputs_of(rows: list[int]) -> Iterator[Tensor]:
            if isinstance(backbone, TextBackbone) and texts is not None:
                parts = (rows[start : start + TEXTS_AT_ONCE] for start in range(0, len(rows), TEXTS_AT_ONCE))
                return (backbone.tokens([texts[row] for row in part]) for part in parts)
            return (batch.x.to(hardware.dtype) for batch in examples.batches(at_once, torch.tensor(rows)))

        def compute(rows: list[int]) -> np.ndarray:
            features = [backbone.reproducible_features(x.to(hardware.device)) for x in inputs_of(rows)]
            return torch.cat(features).cpu().numpy()

        def by_length(rows: list[int]) -> list[int]:
            """Sort the rows by their number of tokens, so that texts of similar length share a batch."""
            lengths = torch.cat([(ids != PADDING).sum(1) for ids in inputs_of(rows)])
            return [rows[position] for position in lengths.argsort(stable=True).tolist()]

        table, cache = torch.empty(len(keys), backbone.features, dtype=hardware.dtype), self._cache(backbone)
        backbone.to(hardware.device, hardware.dtype).eval()
        with torch.no_grad(), uncounted(), seeded(0), hardware.full_precision():
            cache.fill(table.numpy(), keys, compute, list if texts is None else by_length)
        backbone.cpu()
        return table


def _texts_of_inputs(inputs: Inputs, texts: Sequence[str]) -> list[str]:
    if inputs.are_rearranged:
        raise UserError("Texts have no features to permute. Use stream=split or stream=grouped.")
    return [texts[row] for batch in inputs.examples.batches(2**16) for row in batch.x.flatten().tolist()]


def _with_exposed_encoder(factory: NetworkFactory) -> NetworkFactory:
    """Return a factory whose networks hold the frozen encoder as layers, for methods that need those."""

    def model(**changes: Any) -> nn.Module:
        return expose_encoders(factory.construct(**changes))

    start = factory.start
    if start is not None and not any(name.startswith("backbone.") for name in start):  # it holds only a head
        with seeded(0):
            start = {name: w for name, w in model().state_dict().items() if name.startswith("backbone.")} | start
    return replace(factory, model=model, start=start)


def _require_pixels(stream: Stream) -> None:
    if stream.pixel_range is not None:
        low, high = stream.pixel_range
        raise UserError(
            f"model=timm needs pixels from 0 to 1, which it normalises as its backbone expects, but these images range "
            f"from {low.min():.3g} to {high.max():.3g}. Give them as bytes or as floats from 0 to 1, without a "
            "Normalize transform. Leave out dataset.standardize, dataset.raw and stream.normalize."
        )


def _began_without_cache(record: Mapping[str, Any]) -> bool:
    """Return True for a started run without cached features. It must resume so, as its checkpoint holds inputs."""
    return "experiences" in record and not record.get("cached_features")


def _is_built_in(code: object) -> bool:
    return not isinstance(code, nn.Module) and getattr(code, "__module__", "").startswith("cl_runner.")


def _fingerprints_of_weights(backbone: PretrainedBackbone, earlier: Mapping[str, Any]) -> list[str]:
    """Return the hash of the pretrained weights, if it is part of the run's identity.

    It is not for a frozen model from timm's own list. Such a name stands for fixed weights, and loading the checkpoint
    checks them.
    """
    if backbone.pretrained is None or not backbone.needs_originals:
        return []
    origin, is_old = backbone.pretrained.origin, "experiences" in earlier and "pretrained" not in earlier
    counts = origin["library"] != "timm" or not backbone.is_constant or (":" in origin["name"] and not is_old)
    return [origin["sha256"]] if counts else []
