"""Checks the parts of an experiment against each other, and builds the experiment from them."""

import copy
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from cl_runner.core.context import RunContext
from cl_runner.core.run_log import RunLog
from cl_runner.data.augment import Augmentation
from cl_runner.data.blurry import BlurryStream
from cl_runner.data.dataset import Dataset
from cl_runner.data.examples import int_dtype
from cl_runner.data.heldout.sets import fit_to_stream
from cl_runner.data.recipe import StreamRecipe
from cl_runner.data.stream import HeldOutSet, Stream
from cl_runner.metrics.recorder import Records
from cl_runner.metrics.score import Score
from cl_runner.models.backbone import backbone_in
from cl_runner.models.factory import Model, NetworkFactory
from cl_runner.models.introspection import looks_up_inputs
from cl_runner.models.pretrained import timm_model
from cl_runner.models.routing import Baseline
from cl_runner.models.text import TextBackbone, text_model
from cl_runner.objectives.base import Objective
from cl_runner.objectives.classification import Classification
from cl_runner.probes.base import Probe
from cl_runner.regime import Regime
from cl_runner.regularizers.base import Regularizer, compose
from cl_runner.runs.checkpoint import saved_weights
from cl_runner.runs.finished.predictions import require_predictions
from cl_runner.runs.input_pipeline import InputPipeline
from cl_runner.runs.language_model import check_language_model, prepare_language_model
from cl_runner.runs.ranks import other_ranks, pickle_for_ranks
from cl_runner.storage.settings import default_micro_batch_size
from cl_runner.support.checks import Natural, NonNegative, check_fields, warn_unused
from cl_runner.support.default_lr import default_lr, language_model_lr
from cl_runner.support.errors import UserError
from cl_runner.support.progress import Progress
from cl_runner.training.evaluation import Evaluation
from cl_runner.training.experiment import Experiment
from cl_runner.training.learner import Learner
from cl_runner.training.lightning import TrainerFactory
from cl_runner.training.micro_batches import check_micro_batches
from cl_runner.training.model_state import ModelState


