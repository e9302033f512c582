import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UserError
from harness.core import limits
from harness.tables.ids import align, id_text
from harness.tables.reading import Table
from harness.tables.writing import write_table
from tests.support import typed

TABLE = pd.DataFrame(
    {
        "amount (€), net": [1234.5, -0.25, np.nan, 7.0] * 8,
        "città": ["São Paulo", "a;b", 'say "hi", twice', None] * 8,
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05", "2024-03-13"] * 8),
        "count": np.arange(32),
    }
)
CLEAN = TABLE.to_csv(index=False)


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "pipes, quoted": TABLE.to_csv(index=False, sep="|", quoting=1),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "accents in two characters": CLEAN.replace("ã", "a\u0303"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n", 3).replace("7\n", "7\n,,,\n  \n") + ",,,\n",
    "title": "Claims, by day\n\n" + CLEAN,
    "padded title": "Claims,,,\nMade on,2024-05-01,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "thousands": TABLE.to_csv(index=False, float_format="{:,.2f}".format),
    "currency": TABLE.to_csv(index=False, float_format="${:,.2f}".format),
    "missing as NA": TABLE.to_csv(index=False, na_rep="NA"),
    "day first": TABLE.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": TABLE.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": TABLE.to_csv(index=False, date_format="%b %d, %Y"),
    "times": TABLE.to_csv(index=False, date_format="%Y-%m-%dT00:00:00Z"),
    "joined files": TABLE[:10].to_csv(index=False) + TABLE[10:].to_csv(index=False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(tmp_path, spelling):
    found = typed(saved(tmp_path, SPELLINGS[spelling]))
    pd.testing.assert_frame_equal(found, typed(TABLE))
    assert found.iloc[0].tolist() == [1234.5, "São Paulo", pd.Timestamp("2024-01-31"), 0]


def test_every_format_reads_the_same(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    saved(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz")
    for name in ("t.parquet", "t.xlsx", "t.zip", "t.csv.gz"):
        pd.testing.assert_frame_equal(typed(tmp_path / name), typed(TABLE))
    for index in (np.arange(32)[::-1], [0] * 32, list("ab" * 16)):
        pd.testing.assert_frame_equal(typed(TABLE.set_axis(index)), typed(TABLE))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,day\n1,01/02/2024\n2,03/04/2024\n", "day/month or month/day"),
        ("a,day\n1,13/02/2024\n2,02/13/2024\n", "holds dates, but also '02/13/2024'"),
        ('a,b\nx,"1,234"\ny,"2,500"\n', "decimal or a thousands mark"),
        ("a;b\nx;1.234\ny;999\n", "decimal or a thousands mark"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Expected 2 columns, got 3"),
        ("a,b\n" + "".join(f"{n}.5,x\n" for n in range(30)) + "oops,x\n", "holds numbers, but also 'oops'"),
        ("", "empty"),
        ("a,b\n1,\0\n", "isn't text"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        typed(saved(tmp_path, content))


def test_settings_settle_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, "a;day\n1.234;01/02/2024\n-1;03/04/2024\n")
    found = typed(path, missing=("-1",), decimal=",", day_first=True)
    assert found.iloc[0].tolist() == [1234, pd.Timestamp("2024-02-01")] and np.isnan(found["a"][1])


def test_chunks_cover_a_long_file(tmp_path):
    pd.DataFrame({"a": np.arange(400_000), "b": "x" * 40}).to_csv(tmp_path / "long.csv", index=False)
    chunks = list(Table(tmp_path / "long.csv", rows=1000).chunks())
    assert len(chunks) > 1 and pd.concat(chunks)["a"].astype(int).tolist() == list(range(400_000))


def test_limits_refuse_at_once(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="10,001 columns"):
        next(Table(pd.DataFrame(np.zeros((1, 10_001)))).chunks())
    monkeypatch.setitem(limits.MOST, "rows", 10)
    with pytest.raises(UserError, match="32 rows are more than the limit"):
        typed(saved(tmp_path, CLEAN))


@given(st.lists(st.text("ab019 ,.", min_size=1).map(str.strip).filter(bool), min_size=3, unique=True), st.randoms())
def test_alignment_undoes_any_shuffle_and_notices_any_gap(ids, random):
    wanted, found = pd.Series(ids, dtype="str"), pd.Series(random.sample(ids, len(ids)), dtype="str")
    assert found[align(wanted, found, "f")].tolist() == ids
    for broken, message in (
        (found[1:], "lacks 1"),
        (pd.concat([found, found[:1]]), "repeats 1"),
        (pd.concat([found, pd.Series(["?"])]), "1 id"),
    ):
        with pytest.raises(UserError, match=message):
            align(wanted, broken.reset_index(drop=True), "f")


def test_ids_match_across_readers():
    assert align(pd.Series(["007", "010"]), id_text(pd.Series([10.0, 7.0])), "f").tolist() == [1, 0]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.csv.zip", "out.parquet", "out.xlsx"])
def test_written_text_stays_text(tmp_path, name):
    chunk = pd.DataFrame({"=id": ["=1+1", "00123", 'a,"b"', "9007199254740993"], "p": [0.1, 0.25, 1e-7, 1.0]})
    assert write_table([chunk[:2], chunk[2:]], tmp_path / name) == 4
    found = Table(tmp_path / name).frame
    assert found["=id"].tolist() == chunk["=id"].tolist() and found["p"].astype(float).tolist() == chunk["p"].tolist()


def test_a_failure_leaves_the_old_output_whole(tmp_path):
    def chunks():
        yield TABLE
        raise RuntimeError

    path = saved(tmp_path, "old")
    with pytest.raises(RuntimeError):
        write_table(chunks(), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
