"""The objective of a causal language model: predicting the next token."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from cl_runner.data.documents import Chat, Document, Pair, Question, Text
from cl_runner.data.examples import Batch, Examples
from cl_runner.data.tokens.examples import UNSCORED, TokenExamples, cut_prompt, make_windows
from cl_runner.data.tokens.tokenizer import Tokens, get_answers
from cl_runner.metrics.recorder import Scores
from cl_runner.metrics.score import Score
from cl_runner.metrics.text import exact_match, rouge_l
from cl_runner.models.causal_lm import CausalLM
from cl_runner.models.language.generation import generate
from cl_runner.models.language.pieces import find_scored, list_pieces, sum_over_tokens, take
from cl_runner.numerics.device import on_host
from cl_runner.objectives.base import Objective
from cl_runner.support.checks import Count, checked, warn_unused
from cl_runner.support.errors import Diverged, UserError

ScoreName = Literal["nll", "perplexity", "bits_per_byte", "exact_match", "rouge_l", "choice_acc"]
LOSSES = ("nll", "perplexity", "bits_per_byte")
COMPARISONS = {"exact_match": exact_match, "rouge_l": rouge_l}
TOKENS_AT_ONCE = 2048  # in one forward pass of evaluation
FEWEST_NEW_TOKENS = 16


class LanguageModel(Objective):
    """Language modelling trains a causal model to predict each scored token from the tokens before it.

        loss = the sum of −ln p(token | earlier tokens) over the scored tokens of a step, divided by their number

    The scored tokens are all those of a text, those of a completion, or those of the assistant's messages. They
    include one end token. Row 0 of R and of heldout.csv holds the pretrained model's scores.

    Args:
        score: What R holds. `nll` is the loss above over a whole test set, in nats, and `perplexity` is its
            exponential. `bits_per_byte` divides the summed loss in bits by the UTF-8 bytes of the scored text.
            `exact_match` and `rouge_l` compare a greedy answer with the reference. `choice_acc` is the fraction of
            multiple-choice questions whose right choice is the most probable.
        max_new_tokens: The most tokens in a generated answer. None means twice as many as the longest reference answer
            of the set has, and at least 16.

    Example:

        cl-runner experiment=language_model model.name=./my_model objective.score=perplexity
        cl_runner.run(cl_runner.corpus(), objective=cl_runner.LanguageModel("perplexity"))
    """

    provides = "tokens"
    starts_pretrained = True
    transient = ("score",)

    @checked
    def __init__(self, score: ScoreName = "nll", max_new_tokens: Count | None = None) -> None:
        super().__init__()
        self.score, self.max_new_tokens = _make_score(score), max_new_tokens
        if score not in COMPARISONS:
            since = f"objective.score={score} generates no answers"
            warn_unused(LanguageModel, "objective.", since, max_new_tokens=max_new_tokens)

    def setup(self) -> None:
        name = Score.of(self.score).name
        for experience in self.learner.stream.experiences:
            for examples in filter(None, (experience.test, experience.validation)):
                if not _suits(name, _as_tokens(examples).documents):
                    needed = "choices and an answer" if name == "choice_acc" else "a prompt, or messages"
                    raise UserError(
                        f"objective.score={name} needs examples with {needed}, and experience {experience.index + 1} "
                        "has others. Use objective.score=nll, which suits every form of data."
                    )

    def check_outputs(self, outputs: Any, batch: Batch, units: int) -> None:
        """Accept any outputs, since only a `CausalLM` gets this far."""

    def loss(self, outputs: Tensor, view: Batch) -> Tensor:
        scored = find_scored(view)
        network, targets = cast(CausalLM, self.network), take(view.y, scored)

        def cross_entropy(hidden: Tensor, rows: slice) -> Tensor:
            return network.cross_entropy(hidden, targets[rows]).sum()

        return sum_over_tokens(network, take(outputs, scored), cross_entropy) / len(scored)

    def loss_count(self, batch: Batch) -> int:
        return int((on_host(batch.y) != UNSCORED).sum())

    def score_for(self, examples: Examples) -> Score:
        """Return the run's score, except for a held-out set that it does not suit, or that has choices."""
        own, examples = Score.of(self.score), _as_tokens(examples)
        if not examples.is_heldout:
            return own
        names = ("choice_acc", own.name, "nll")
        return _make_score(next(name for name in names if _suits(name, examples.documents)))

    def evaluate(self, network: nn.Module, learned: int, batch_size: int) -> Scores:
        experiences = self.learner.stream.experiences
        sets = {"R": [each.test for each in experiences]}
        if experiences[0].validation is not None and experiences[0].validation is not experiences[0].test:
            sets["R_val"] = [each.validation or each.test for each in experiences]
        scores = {name: [math.nan] * len(experiences) for name in sets}
        for name, examples in sets.items():
            for index in self.learner.scored:
                scores[name][index] = self._score(cast(CausalLM, network), _as_tokens(examples[index]), batch_size)
        return scores

    def _score(self, network: CausalLM, examples: TokenExamples, batch_size: int) -> float:
        name, documents = self.score_for(examples).name, examples.documents
        if name == "choice_acc":
            return self._score_choices(network, cast(Sequence[Question], documents), batch_size)
        if name in COMPARISONS:
            answers = self._answer(network, documents, batch_size)
            return fmean(map(COMPARISONS[name], answers, (get_answers(each)[-1] for each in documents)))
        total = self._sum_losses(network, examples, batch_size).sum()
        if name == "bits_per_byte":
            size = sum(len(answer.encode()) for each in documents for answer in get_answers(each))
            return float(total / (size * math.log(2)))
        nll = total / examples.count_scored()
        return float(nll.exp() if name == "perplexity" else nll)

    def _sum_losses(self, network: CausalLM, examples: TokenExamples, batch_size: int) -> Tensor:
        """Return the sum of the scored tokens' losses in each row, in float64 on the CPU."""
        sums = torch.zeros(len(examples), dtype=torch.float64)
        for positions, on_cpu in examples.batches_by_length(batch_size, TOKENS_AT_ONCE):
            batch = self.learner.place(on_cpu)
            scored = find_scored(batch)
            hidden, targets = take(network(batch.x), scored), take(batch.y, scored)
            losses = [network.cross_entropy(hidden[rows], targets[rows]) for rows in list_pieces(network, len(hidden))]
            sums.index_add_(0, positions[find_scored(on_cpu) // batch.x.shape[1]], torch.cat(losses).cpu().double())
        if not sums.isfinite().all():
            raise Diverged("the network's outputs are not finite")
        return sums

    def _score_choices(self, network: CausalLM, questions: Sequence[Question], batch_size: int) -> float:
        """Return the fraction of questions whose right choice has the lowest summed loss. It has no end token."""
        tokenizer, max_length = network.tokenizer, network.max_length
        pairs = [Pair(question.prompt, choice) for question in questions for choice in question.choices]
        encoded = (cut_prompt(tokenizer.encode(pair, with_end=False), tokenizer, max_length) for pair in pairs)
        windows = [list(make_windows(tokens, max_length)) for tokens in encoded]
        of_rows = self._sum_losses(network, TokenExamples.of_rows(row for rows in windows for row in rows), batch_size)
        of_choices = torch.stack([part.sum() for part in of_rows.split([len(rows) for rows in windows])])
        by_question = of_choices.split([len(question.choices) for question in questions])
        return fmean(
            question.choices[int(losses.argmin())] == question.completion
            for question, losses in zip(questions, by_question, strict=True)
        )

    def _answer(self, network: CausalLM, documents: Sequence[Document], batch_size: int) -> list[str]:
        """Generate the last answer of each document, from the tokens that stand before it in training."""
        prompts, longest = [], 0
        for whole in map(network.tokenizer.encode, documents):
            ids, (span,) = cut_prompt(Tokens(whole.ids, whole.spans[-1:]), network.tokenizer, network.max_length)
            prompts.append(ids[: span.start])
            longest = max(longest, len(span))
        limit = self.max_new_tokens or max(2 * longest, FEWEST_NEW_TOKENS)
        return generate(network, prompts, limit, batch_size, any(isinstance(each, Chat) for each in documents))


def _make_score(name: str) -> Score:
    return Score(name, "lower") if name in LOSSES else Score(name, percent=True)


def _suits(score: str, documents: Sequence[Document]) -> bool:
    if score == "choice_acc":
        return all(isinstance(document, Question) for document in documents)
    return score in LOSSES or not any(isinstance(document, Text) for document in documents)


def _as_tokens(examples: Examples) -> TokenExamples:
    assert isinstance(examples, TokenExamples)
    return examples