@dataclass(kw_only=True)
class Setup:
    """Holds everything that defines a run except its data, so that mistakes are found before the data is loaded."""

    stream: StreamRecipe
    model: Model
    regime: Regime
    objective: Objective
    trainers: TrainerFactory
    regularizers: dict[str, Regularizer] = field(default_factory=dict)
    probes: dict[str, Probe] = field(default_factory=dict)
    augment: Augmentation = field(default_factory=Augmentation)
    evaluation: Evaluation = field(default_factory=Evaluation)
    seed: Natural = 0
    baseline: Baseline | None = None
    independent_start: Literal["fresh", "last"] = "fresh"
    checkpoint_seconds: NonNegative = 60.0
    keep_models: bool | None = None
    data_dir: Path | None = None
    start_from: Path | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        parts = [("stream", self.stream, StreamRecipe), ("objective", self.objective, Objective)]
        for key, part, base in [*parts, *((f"probe={name}", probe, Probe) for name, probe in self.probes.items())]:
            if not isinstance(part, base):
                raise UserError(f"The {key} is a {type(part).__name__}. Derive it from cl_runner.{base.__name__}.")
        if self.baseline != "independent":
            warn_unused(Setup, "", "baseline is not independent", independent_start=self.independent_start)
        if self.stream.normalize and getattr(self.model, "func", self.model) is timm_model:
            raise UserError("model=timm normalises images as its backbone expects. Leave stream.normalize out.")
        self.methods = compose(self.regularizers, self.objective.provides)
        for name, probe in self.probes.items():
            probe.name = name
        if self.objective.provides == "embeddings":
            if self.baseline in ("independent", "multimodal"):
                raise UserError(f"baseline={self.baseline} needs objective=classification.")
            if self.augment.is_on:
                raise UserError("A self-supervised objective makes its own views. Use augment=none, and objective.*.")
        self.probes = dict(sorted(self.probes.items()))
        self.start = saved_weights(Path(self.regime.first.weights).expanduser()) if self.regime.first.weights else None
        self._fill_in_regime()
        check_micro_batches(self.regime, self.trainers.ranks, self.objective, self.methods)
        for method in self.methods if self.trainers.hardware.mixed == torch.float16 else ():
            if not method.supports_float16:
                raise UserError(
                    f"regularizer={method.name} cannot be used with trainer.precision=16-mixed: it computes gradients "
                    "of its own, which would underflow without loss scaling. Use bf16-mixed or 32-true."
                )

    def experiment(
        self, dataset: Dataset, earlier: Mapping[str, Any] | None = None, progress: Progress | None = None
    ) -> Experiment:
        """Build the experiment. `earlier` is the run.json of the folder in which it will run, if that has one."""
        start_ranks = None
        if self.trainers.ranks > 1 and self.trainers.rank == 0:  # now, since building the learner changes the methods
            parts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "trainers"}
            trainers = partial(TrainerFactory, self.trainers.settings | {"logger": None}, self.trainers.folder)
            start_ranks = partial(
                other_ranks, partial(_build_rank, pickle_for_ranks(parts), trainers, dataset, earlier)
            )
        stream = self._build_stream(dataset)
        experiences, outputs = stream.outputs.own.shape
        factory = NetworkFactory(
            model=self.model,
            input_shape=stream.input_shape,
            outputs=outputs,
            experiences=experiences,
            baseline=self.baseline,
            seed=self.seed,
            adapt=self.objective.adapt,
            check_outputs=self.objective.check_outputs,
            start=self.start,
        )
        if dataset.corpus is not None:
            stream, factory = prepare_language_model(self, dataset, stream, factory)
        stream = stream.without_test_set() if self.evaluation.test is False else stream
        inputs = InputPipeline(self, stream, factory, dataset.texts, earlier or {})
        learner = self._build_learner(inputs.stream, inputs.factory)
        inputs.complete(learner)
        if self.evaluation.predictions:
            require_predictions(self.objective, outputs)
        is_scaled = stream.stored_as_bytes or stream.scaling is not None or stream.preparation.rescaling is not None
        is_scaled &= inputs.stream.input_shape == stream.input_shape  # cached features take the inputs' place
        if is_scaled and looks_up_inputs(learner.network, stream.input_shape):
            raise UserError(
                "The model takes its inputs for ids, but they are scaled like measurements. Set dataset.raw=true."
            )
        if self.objective.provides == "embeddings" and self.stream.outputs not in (None, "all"):
            since = "a self-supervised loss has no output units (evaluation.classes sets those of the score)"
            warn_unused(StreamRecipe, "stream.", since, outputs=self.stream.outputs)
        return Experiment(
            learner,
            self.trainers,
            independent_start=self.independent_start,
            evaluation=self.evaluation,
            checkpoint_seconds=self.checkpoint_seconds,
            keeps_models=bool(self.keep_models),
            progress=progress or Progress(quiet=True),
            prepare=inputs.fill,
            other_ranks=start_ranks,
            original_stream=stream,
            texts=dataset.texts,
            further_tests=self._fit_heldout(dataset, stream, inputs),
        )

    def _fit_heldout(self, dataset: Dataset, stream: Stream, inputs: InputPipeline) -> list[HeldOutSet]:
        if dataset.heldout and self.evaluation.test is False:
            raise UserError("dataset.heldout holds test sets, which evaluation.test=false hides. Leave one out.")
        has_branches = self.baseline in ("independent", "multimodal")
        by_set = (inputs.convert(fit_to_stream(data, stream, has_branches), data.texts) for data in dataset.heldout)
        return [piece for pieces in by_set for piece in pieces]

    def _fill_in_regime(self) -> None:
        """Give the regime the defaults that depend on the other parts."""
        regime = copy.copy(self.regime)  # the caller's object may serve another run
        if regime.lr is None:
            regime.lr = _default_lr_of(self)
        if regime.micro_batch_size is None:
            regime.micro_batch_size = default_micro_batch_size(regime.batch_size, self.trainers.settings.get("devices"))
        self.regime = regime

    def _build_learner(self, stream: Stream, factory: NetworkFactory) -> Learner:
        provides, classes = self.objective.provides, self.evaluation.classes
        stream.outputs.tested_on_all = classes == "all" if classes else provides == "embeddings"
        context = RunContext(
            seed=self.seed,
            stream=stream,
            baseline=self.baseline,
            augmentation=self.augment,
            hardware=self.trainers.hardware,
            data_dir=self.data_dir,
        )
        records = Records(
            Score.of(self.objective.score),
            tests=self.evaluation.test is not False,
            shares_test=stream.shares_test,
            has_new_classes=stream.outputs.has_new_units() if provides == "labels" else [],
            pools_validation=isinstance(self.stream, BlurryStream),
            starts_pretrained=self.objective.starts_pretrained,
        )
        return Learner(
            context,
            ModelState(factory, context, self.regime, self.methods, provides),
            RunLog(records),
            self.trainers.make_backend(),
            regime=self.regime,
            objective=self.objective,
            methods=self.methods,
            probes=list(self.probes.values()),
        )

    def _build_stream(self, dataset: Dataset) -> Stream:
        """Cut the dataset into experiences, and refuse the settings that do not suit this data."""
        check_language_model(self, dataset)
        if dataset.regression and self.objective.provides != "numbers":
            raise UserError("The dataset has regression=True, so it needs objective=cl_runner.Regression().")
        if self.objective.provides == "numbers" and not dataset.regression:
            raise UserError(
                "objective=regression needs numbers to predict, and this dataset holds classes. Use dataset=csv, npz "
                "or torch; from Python, give the source regression=True."
            )
        stream = self.stream.build(dataset, self.seed)
        if dataset.texts is not None and (self.augment.is_on or self.objective.provides == "embeddings"):
            raise UserError("Texts cannot be augmented. Use augment=none, and no self-supervised objective.")
        if self.augment.is_on and len(stream.input_shape) != 3:
            raise UserError("Augmentation needs images, but the examples are vectors. Use augment=none.")
        if int_dtype(stream.input_shape) and (self.augment.is_on or self.objective.provides == "embeddings"):
            raise UserError("Augmented views need floats, but dataset.raw=true keeps these inputs as integers.")
        if stream.input_shape[0] == 1 and not self.augment.jitter:  # augment=crop_flip_jitter suits any image
            warn_unused(Augmentation, "augment.", "the images are grey", hue=self.augment.hue)
        if stream.shares_test and self.baseline in ("independent", "multimodal"):
            raise UserError(f"baseline={self.baseline} needs a test set for each experience, not a shared one.")
        return stream


