"""Any table as DataFrames. Cells of CSV and Excel files stay text: `cells` gives them their types."""

import csv
import io
import os
import re
import statistics
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from harness.core import limits
from harness.core.errors import UserError, examples, unknown

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | np.ndarray
PARQUET, EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".bz2", ".xz", ".zip", ".npy", *PARQUET, *EXCEL)
UNNAMED = "Unnamed: "
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 20, 60
_NUMBER = re.compile(r"[-+]?(\d+[.,]\d*(e[-+]?\d+)?|\d+e[-+]?\d+)", re.IGNORECASE)


def existing(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        beside = [str(other) for other in path.parent.iterdir() if other.is_file()] if path.parent.is_dir() else []
        raise unknown("file", str(path), beside) if beside else UserError(f"There is no file {str(path)!r}.")
    return path


def read_table(source: Source) -> pd.DataFrame:
    chunks, rows = [], 0
    for chunk in read_chunks(source, None):
        limits.check("rows", rows := rows + len(chunk))
        chunks.append(chunk)
    table = pd.concat(chunks, ignore_index=True) if len(chunks) > 1 else chunks[0]
    return table.drop(columns=[name for name in table if name.startswith(UNNAMED) and table[name].isna().all()])


def read_chunks(source: Source, rows: int | None) -> Iterator[pd.DataFrame]:
    """At least one frame. With `rows`, CSV and Parquet files are never held whole."""
    if not isinstance(source, str | os.PathLike):
        frame = _tidy(pd.DataFrame(source), "The table")
        yield from (frame[start : start + (rows or len(frame))] for start in range(0, len(frame) or 1, rows or 2**62))
        return
    path = existing(source)
    suffix = path.suffix.lower()
    reader = _parquet if suffix in PARQUET else _excel if suffix in EXCEL else _npy if suffix == ".npy" else _csv
    try:
        for chunk in reader(path, rows):
            yield _tidy(chunk, path.name)
    except (ValueError, EOFError, OSError, csv.Error, zipfile.BadZipFile) as error:
        raise UserError(f"{path.name} can't be read: {error}. Mend that, or save it as UTF-8 CSV.") from error


def _tidy(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    limits.check("columns", frame.shape[1])
    names = [str(name).strip() or f"{UNNAMED}{place}" for place, name in enumerate(frame.columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{label} has more than one column named {examples(repeated)}. Rename or remove them.")
    frame = frame.set_axis(names, axis=1)
    named_index = frame.index.name if frame.index.name not in names else None
    if named_index is not None:  # `set_index("id")` is common: keep it findable, but never as a feature
        frame = frame.assign(**{str(named_index): frame.index})
        frame.attrs["index"] = str(named_index)
    return frame.reset_index(drop=True)


def _npy(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(np.load(path, allow_pickle=False))


def _parquet(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        if rows is None or not file.metadata.num_rows:
            limits.check("rows", file.metadata.num_rows)
            yield file.read().to_pandas(split_blocks=True, self_destruct=True)
        else:
            yield from (batch.to_pandas() for batch in file.iter_batches(rows))


def _excel(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(error) from error
    filled = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1} or dict(islice(sheets.items(), 1))
    if len(filled) > 1:
        raise ValueError(f"it has tables on several sheets ({examples(filled)}), and only one can be meant")
    (sheet,) = filled.values()
    skipped, names = _find_header(sheet.head(_SAMPLE_ROWS).to_numpy().tolist())
    yield _text_frame(sheet[skipped:].replace("", None).set_axis(names, axis=1), "\t")


def _csv(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    import charset_normalizer
    import clevercsv
    import pyarrow.csv

    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        sample = opened.handle.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        sample = sample[: sample.rfind(b"\n") // 2 * 2]  # never end inside a character
    text = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise ValueError("it isn't text in UTF-8, UTF-16 or Windows-1252")
    lines = list(islice(io.StringIO(str(text), newline=""), _SAMPLE_ROWS))
    dialect = clevercsv.Sniffer().sniff("".join(lines)[-100_000:], delimiters=[",", ";", "\t", "|"])
    delimiter = (dialect and dialect.delimiter) or ","
    parser = csv.reader(lines, delimiter=delimiter)
    parsed = [(row, parser.line_num) for row in parser]
    skipped, names = _find_header([row for row, _ in parsed])
    limits.check("columns", len(names))
    places = [str(place) for place in range(len(names))]
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            skip_rows=parsed[skipped - 1][1] if skipped else 0,
            column_names=places,
            encoding=text.encoding,
            block_size=8 << 20,
        ),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(' \t,;|"\x1a') else "skip",
        ),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.large_string()), strings_can_be_null=True, null_values=[""]
        ),
    }
    if not any(any(row) for row, _ in parsed[skipped:]) and len(lines) < _SAMPLE_ROWS:
        yield _text_frame(pd.DataFrame(columns=names, dtype="str"), delimiter)
        return
    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        batches: list[Any] = []
        for batch in pyarrow.csv.open_csv(opened.handle, **options):
            if sum(map(len, batches)) >= (rows or 1_000_000):
                yield _text_frame(pa.Table.from_batches(batches).to_pandas().set_axis(names, axis=1), delimiter)
                batches = []
            batches.append(batch)
        yield _text_frame(pa.Table.from_batches(batches).to_pandas().set_axis(names, axis=1), delimiter)


def _find_header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """How many rows come before the data, and the column names. Titles and notes above them are narrower."""
    filled = {place: [bool(cell.strip()) for cell in row] for place, row in enumerate(rows)}
    filled = {place: cells for place, cells in filled.items() if any(cells)}
    if not filled:
        raise ValueError("it is empty")
    width = statistics.mode(len(cells) for cells in reversed(filled.values()))
    full_width = {place: cells for place, cells in filled.items() if len(cells) == width}
    used = np.any(list(full_width.values()), axis=0)
    # A header names every column in use, but for a leading index.
    complete = (place for place, cells in full_width.items() if np.all(np.array(cells)[used][1:]))
    wide = (place for place, cells in full_width.items() if sum(cells) > used.sum() / 2)
    place = next(wide, None) if used.sum() > 4 else next(complete, None)
    place = next(iter(full_width)) if place is None else place
    if all(_NUMBER.fullmatch(cell.strip()) for cell in rows[place][-1:]):  # numbers from the first row on
        return place, [str(number) for number in range(width)]
    if any(len(cells) >= width - 1 > 2 and all(cells) for above, cells in filled.items() if above < place):
        raise ValueError(f"its header has another number of cells than the {width} of its rows")
    return place + 1, rows[place]


def _text_frame(frame: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Without empty rows, and without the headers that joining files leaves behind."""
    first = frame.iloc[:, 0].str.strip()
    suspects = frame[first.isna() | first.isin(["", frame.columns[0].strip()])]
    if len(suspects):
        cells = suspects.fillna("").apply(lambda column: column.str.strip()).to_numpy()
        header = np.array([name.strip() for name in frame.columns], object)
        frame = frame.drop(suspects.index[(cells == "").all(axis=1) | (cells == header).all(axis=1)])
    frame.attrs["delimiter"] = delimiter
    return frame


def find_column(name: str, frame: pd.DataFrame) -> str | None:
    """The column of that name, or the only one that differs from it in letter case or separators alone."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if _plain(column) == _plain(name)]
    return alike[0] if len(alike) == 1 else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def column_of(frame: pd.DataFrame, name: str, role: str = "column") -> pd.Series:
    found = find_column(name, frame)
    if found is None:
        raise unknown(role, name, list(frame.columns))
    return frame[found]
