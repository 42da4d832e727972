"""Reads spreadsheet files. It finds the sheet with the table, and restores merged cells and error values."""

import re
import warnings
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, MergedCellsNotSupported

from cl_runner.data.sources.labels import listing
from cl_runner.data.sources.tables.reader import (
    HEADER_WITHIN_ROWS,
    Block,
    Column,
    InMemoryReader,
    Preview,
    TableReader,
    find_header,
    infer_type,
    reading,
)
from cl_runner.support.errors import UserError
from cl_runner.support.notes import note

MAX_SHEET_CELLS = 50_000_000
_ERROR_CELL = re.compile(rb"""<c (?=[^>]*\bt="e")[^>]*\br="([A-Z]+)(\d+)"[^>/]*>.*?<v>(.*?)</v>""", re.DOTALL)

CellRange = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first and of its last cell


def open_sheet(path: Path, file: Path, label: Column, header: bool | None, sheet: Column | None) -> TableReader:
    with reading(path, "a workbook"), file.open("rb") as raw, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default load_merged_cells")  # pandas relies on it, but reads no ranges
        _check_extents(path, file)
        frames = pd.read_excel(raw, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    if sheet is not None and str(sheet) not in frames:
        raise UserError(f"{path} has no sheet {str(sheet)!r}. Set dataset.sheet to one of {listing(frames)}.")
    previews = [
        Preview(name, enumerate(frame.head(HEADER_WITHIN_ROWS).astype(str).to_numpy().tolist(), 1))
        for name, frame in frames.items()
        if sheet is None or name == str(sheet)
    ]
    named = [each for each in previews if any(each.is_header_with(row, label) for row in each.rows)]
    if len(fitting := [each.name for each in named or previews if each.regularity > 1]) > 1:
        raise UserError(f"{path} has a table on each of the sheets {listing(fitting)}. Choose one with dataset.sheet.")
    preview, (names, end) = find_header(
        path, [each for each in previews if each.name in fitting] or previews, label, header
    )
    grid = frames[preview.name].to_numpy(object, copy=True)
    with reading(path, "a workbook"), file.open("rb") as raw:
        _restore_errors(grid, file, preview.name)
        ranges = _list_merged_cells(CalamineWorkbook.from_filelike(raw), preview.name)
    body = grid[end:]
    blank = InMemoryReader(path, names, Block(np.empty(0), []))
    kept = np.flatnonzero([blank.holds_data([str(cell) for cell in row]) for row in body])
    if ranges is None:
        _refuse_merged_rows(path, file, body[kept])
    _fill_merged_rows(path, grid, [each for each in ranges or [] if each[0][0] >= end])
    names += [""] * (body.shape[1] - len(names))  # so that stray cells beside the table get a note
    return InMemoryReader(path, names, Block(kept + end + 1, [infer_type(column) for column in body[kept].T]))


def _list_merged_cells(workbook: CalamineWorkbook, sheet: str) -> list[CellRange] | None:
    try:
        return workbook.get_sheet_by_name(sheet, load_merged_cells=True).merged_cell_ranges
    except MergedCellsNotSupported:  # an ods file
        return None


def _fill_merged_rows(path: Path, grid: np.ndarray, ranges: list[CellRange]) -> None:
    """Copy the value of each merged range to all its rows. A workbook stores it only in the first cell."""
    tall = [
        each for each in ranges if each[1][0] > each[0][0] and each[0][0] < len(grid) and each[0][1] < grid.shape[1]
    ]
    for (top, left), (bottom, _) in tall:
        grid[top : bottom + 1, left] = grid[top, left]
    if tall:
        note(f"{path} has {len(tall):,} ranges of merged cells. Each row of a range was given the range's value.")


def _refuse_merged_rows(path: Path, file: Path, body: np.ndarray) -> None:
    """Refuse an OpenDocument sheet with merged rows, since the library does not report which cells they cover."""
    if (body == "").any() and re.search(rb'number-rows-spanned="(?!1")', _read_member(file, "content.xml")):
        raise UserError(
            f"{path} has cells that are merged across rows, which an ods file gives as empty. Save it as xlsx, or "
            "unmerge the cells and fill them in."
        )


def _restore_errors(grid: np.ndarray, file: Path, sheet: str) -> None:
    """Put back error values such as #DIV/0!, which the library reads as empty, so that they are refused as in a CSV."""
    if not (workbook := _read_member(file, "xl/workbook.xml")) or not (grid == "").any():
        return
    entry = next(each for each in ElementTree.fromstring(workbook).iterfind(".//{*}sheet") if each.get("name") == sheet)
    key = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(_read_member(file, "xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == key)
    cells = _read_member(file, target[1:] if target.startswith("/") else f"xl/{target}")
    for letters, row, text in _ERROR_CELL.findall(cells) if b't="e"' in cells else ():
        if int(row) <= len(grid) and (column := _column_number(letters.decode())) <= grid.shape[1]:
            grid[int(row) - 1, column - 1] = text.decode()


def _read_member(file: Path, name: str) -> bytes:
    """Return one file from inside the workbook's zip archive, or no bytes if there is no such file."""
    if not zipfile.is_zipfile(file):
        return b""
    with zipfile.ZipFile(file) as archive:
        return archive.read(name) if name in archive.namelist() else b""


def _column_number(letters: str) -> int:
    return sum(26**n * (ord(c) - 64) for n, c in enumerate(reversed(letters)))


def _check_extents(path: Path, file: Path) -> None:
    """Refuse a sheet with a stray cell far away, since the library allocates every cell up to the last one."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)):
            with archive.open(name) as part:
                corner = re.search(r'dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096).decode("latin-1"))
            letters, rows = corner.groups() if corner else ("", 0)
            if _column_number(letters) * int(rows) > MAX_SHEET_CELLS:
                raise UserError(
                    f"A sheet of {path} reaches the cell {letters}{rows}, and the limit is {MAX_SHEET_CELLS:,} cells. "
                    "Delete stray cells, or save the table as CSV."
                )
