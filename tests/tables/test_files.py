"""Bytes, layouts and typed sources."""

import datetime
import os
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import UserError
from harness.tables.reading import Reading, Table
from harness.tables.writing import write_table
from tests.support import typed

SMALL = pd.DataFrame({"name": ["ann", "bo", "cy", "di"], "a": [1.5, 2.25, 3.0, 4.5], "n": [3, 1, 4, 1]})


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("padding", range(4))
@pytest.mark.parametrize("rows", [1, 150_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_in_its_encoding_wherever_the_bytes_fall(tmp_path, encoding, rows, padding):
    content = f"BMI{'x' * padding},place\n" + "7,café\n" * rows + "8,€10"
    assert Table(saved(tmp_path, content.encode(encoding))).frame["place"].tolist() == ["café"] * rows + ["€10"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["café", "€10", "é", '<meta charset="windows-1252"> é'])
def test_the_only_accent_may_be_in_the_last_row(tmp_path, encoding, word):
    for rows in (1, 300_000):
        content = "a,place\n" + "7,bar\n" * rows + f"8,{word}"
        assert Table(saved(tmp_path, content.encode(encoding))).frame["place"].iloc[-1] == word


@pytest.mark.parametrize(
    ("encoding", "word"), [("iso-8859-2", "Łódź"), ("cp1251", "Київ"), ("shift_jis", "東京"), ("latin-1", "é")]
)
def test_the_setting_names_another_encoding_and_utf_8_stays_utf_8(tmp_path, encoding, word):
    for actual in (encoding, "utf-8"):
        path = saved(tmp_path, f"a,place\n1,{word}\n".encode(actual))
        assert Table(path, Reading(encoding=encoding)).frame["place"][0] == word


def test_bytes_that_fit_no_encoding_name_the_setting(tmp_path):
    with pytest.raises(UserError, match="--encoding"):
        typed(saved(tmp_path, b"a,b\n1,x\x81y\n"))


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("0.5,1.25,1,1\n0.7,2.5,0,0\n0.1,3.5,1,0\n", ["0", "1", "2", "3"], 3),
        ("r1,Oslo,7\nr2,Bern,8\nr3,Oslo,9\n", ["0", "1", "2"], 3),
        ("0.5,,1\n0.7,2.5,0\n0.1,3.5,1\n", ["0", "1", "2"], 3),
        ("0,1,2\n5,1,2\n0,7,9\n", ["0", "1", "2"], 2),
        ("id,y,400.5\n1,0,0.5\n2,1,0.7\n", ["id", "y", "400.5"], 2),
        ("400.0,400.5,401.0\n0.1,0.4,0.5\n0.2,0.1,0.7\n", ["400.0", "400.5", "401.0"], 2),
        ("sample,400.5\ns1,0.5\ns2,0.7\n", ["sample", "400.5"], 2),
        ("a,,c\n1,2,3\n4,5,7\n", ["a", "Unnamed: 1", "c"], 2),
        ('note,y\n"' + "a; line\n" * 70 + '",1\nshort,0\n', ["note", "y"], 2),
        ("a,b\n1.5,2,\n4.5,5,\n", ["a", "b"], 2),
        ('"a" "b"\n"1" 1.5 2\n"2" 4.5 5\n'.replace(" ", "\t"), ["Unnamed: 0", "a", "b"], 2),
        ("a,b\n1,2\n4,5\n\n(2 rows affected)\n", ["a", "b"], 2),
        ("brand,a\nShell,1\nEsso,7\nTotal,3\n", ["brand", "a"], 3),
    ],
)
def test_the_header_is_told_from_the_data(tmp_path, content, names, rows):
    frame = Table(saved(tmp_path, content)).frame
    assert (list(frame), len(frame)) == (names, rows)


