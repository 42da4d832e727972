"""A stream that follows the data's own order, for drift over time."""

import math
import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cl_runner.data.class_order import rows_by_value
from cl_runner.data.dataset import Dataset, Split
from cl_runner.data.sources.limits import check_size
from cl_runner.data.stream import Part, Stream, StreamRecipe
from cl_runner.data.stream_limits import Experiences, check_stream_size
from cl_runner.support.errors import UserError

_BLOCKS = 5


@dataclass(kw_only=True)
class OrderedStream(StreamRecipe):
    """Each experience is a block of consecutive rows, in the file's order or in that of `dataset.time`.

    A block is tested on its last rows (`dataset.test_fraction` of them), and validated on those just before. Where the
    data has groups, each is a block, in the order of their first rows.

    Args:
        experiences: How many blocks of equal size there are; None is five. With groups, use only the first so many.
        scenario: `class` has one head for all classes, `task` a head for each experience, and `domain` the same units
            in every experience.
        samples: The training examples in each experience, drawn at random. None is all.
        test_samples: The most test examples in each experience. None is all.
        validation: The share of each block's training rows, the last ones, that is held out of training.
        outputs: The units of the loss in the class scenario: `all`, those `seen` so far, or the experience's `new`
            ones.
        blend: The share of an experience's first epoch over which the previous one fades out.
        seed: Seeds the stream's random choices. None follows the run's seed.
        first: End the stream after so many experiences, which stay as they are in the whole stream. None is all.
        normalize: `centered` puts pixels in [-1, 1], and `standard` gives each channel a mean of 0 and a deviation of 1
            over the data's training images. None leaves them in [0, 1].
    """

    experiences: Experiences | None = None

    def build(self, dataset: Dataset, seed: int = 0) -> Stream:
        return super().build(self._cut_again(dataset), seed)

    def parts(self, dataset: Dataset, generator: torch.Generator) -> list[Part]:
        """Of a dataset whose groups are the blocks."""
        assert dataset.train.groups is not None and dataset.test.groups is not None
        count = int(dataset.train.groups.max()) + 1
        check_stream_size(count, len(dataset.classes), shown=0, units=0)
        blocks = zip(rows_by_value(dataset.train.groups, count), rows_by_value(dataset.test.groups, count), strict=True)
        parts = [
            Part(
                train,
                test,
                dataset.classes_in(train, test),
                notes={"group": dataset.groups[n]} if dataset.groups else {},
            )
            for n, (train, test) in enumerate(blocks)
        ]
        _warn_if_sorted_by_class(dataset)
        return parts

    def held_out(self, train: Split, generator: torch.Generator) -> Tensor | None:
        assert train.groups is not None
        return _last_rows(train.groups, self.validation) if self.validation else None

    def _cut_again(self, dataset: Dataset) -> Dataset:
        """The source held out random rows, which would let a block train on its future."""
        whole, cut = _all_rows(dataset), dataset.hold_out
        if cut is None:
            warnings.warn(
                "The data's test set plays no part, since each block is tested on its last rows.", stacklevel=2
            )
        elif cut.seed:
            warnings.warn(
                "dataset.split_seed plays no part, since each block is tested on its last rows.", stacklevel=2
            )
        count, groups = len(whole.y), dataset.groups
        if whole.groups is None:
            wanted = self.experiences or _BLOCKS
            if count < 2 * wanted:
                raise UserError(f"{count} rows are too few for {wanted} blocks. Lower stream.experiences.")
            sizes = torch.tensor([count // wanted + (index < count % wanted) for index in range(wanted)])
            blocks = torch.arange(wanted).repeat_interleave(sizes)
        else:
            if (wanted := self.experiences or len(groups)) > len(groups):
                raise UserError(f"stream.experiences={wanted}, but there are only {len(groups)} groups. Lower it.")
            order = torch.stack([rows[0] for rows in rows_by_value(whole.groups, len(groups))]).argsort()
            blocks, groups = order.argsort()[whole.groups], [groups[index] for index in order[:wanted]]
        is_test = _last_rows(blocks, dataset.test_fraction)
        masks = (side & (blocks < wanted) for side in (~is_test, is_test))
        train, test = (Split(whole.x[mask], whole.y[mask], blocks[mask]) for mask in masks)
        return replace(dataset, train=train, test=test, groups=groups)


def _all_rows(dataset: Dataset) -> Split:
    """In the source's order."""
    train, test, cut = dataset.train, dataset.test, dataset.hold_out
    check_size("An ordered stream of this data", 0, train.x.nbytes + test.x.nbytes)
    if cut is None:
        return train

    def merged(trained: Tensor, tested: Tensor | None) -> Tensor:
        assert tested is not None
        both = trained.new_empty(len(cut.is_test), *trained.shape[1:])
        both[~cut.is_test], both[cut.is_test] = trained, tested
        return both

    groups = None if train.groups is None else merged(train.groups, test.groups)
    return Split(merged(train.x, test.x), merged(train.y, test.y), groups)


def _last_rows(blocks: Tensor, fraction: float) -> Tensor:
    """A mask of this share of each block. One of two or more rows has some on each side."""
    mask = torch.zeros(len(blocks), dtype=torch.bool)
    for rows in rows_by_value(blocks, 0):
        count = min(max(math.floor(len(rows) * fraction + 0.5), 1), len(rows) - 1)
        mask[rows[len(rows) - count :]] = True
    return mask


def _warn_if_sorted_by_class(dataset: Dataset) -> None:
    y = dataset.train.y
    if not dataset.regression and len(y) > 10 * len(dataset.classes) and len(y.unique_consecutive()) == len(y.unique()):
        warnings.warn(
            "The rows seem to be sorted by class, so a block's last rows are no fair test of it. Give dataset.time, "
            "or use stream=split.",
            stacklevel=2,
        )
