"""One table in every kind of file, and columns that are not plain numbers."""

import bz2
import gzip
import json
import lzma
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_runner
from cl_runner.data.sources import limits
from cl_runner.data.sources.csv import csv
from cl_runner.data.sources.tables import unpacking
from cl_runner.data.sources.tables.delimited import DelimitedReader
from cl_runner.data.sources.tables.workbook import open_sheet

pytestmark = pytest.mark.filterwarnings("ignore:(Made categories|Filled empty|In '.*no category)")
ROWS = np.arange(48)
FRAME = pd.DataFrame(
    {
        "length": ROWS % 4 + ROWS / 64,
        "width": np.where(ROWS % 7 == 3, np.nan, ROWS % 5),
        "site": np.array(["north", "south", "east"])[ROWS % 3],
        "species": np.array(["ash", "elm", "fir", "oak"])[ROWS % 4],
    }
)
TEXT = FRAME.to_csv(index=False)
ARFF = "% Plants\n@RELATION p\n@attribute length real\n@attribute 'width' real\n@attribute site {north,south,east}\n"
ARFF += "@attribute species {ash,elm,fir,oak}\n@data\n" + FRAME.to_csv(index=False, header=False, na_rep="?")


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/plants.csv", TEXT)
        archive.writestr("__MACOSX/._plants.csv", "")


def workbook(path, **sheets):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame({"Measured in spring": []}).to_excel(book, sheet_name="Notes", index=False)
        for name, frame in (sheets or {"Data": FRAME}).items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            book.sheets[name]["A1"] = "Plants by species"


def parquet_folder(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for part in range(12):
        FRAME[4 * part : 4 * part + 4].to_parquet(path / f"part-{part}.parquet", index=False)


LINES = FRAME.to_json(orient="records", lines=True)
FORMS = {
    "json lines": lambda path: path.write_text(LINES),
    "json lines, gzipped": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "json lines with a comment and a fence": lambda path: path.write_text(f"```json\n// plants\n{LINES}```\n"),
    "json lines in utf-16": lambda path: path.write_text(LINES, "utf-16"),
    "json lines with absent fields": lambda path: path.write_text(LINES.replace('"width":null,', "")),
    **{
        f"json by {orient}": lambda path, orient=orient: FRAME.to_json(path, orient=orient, indent=2)
        for orient in ("records", "columns", "index", "split")
    },
    "json of lists": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "json under a key": lambda path: path.write_text(json.dumps({"version": 1, "rows": FRAME.to_dict("records")})),
    "parquet folder": parquet_folder,
    "gzip": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "bzip2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "zip": zipped,
    "parquet": FRAME.astype({"site": "category"}).to_parquet,
    "feather": FRAME.to_feather,
    "workbook": workbook,
    "workbook of text cells": lambda path: workbook(path, Data=FRAME.astype(str).replace("nan", "")),
    "arff": lambda path: path.write_text(ARFF),
    "spaces": lambda path: path.write_text(FRAME.to_string(index=False)),
}


def read(tmp_path, text, label="species", **options):
    (path := tmp_path / "plants.csv").write_text(text)
    return csv(path, label, **options)


def assert_same(data, other):
    torch.testing.assert_close(vars(data.train), vars(other.train), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(vars(data.test), vars(other.test), rtol=0, atol=0, equal_nan=True)
    assert (data.classes, data.columns) == (other.classes, other.columns)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_file_gives_the_same_data_whatever_its_name(tmp_path, form):
    FORMS[form](path := tmp_path / "plants.data")
    assert_same(csv(path, "species"), read(tmp_path, TEXT))


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zip", "parquet", "feather", "workbook"])
def test_a_file_cut_short_is_refused(tmp_path, form):
    FORMS[form](path := tmp_path / "plants.data")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cl_runner.UserError, match="truncated"):
        csv(path, "species")


@pytest.mark.parametrize("label", [3, -1])
def test_a_table_without_a_header_is_read_by_position_and_never_in_silence(tmp_path, label):
    rows = TEXT.partition("\n")[2]
    assert_same(read(tmp_path, rows, label, header=False), read(tmp_path, TEXT))
    for text in (rows, "1,80,-0.2,0\n2,127,1.8,1\n3,110,-0.1,0\n4,51,1.9,1\n"):
        with pytest.raises(cl_runner.UserError, match=r"dataset\.header=false"):
            read(tmp_path, text, label)


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    workbook(path := tmp_path / "plants.xlsx", Spring=FRAME[:24], Autumn=FRAME)
    with pytest.raises(cl_runner.UserError, match=r"'Spring', 'Autumn'.*dataset\.sheet"):
        csv(path, "species")
    assert_same(csv(path, "species", sheet="Autumn"), read(tmp_path, TEXT))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(length=[*FRAME.length[:-1], "lost"]), "row 49, column 'length': 'lost' is not a finite number"),
        (FRAME.assign(length=["lost", *FRAME.length[1:]]), "row 2, column 'length': 'lost' is not a finite number"),
        (FRAME.assign(length=[f"{n} cm" for n in ROWS % 4]), "'0 cm' is not a finite number"),
        (FRAME.assign(site=[f"a note on plant {n}" for n in ROWS]), "free text"),
        (FRAME.assign(site=pd.date_range("2024-01-01", periods=48)), "Name it in dataset.time"),
        (FRAME.assign(width=np.nan), "Column 'width'"),
        (FRAME.assign(species=ROWS * 1.37), "objective=regression"),
        (pd.concat([FRAME, FRAME[:1].assign(site="Total")]), "row 50: 'Total' is a note or a summary"),
    ],
)
def test_what_is_neither_numbers_nor_categories_is_refused(tmp_path, frame, message):
    with pytest.raises(cl_runner.UserError, match=re.escape(message)):
        read(tmp_path, frame.to_csv(index=False))


