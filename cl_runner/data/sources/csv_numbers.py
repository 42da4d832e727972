"""Reads numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import contextlib
import math
import re
from typing import Literal

import numpy as np

from cl_runner.data.sources.csv_text import clean

Mark = Literal["point", "comma"]

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUTHS = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans({"−": "-", "．": ".", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})
_SWAP_MARKS = str.maketrans(",.", ".,")
_NUMBER = re.compile(r"[-+]?((\d+|[1-9]\d{0,2}([, ])\d{3}(\3\d{3})*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def parse_number(cell: str, mark: Mark) -> float:
    """NaN for what is not a finite number when written with this decimal mark."""
    text = clean(cell).translate(_PLAIN)
    text = text.translate(_SWAP_MARKS) if mark == "comma" else text
    if not _NUMBER.fullmatch(text):
        return _TRUTHS.get(text.casefold(), math.nan)
    value = float(text.replace(",", "").replace(" ", ""))
    return value if abs(value) <= _FLOAT32_MAX else math.nan


def parse_numbers(cells: list[str], mark: Mark) -> np.ndarray:
    """`parse_number` of every cell, as float32, and many times faster where all are plain."""
    joined = "".join(cells)
    if "_" not in joined and (mark == "point" or "." not in joined):  # float() would accept both
        with contextlib.suppress(ValueError):
            plain = cells if mark == "point" else [cell.replace(",", ".") for cell in cells]
            values = np.fromiter(map(float, plain), np.float64, len(cells))
            return np.where(np.abs(values) <= _FLOAT32_MAX, values, math.nan).astype(np.float32)
    return np.array([parse_number(cell, mark) for cell in cells], dtype=np.float32)
