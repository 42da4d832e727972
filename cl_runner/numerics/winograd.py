"""Faster 3 × 3 convolutions on CPUs, by Winograd's minimal filtering F(4 × 4, 3 × 3).

Paper: Lavin and Gray 2016, "Fast Algorithms for Convolutional Neural Networks".

    Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A

g is a filter, d is a 6 × 6 tile of the input, and Y is a 4 × 4 tile of the output. A tile takes 36 multiplications in
place of 144. Summed over the channels, these become 36 matrix products. Only the rounding differs from `F.conv2d`.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cl_runner.numerics.flops import add_flops, uncounted
from cl_runner.numerics.products import prefers_onednn

POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)  # these round less than the paper's 0, ±1 and ±2
FEWEST_PIXELS = 512  # in a batch; with fewer, transforming the filters costs more than it saves
FEWEST_CHANNELS = 64
# A transform's cost grows with the image's side. Training repays it sooner, since the backward pass reuses the tiles.
CHANNELS_PER_SIDE = {"training": 4, "inference": 32}


@contextmanager
def winograd_convolutions() -> Iterator[None]:
    """Inside the block, every `nn.Conv2d` uses this algorithm where it is faster."""
    direct = nn.Conv2d._conv_forward

    def choose(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (_is_plain_3x3(layer) and _suits(x, weight)):
            return direct(layer, x, weight, bias)
        return convolve(x, weight) if bias is None else convolve(x, weight).add_(bias[:, None, None])

    setattr(nn.Conv2d, "_conv_forward", choose if suits_processor() else direct)  # noqa: B010
    try:
        yield
    finally:
        setattr(nn.Conv2d, "_conv_forward", direct)  # noqa: B010


def suits_processor() -> bool:
    """Return whether it is an x86 processor on which PyTorch's matrix products run at full speed."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and not prefers_onednn()


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Return `F.conv2d(x, weight, padding=1)` for 3 × 3 filters, with its channels last."""
    return _Convolution.apply(x, weight)


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    steps = (layer.stride, layer.dilation, layer.padding)
    return steps == ((1, 1),) * 3 and layer.groups == 1 and layer.padding_mode == "zeros"


def _suits(x: Tensor, weight: Tensor) -> bool:
    is_plain = type(x) is Tensor and x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.dim() == 4
    if not is_plain or torch.is_autocast_enabled("cpu") or _is_transformed(x):
        return False
    examples, channels, height, width = x.shape
    per_side = CHANNELS_PER_SIDE["training" if torch.is_grad_enabled() and weight.requires_grad else "inference"]
    return (
        weight.shape[1:] == (channels, 3, 3)
        and x.is_contiguous(memory_format=torch.channels_last)
        and min(weight.shape[:2]) >= max(FEWEST_CHANNELS, per_side * max(height, width))
        and examples * height * width >= FEWEST_PIXELS
        and height * width >= 12 * math.ceil(height / 4) * math.ceil(width / 4)  # the tiles are mostly inside the image
    )


def _is_transformed(values: Tensor) -> bool:
    """Return whether PyTorch is tracing, batching or differentiating forwards, which needs its own convolution."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.autograd.forward_ad._current_level >= 0:
        return True
    return torch._C._are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(values)