def test_json_records_are_flattened_and_lists_must_be_left_out(tmp_path):
    records = [{"leaf": {"length": n / 4, "width": n % 3}, "tags": ["a"], "species": "ab"[n % 2]} for n in range(8)]
    text = "\n".join(map(json.dumps, records))
    with pytest.raises(cl_runner.UserError, match=r"Column 'tags' .* holds lists"):
        read(tmp_path, text)
    assert read(tmp_path, text, ignore="tags").features == ["leaf.length", "leaf.width"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES[:-20], "line 48, is not valid JSON"),
        (FRAME.to_json(orient="values"), "record 1 has no named fields"),
        (json.dumps({"train": [{"a": 1}], "test": [{"a": 2}]}), "'train', 'test', which are not one table"),
        ("".join(f"{n % 2} 1:{n % 2} 3:0.{n % 3}\n" for n in range(80)), "LIBSVM"),
        ("# from sklearn\n+1 qid:1 2:1e-3 # a\n-1\n", "LIBSVM"),
    ],
    ids=range(5),
)
def test_other_formats_of_records_are_refused_by_name(tmp_path, text, message):
    with pytest.raises(cl_runner.UserError, match=message):
        read(tmp_path, text, 0)


def edited_workbook(path, frame, edit):
    workbook(path, Data=frame)  # the header is in row 3, and the columns are B to E
    edit((book := openpyxl.load_workbook(path))["Data"])
    book.save(path)
    return path


def test_each_row_of_merged_cells_has_their_value(tmp_path):
    frame = FRAME.sort_values("species", kind="stable")
    frame = frame.assign(width=ROWS // 12, site=np.repeat(["north", "south"], 24))
    ranges = ["A1:E2", "D4:D27", "D28:D51", *(f"{c}{4 + n}:{c}{15 + n}" for c in "CE" for n in (0, 12, 24, 36))]
    path = edited_workbook(tmp_path / "merged.xlsx", frame, lambda sheet: [*map(sheet.merge_cells, ranges)])
    with pytest.warns(UserWarning, match="10 ranges of merged cells"):
        assert_same(csv(path, "species"), read(tmp_path, frame.to_csv(index=False)))


def write_ods(path, second_site):
    """Without a second site, the first one's cell is merged across both rows."""

    def cell(text, span=1):
        attributes = f'office:value-type="string" table:number-rows-spanned="{span}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    sites = [cell("north"), cell(second_site)] if second_site else [cell("north", 2), "<table:covered-table-cell/>"]
    rows = [cell("site") + cell("species"), sites[0] + cell("ash"), sites[1] + cell("elm")]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{table}</table:table>')


def test_an_ods_file_is_read_unless_it_has_merged_cells(tmp_path):
    write_ods(path := tmp_path / "plants.ods", "south")
    sheet = open_sheet(path, path, "species", None, None)
    assert (sheet.header, sheet.block.columns[0].tolist()) == (["site", "species"], ["north", "south"])
    write_ods(path, None)
    with pytest.raises(cl_runner.UserError, match="merged across rows"):
        csv(path, "species")


def test_an_error_in_a_workbook_is_refused_as_in_a_text_file(tmp_path):
    path = edited_workbook(tmp_path / "broken.xlsx", FRAME, lambda sheet: sheet.cell(9, 2, "#DIV/0!"))
    with pytest.raises(cl_runner.UserError, match="row 9, column 'length': '#DIV/0!' is not a finite number"):
        csv(path, "species")


def test_rows_with_empty_cells_can_be_dropped_or_refused(tmp_path):
    with pytest.warns(UserWarning, match="Left out 7 of the 48 rows"):
        dropped = read(tmp_path, TEXT, missing="drop")
    assert_same(dropped, read(tmp_path, FRAME.dropna().to_csv(index=False), missing="drop"))
    with pytest.raises(cl_runner.UserError, match="row 5, column 'width' is empty"):
        read(tmp_path, TEXT, missing="error")


def test_a_no_break_space_makes_no_second_class(tmp_path):
    text = TEXT.replace("oak", "red oak")
    assert_same(read(tmp_path, text.replace("red oak", "red\u00a0oak", 3)), read(tmp_path, text))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_file_that_unpacks_past_the_limit_is_refused_before_its_end(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_CSV_BYTES", 2**16)
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 2**12)
    (path := tmp_path / "plants.gz").write_bytes(pack(TEXT.encode() * 200)[:-4])  # reaching the end would say so
    with pytest.raises(cl_runner.UserError, match="the limit for a table"):
        csv(path, "species")


NAMES = ["a", "b c", " d", "NA", "007", "it's", "a\\b", '"a"', '"a,b"', '"a""b"', '"a\nb"', ' "a"', 'a"b', '"007"']
CELLS = st.one_of(st.floats(-1e6, 1e6).map(repr), st.integers(-99, 99).map(str), st.sampled_from(["", "NA", " 2 "]))


@settings(max_examples=40)
@given(st.lists(st.tuples(CELLS, st.sampled_from(NAMES)), min_size=1, max_size=8))
def test_the_quick_parser_equals_the_careful_one(cells):
    lines = ["n,x,species", "0,1.5,a", "1,2,b", *(f"{n % 2},{x},{name}" for n, (x, name) in enumerate(cells))]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        (path := Path(folder, "plants.csv")).write_text("\n".join(lines))
        quick = csv(path, "species", test_path=path, duplicates="independent")
        patch.setattr(DelimitedReader, "_parse_with_pandas", lambda *_: None)
        assert_same(quick, csv(path, "species", test_path=path, duplicates="independent"))