def test_settings_settle_the_layout(tmp_path):
    assert list(Table(saved(tmp_path, "2019,2023\n5,6\n7,8\n"), Reading(header=True)).frame) == ["2019", "2023"]
    assert len(Table(saved(tmp_path, "Oslo,a\nBern,b\n"), Reading(header=False)).frame) == 2
    one_column = saved(tmp_path, "p\n0,5\n0,25\n0,75\n")
    with pytest.raises(UserError, match="--delimiter"):
        typed(one_column)
    assert typed(one_column, delimiter=";")["p"].tolist() == [0.5, 0.25, 0.75]


@pytest.mark.parametrize("last", ["Total,11.25,9", "Summe,11.25,", ",11.25,9", "Total,11.25,\nAverage,2.8,"])
def test_a_totals_row_is_left_out(tmp_path, last):
    with pytest.warns(UserWarning, match="holds totals"):
        pd.testing.assert_frame_equal(typed(saved(tmp_path, SMALL.to_csv(index=False) + last)), typed(SMALL))


def test_totals_that_dont_add_up_are_refused(tmp_path):
    with pytest.raises(UserError, match="'Total', looks like totals"):
        typed(saved(tmp_path, SMALL.to_csv(index=False) + "Total,2.8,"))


def test_a_workbook_of_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        SMALL[:2].to_excel(book, sheet_name="Old", index=False)
        SMALL.to_excel(book, sheet_name="Data", index=False)
    with pytest.raises(UserError, match="'Old', 'Data'.*--sheet"):
        typed(tmp_path / "book.xlsx")
    with pytest.raises(UserError, match="Did you mean 'Data'"):
        typed(tmp_path / "book.xlsx", sheet="Daten")
    pd.testing.assert_frame_equal(typed(tmp_path / "book.xlsx", sheet="Data"), typed(SMALL))


def test_typed_cells_of_a_sheet_never_pass_through_text(tmp_path):
    pd.DataFrame({"a": [5.123, "2,5", "1.234", "NA"], "b": 1}).to_excel(tmp_path / "book.xlsx", index=False)
    assert typed(tmp_path / "book.xlsx")["a"].tolist() == pytest.approx([5.123, 2.5, 1234, np.nan], nan_ok=True)


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    for number in range(12):
        (tmp_path / f"year={2020 + number // 6}").mkdir(exist_ok=True)
        pd.DataFrame({"a": [number]}).to_parquet(tmp_path / f"year={2020 + number // 6}" / f"part.{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    frame = Table(tmp_path).frame
    assert frame["a"].tolist() == list(range(12)) and frame["year"].tolist() == ["2020"] * 6 + ["2021"] * 6


def test_partition_values_are_decoded(tmp_path):
    pq.write_to_dataset(pa.table({"city": ["Köln", "a b", None], "a": [1, 2, 3]}), tmp_path, ["city"])
    assert typed(tmp_path).sort_values("a")["city"].tolist() == ["Köln", "a b", np.nan]


@pytest.mark.parametrize("ids", [pd.RangeIndex(7, 2007, 2, name="id"), pd.Index(np.arange(1000)[::-1], name="id")])
def test_an_index_of_ids_is_in_every_chunk(tmp_path, ids):
    pd.DataFrame({"a": 1.0}, index=ids).to_parquet(tmp_path / "t.parquet")
    assert pd.concat(Table(tmp_path / "t.parquet", rows=300).chunks())["id"].tolist() == ids.tolist()


def test_long_codes_beside_a_null_stay_exact(tmp_path):
    codes = [1234567890123456789, 1234567890123456788] * 3 + [None]
    table = pa.table({"code": codes})
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", table, pl.from_arrow(table), pd.DataFrame({"code": codes}, dtype=object)):
        assert typed(source)["code"].tolist()[:2] == ["1234567890123456789", "1234567890123456788"]


DAYS = pd.Series(pd.to_datetime(["2024-01-31", "2024-02-01", None]))
NUMBERS = pd.Series([1.5, 0.0, np.nan])
DTYPES = {
    "sparse": (NUMBERS.astype(pd.SparseDtype(float, 0.0)), NUMBERS),
    "nullable": (NUMBERS.astype("Float32"), NUMBERS),
    "float16": (NUMBERS.astype("float16"), NUMBERS),
    "arrow floats": (NUMBERS.astype("double[pyarrow]"), NUMBERS),
    "decimals": (pd.Series([Decimal("1.500"), Decimal(0), None]), NUMBERS),
    "arrow decimals": (
        pd.Series([Decimal("1.500"), Decimal(0), None], dtype=pd.ArrowDtype(pa.decimal128(6, 3))),
        NUMBERS,
    ),
    "durations": (pd.to_timedelta(NUMBERS, "s"), NUMBERS),
    "arrow durations": (pd.to_timedelta(NUMBERS, "s").astype("duration[us][pyarrow]"), NUMBERS),
    "written durations": (pd.to_timedelta(NUMBERS, "s").astype("str"), NUMBERS),
    "booleans": (pd.Series([True, False, None]), [1, 0, np.nan]),
    "arrow dates": (DAYS.dt.date.astype("date32[pyarrow]"), DAYS),
    "date objects": (pd.Series([datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), None]), DAYS),
    "periods": (DAYS.dt.to_period("D"), DAYS),
    "zones": (DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), DAYS),
    "cut": (pd.cut(NUMBERS, [-1, 1, 2]), ["(1, 2]", "(-1, 1]", np.nan]),
    "intervals": (pd.cut(NUMBERS, [-1.0, 1, 2]).astype("interval"), ["(1.0, 2.0]", "(-1.0, 1.0]", np.nan]),
    "categories of floats": (NUMBERS.astype("category"), ["1.5", "0", np.nan]),
    "arrow text": (pd.Series(["a", "b", None], dtype=pd.ArrowDtype(pa.string())), ["a", "b", np.nan]),
    "bytes": (pd.Series([b"a", b"b", None]), ["a", "b", np.nan]),
    "times": (pd.Series([datetime.time(9), datetime.time(17, 30), None]), ["09:00:00", "17:30:00", np.nan]),
}


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_keeps_its_values(name):
    cells, expected = DTYPES[name]
    found = typed(cells.to_frame("x"), decimal=None if name == "written durations" else ",")["x"]
    pd.testing.assert_series_equal(found.astype(object), pd.Series(expected, name="x").astype(object))