class _Convolution(torch.autograd.Function):
    """Takes one row of tiles at a time, so that its values stay in the cache."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        y, tiles = _new_images(x, len(weight)), []
        with uncounted():
            filters = (_filter_transform(x.dtype) @ weight.reshape(-1, 9).T).view(36, len(weight), -1)
            for inputs, outputs in _list_rows(*x.shape[2:], x.dtype):
                of_row = inputs.transform(x)
                outputs.select(y).copy_(outputs.transform_back(of_row @ filters.mT))
                tiles += [of_row] if context.needs_input_grad[1] else []
        add_flops(_count_direct(x, weight))
        context.save_for_backward(x, weight, filters, *tiles)
        return y

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight, filters, *tiles), wanted = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled() or _is_transformed(delta):  # the saved tiles have no graph for second derivatives
            settings = (None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [*wanted, False])
            return torch.ops.aten.convolution_backward(delta, x, weight, *settings)[:2]
        of_x, of_filters, of_weight = _new_images(delta, x.shape[1]).zero_() if wanted[0] else None, None, None
        with uncounted():
            for number, (inputs, outputs) in enumerate(_list_rows(*x.shape[2:], x.dtype)):
                of_row = outputs.transform(delta)
                if of_x is not None:  # neighbouring tiles overlap
                    inputs.select(of_x).add_(inputs.transform_back(of_row @ filters))
                if wanted[1]:
                    factors = of_row.mT, tiles[number]
                    of_filters = torch.bmm(*factors) if of_filters is None else of_filters.baddbmm_(*factors)
            if of_filters is not None:
                of_weight = (_filter_transform(x.dtype).T @ of_filters.view(36, -1)).T.reshape(weight.shape)
        add_flops(sum(wanted) * _count_direct(x, weight))
        return of_x, of_weight


class _Row(NamedTuple):
    """A row of tiles, and its transform: Bᵀ d B for tiles of the input, and A d Aᵀ for those of the output."""

    lines: slice  # of the image
    down: Tensor  # [6, lines]
    across: Tensor  # [6 × tiles, width]

    def select(self, images: Tensor) -> Tensor:
        """Return a view with the shape [lines, width, examples, channels]."""
        return images[:, :, self.lines].permute(2, 3, 0, 1)

    def transform(self, images: Tensor) -> Tensor:
        """Return the transformed tiles, with the shape [36, tiles × examples, channels]."""
        halfway = (self.down @ self.select(images).reshape(self.down.shape[1], -1)).view(6, images.shape[3], -1)
        return torch.bmm(self.across.expand(6, -1, -1), halfway).view(36, -1, images.shape[1])

    def transform_back(self, tiles: Tensor) -> Tensor:
        """Apply the transpose of `transform`. The result has the shape of `select`."""
        halfway = torch.bmm(self.across.T.expand(6, -1, -1), tiles.view(6, len(self.across), -1))
        return (self.down.T @ halfway.view(6, -1)).view(self.down.shape[1], halfway.shape[1], -1, tiles.shape[2])


def _count_direct(x: Tensor, weight: Tensor) -> int:
    """Return the operations of the direct algorithm. A run's FLOPs must not depend on its processor."""
    return 2 * x.numel() * len(weight) * 9


def _new_images(like: Tensor, channels: int) -> Tensor:
    examples, _, height, width = like.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return like.new_empty_strided((examples, channels, height, width), strides)


def _evaluation(coefficients: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at `POINTS` and at infinity. A, G and B all come from it."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


@functools.cache
@torch.inference_mode(False)
def _filter_transform(dtype: torch.dtype) -> Tensor:
    """Return the matrix that takes the 9 values of g to the 36 of G g Gᵀ."""
    return torch.from_numpy(np.kron(_evaluation(3), _evaluation(3))).to(dtype)


@functools.cache
@torch.inference_mode(False)
def _list_rows(height: int, width: int, dtype: torch.dtype) -> list[tuple[_Row, _Row]]:
    """Return each row of the input's tiles, with the row of the output that it gives."""
    sides = []
    for matrix, padding in ((np.linalg.inv(_evaluation(6)).T, 1), (_evaluation(4), 0)):
        down, across = (torch.from_numpy(_repeat_along(matrix, side, padding)).to(dtype) for side in (height, width))
        across = across.transpose(0, 1).reshape(-1, width).contiguous()
        lines = [slice(max(top - padding, 0), top + 4 + padding) for top in range(0, height, 4)]
        sides.append([_Row(each, part[:, each].contiguous(), across) for each, part in zip(lines, down, strict=True)])
    return list(zip(*sides, strict=True))


def _repeat_along(matrix: np.ndarray, side: int, padding: int) -> np.ndarray:
    """Return [tiles, 6, side]: the matrix at each tile's place, without the columns that would only meet padding."""
    placed = np.zeros((math.ceil(side / 4), 6, side + 5))
    for tile, rows in enumerate(placed):
        rows[:, 4 * tile : 4 * tile + matrix.shape[1]] = matrix
    return placed[..., padding : side + padding]