def _build_rank(
    parts: bytes,
    make_trainers: Callable[[int], TrainerFactory],
    dataset: Dataset,
    earlier: Mapping[str, Any] | None,
    rank: int,
) -> Experiment:
    """Build rank 0's experiment again, in the process of another rank."""
    return Setup(**pickle.loads(parts), trainers=make_trainers(rank)).experiment(dataset, earlier)


def _default_lr_of(setup: Setup) -> float:
    """Return the learning rate that `Regime(lr=None)` stands for in this run."""
    if setup.objective.provides == "tokens":
        has_adapters = getattr(setup.model, "keywords", {}).get("lora") or getattr(setup.model, "frozen", False)
        return language_model_lr(bool(has_adapters), setup.regime.optimizer)
    optimizers = [setup.regime.optimizer, setup.regime.first.optimizer]
    settings = _text_settings(setup.model) if type(setup.objective) is Classification else None
    return default_lr(settings, optimizers, map(type, setup.regularizers.values()))


def _text_settings(model: Model) -> Mapping[str, Any] | None:
    """Return the settings of `text_model`, if the model is that function or a network that it built."""
    if getattr(model, "func", model) is text_model:
        return getattr(model, "keywords", {})
    backbone = backbone_in(model)
    if not (isinstance(model, nn.Sequential) and isinstance(backbone, TextBackbone)):
        return None
    trained = [layer for layer in model if list(layer.parameters())]
    is_linear_head = [type(layer) for layer in trained] == [nn.Linear]
    return {"frozen": backbone.is_constant, "normalize": backbone.normalize} if is_linear_head else None
