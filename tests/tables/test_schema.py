"""Kinds, levels and spellings, in training and in later tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness import UserError
from harness.tables.reading import Reading, Table
from harness.tables.schema import Column, kind_of
from harness.tables.values import Reader
from tests.support import typed

MANY = [f"{number}.5" for number in range(60)]


def text(*cells):
    return pd.Series(cells, dtype="str")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["01067", "20095"], "category"),
        (["1067", "12E3"], "category"),
        (["0", "10", "-3"], "number"),
        (["0.5", "007.25"], "number"),
        (["3.1", "3.10", "3.2"], "category"),
        (["1", "1.0", "2.5"], "number"),
        (["1", "2", "3", "other"], "category"),
        ([*MANY, "unknown", "pending", "n.a.", "see note", "tbd"], "number"),
        ([*MANY, "V57", "V58", "E888", "E909", "V10"], "category"),
        (["1234567890123456789", "1234567890123456788"] * 3, "category"),
        (["1700000000000000000", "1700000000000001000"], "number"),
    ],
)
def test_kinds_in_a_csv_file(cells, kind):
    assert kind_of(text(*cells), has_types=False) == kind


def test_stray_words_are_named_with_their_rows():
    with pytest.raises(UserError, match="'unknown' in data row 61, 'pending' in data row 62.*--missing"):
        typed(text(*MANY, "unknown", "pending", "n.a.", "see note").to_frame("x"))


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["3.1", "3.10"], text("3.1", "3.10", "3.100"), ["3.1", "3.10", "3.100"]),
        (["1", "01", "001"], text("001", "1", "1.0"), ["001", "1", "1.0"]),
        (["1", "1,000"], text("1,000", "1.0"), ["1,000", "1"]),
        (["1"], text("1,000"), ["1,000"]),
        (["01067", "20095"], pd.Series([1067.0, 20095.0, 7.0]), ["01067", "20095", "7"]),
        (["1.0", "2.0"], pd.Series([2, 1]), ["2.0", "1.0"]),
        (["True", "False"], text("1", "FALSE"), ["True", "False"]),
        (["São Paulo", "aB3"], text("SÃO\u00a0PAULO", "AB3"), ["São Paulo", "AB3"]),
        (["12E3", "x"], pd.Series([12000.0]), ["12E3"]),
    ],
)
def test_a_new_spelling_goes_to_a_level_only_if_exactly_one_fits(levels, cells, expected):
    column = Column("x", "category", levels=pa.array(levels, pa.large_string()))
    assert list(column.categories(cells)) == expected


def test_a_missing_code_spares_codes_that_only_look_like_it():
    found = Column("x", "category", missing=("0",)).categories(text("0", "0.0", "00"))
    assert list(found.isna()) == [True, True, False]


def read(tmp_path, content, columns, rows=None, **settings):
    (tmp_path / "t.csv").write_text(content)
    table = Table(tmp_path / "t.csv", Reading(**settings), rows)
    reader = Reader(table, columns)
    return pd.concat([reader.frame(chunk, columns) for chunk in table.chunks()], ignore_index=True)


@pytest.mark.parametrize("rows", [None, 1, 7])
def test_the_last_row_settles_the_first_at_any_chunk_size(tmp_path, rows):
    columns = [Column("x", "number", spelling="."), Column("day", "date", spelling="day first")]
    found = read(tmp_path, "x;day\n" + "1.234;01/02/2024\n" * 20 + "2,5;02/13/2024\n", columns, rows)
    assert set(found["x"]) == {1234, 2.5} and set(found["day"].astype("str")) == {"2024-01-02", "2024-02-13"}


@pytest.mark.parametrize("rows", [None, 1])
def test_a_column_in_two_spellings_is_refused_at_any_chunk_size(tmp_path, rows):
    with pytest.raises(UserError, match="'02/13/2024' in data row 3. The others are written day first"):
        read(tmp_path, "a,day\nx,13/02/2024\nx,01/02/2024\nx,02/13/2024\n", [Column("day", "date")], rows)


@pytest.mark.parametrize(
    ("trained", "content", "expected"),
    [
        ((",", ";"), "x;other\n1.234;1\n", 1234),
        ((",", ";"), "x,other\n1.234,1\n", 1.234),
        ((",", ","), "x,other\n1.234,1\n", 1234),
        ((",", ";"), "x;other\n1.234;0.5\n", 1.234),
        ((".", ","), "x;other\n1.234;0,5\n", 1234),
        ((".", ","), "x\tother\n1.234\t1\n", 1.234),
        ((".", ","), "x;other\n1,234;1\n", None),
        ((".", ","), "x;other\n1.234;1\n", None),
        ((",", ";"), "x\tother\n1.234\t1\n", None),
    ],
)
def test_a_number_in_doubt_goes_by_its_file_and_then_by_training(tmp_path, trained, content, expected):
    columns = [Column(name, "number", (), *trained) for name in ("x", "other")]
    if expected is None:
        with pytest.raises(UserError, match="--decimal"):
            read(tmp_path, content, columns)
    else:
        assert read(tmp_path, content, columns)["x"][0] == expected


def test_columns_that_were_spelt_differently_in_training_stay_so(tmp_path):
    columns = [Column("latitude", "number", (), ".", ";"), Column("price", "number", (), ",", ";")]
    assert read(tmp_path, "latitude;price\n48.137;2,5\n", columns).iloc[0].tolist() == [48.137, 2.5]


def test_dotted_training_dates_say_nothing_of_dates_with_slashes(tmp_path):
    with pytest.raises(UserError, match="--day-first or --month-first"):
        read(tmp_path, "a,day\nx,01/02/2024\n", [Column("day", "date", (), "day first", ".")])
    found = read(tmp_path, "a,day\nx,01.02.2024\n", [Column("day", "date", (), "month first", "/")])
    assert found["day"][0] == np.datetime64("2024-02-01")