def test_polars_and_arrow_tables_read_as_pandas_does():
    frame = SMALL.assign(day=pd.date_range("2024-01-01", periods=4), band=pd.Categorical(list("abab")))
    for source in (pl.from_pandas(frame), pa.Table.from_pandas(frame), pa.RecordBatch.from_pandas(frame)):
        pd.testing.assert_frame_equal(typed(source), typed(frame))
    with pytest.raises(UserError, match="LazyFrame"):
        typed(pl.from_pandas(frame).lazy())


@pytest.mark.parametrize(("name", "start"), [("x.tsv", "name\ta\tn\n"), ("x.TXT", "name,a,n\n"), ("x", "name,a,n\n")])
def test_text_has_the_separator_that_its_name_says(tmp_path, name, start):
    write_table([SMALL], tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)


@pytest.mark.parametrize("name", ["x.tsv.gz", "x.csv.bz2", "x.csv.xz", "x.zip"])
def test_packed_text_opens_in_pandas(tmp_path, name):
    write_table([SMALL], tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ","), SMALL)


@pytest.mark.parametrize("name", ["x.json", "x.npy", "x.xls", "x.parquet.gz", "x.tar.gz", "x.csv.zst"])
def test_other_formats_are_refused(tmp_path, name):
    with pytest.raises(UserError, match="Name a .csv"):
        write_table([SMALL], tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.csv").symlink_to(real := saved(tmp_path, "old", "real.csv"))
    write_table([SMALL], tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink() and real.read_text().startswith("name,a,n")


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    received = []
    listener = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    listener.start()
    write_table([SMALL], pipe)
    listener.join(30)
    assert pipe.is_fifo() and received[0].startswith("name,a,n")
