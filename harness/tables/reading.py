"""Any file or frame as DataFrames. Typed values stay as they are, and CSV cells stay text for a schema to read."""

import csv
import io
import json
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from harness.core import limits
from harness.core.errors import UserError, examples, unknown
from harness.core.files import existing, parts_of
from harness.tables import layout
from harness.tables.cells import as_text, from_arrow, usual

type Source = Any  # a path, a pandas or polars frame or series, an Arrow table, or an array
PARQUET, EXCEL, COMPRESSED = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods"), (".gz", ".bz2", ".xz", ".zip")
SUFFIXES = (".csv", ".tsv", ".txt", ".npy", *COMPRESSED, *PARQUET, *EXCEL)
UNNAMED = "Unnamed: "


@dataclass(frozen=True)
class Reading:
    """What the user says of a file where it leaves something open. Each is a key of `harness.toml`."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None


class Table:
    """A source of rows that can be gone through again. With `rows`, CSV and Parquet files are never held whole.

    Once rows have been read, `delimiter` and `encoding` describe a CSV file, and `indexes` names the columns
    that were a DataFrame's index.
    """

    def __init__(self, source: Source, reading: Reading | None = None, rows: int | None = None) -> None:
        self.reading, self._source, self._rows = reading or Reading(), source, rows
        self.path = existing(source) if isinstance(source, str | os.PathLike) else None
        self.label = self.path.name if self.path else "The table"
        self.is_chunked, self.has_types = rows is not None, True
        self.delimiter: str | None = None
        self.encoding: str | None = None
        self.indexes: list[str] = []

    @cached_property
    def frame(self) -> pd.DataFrame:
        """All the rows, without the columns that have neither a name nor a value."""
        chunks = []
        for chunk in self.chunks():
            limits.check("rows", chunk.index.stop)
            chunks.append(chunk)
        whole = pd.concat(chunks, ignore_index=True) if len(chunks) > 1 else chunks[0]
        return whole.drop(columns=[name for name in whole if name.startswith(UNNAMED) and whole[name].isna().all()])

    def chunks(self) -> Iterator[pd.DataFrame]:
        """At least one frame. The index counts the table's rows from 0."""
        if "frame" in vars(self):
            yield from self._slices(self.frame)
            return
        start = 0
        try:
            for piece in self._pieces():
                yield from self._slices(self._tidy(piece, start))
                start += len(piece)
        except (ValueError, EOFError, OSError, csv.Error, zipfile.BadZipFile) as error:
            undecodable = isinstance(error, UnicodeError) or "invalid UTF8" in str(error)
            cause = f"it isn't {self.encoding} throughout. Name its encoding with --encoding" if undecodable else error
            raise UserError(f"{self.label} can't be read: {str(cause).rstrip('.')}.") from error

    def _slices(self, frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
        is_long = self._rows and len(frame) > 1.5 * self._rows  # a short remainder isn't worth a chunk's overhead
        step = (self._rows if is_long else len(frame)) or 1
        return (frame.iloc[start : start + step] for start in range(0, len(frame) or 1, step))

    def _pieces(self) -> Iterator[pd.DataFrame]:
        if self.path is None:
            yield _in_memory(self._source)
        elif self.path.suffix.lower() in PARQUET or self.path.is_dir():
            yield from self._parquet(self.path)
        elif self.path.suffix.lower() == ".npy":
            yield pd.DataFrame(np.load(self.path, allow_pickle=False))
        else:
            self.has_types = False
            yield from (self._excel if self.path.suffix.lower() in EXCEL else self._csv)(self.path)

    def _tidy(self, frame: pd.DataFrame, start: int) -> pd.DataFrame:
        limits.check("columns", frame.shape[1])
        names = [str(name).strip() or f"{UNNAMED}{place}" for place, name in enumerate(frame.columns)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(f"{self.label} has more than one column named {examples(repeated)}. Rename or remove them.")
        columns = dict(zip(names, (column for _, column in frame.items())))
        for level, name in enumerate(frame.index.names):  # `set_index("id")` is common
            if name is not None and str(name) not in names:
                columns[str(name)] = pd.Series(frame.index.get_level_values(level))
                self.indexes = list(dict.fromkeys([*self.indexes, str(name)]))
            elif name is None and self.has_types and not isinstance(frame.index, pd.RangeIndex):
                columns[f"{UNNAMED}index {level}"] = pd.Series(frame.index.get_level_values(level))
        rows = pd.RangeIndex(start, start + len(frame))
        return pd.DataFrame({name: usual(column).array for name, column in columns.items()}, rows, copy=False)

    def _parquet(self, path: Path) -> Iterator[pd.DataFrame]:
        import pyarrow.parquet as pq

        for part in parts_of(path):
            with pq.ParquetFile(part, pre_buffer=False, buffer_size=1 << 20) as file:
                schema, length, start = file.schema_arrow, file.metadata.num_rows, 0
                limits.check("rows", 0 if self._rows else length)
                if index := json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "{}")).get("index"):
                    self.indexes = [index]  # how format 1 saved a DataFrame's index
                folders = re.findall(r"([^/=]+)=([^/]*)/", part.relative_to(path).as_posix())
                partition = {
                    unquote(name): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in folders
                }
                for batch in file.iter_batches(self._rows) if self._rows and length else [file.read()]:
                    frame = _from_arrow_table(batch).assign(**partition)
                    # Consecutive ids are stored as a range, which Arrow restores only for a whole file.
                    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
                        if isinstance(index, dict) and index["name"] is not None:
                            ids = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
                            frame.index = ids[start : start + len(frame)] if len(ids) == length else frame.index
                    start += len(frame)
                    yield frame

    def _excel(self, path: Path) -> Iterator[pd.DataFrame]:
        from python_calamine import CalamineError

        try:
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
        except CalamineError as error:
            raise ValueError(error) from error
        tables = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or list(sheets)[:1]
        wanted = self.reading.sheet
        if len(tables) > 1 and wanted is None:
            raise ValueError(f"it has tables on several sheets ({examples(tables, 8)}). Name one with --sheet")
        if len(tables) > 1 and wanted not in sheets:
            raise unknown(f"sheet in {self.label} named", str(wanted), tables)
        sheet = sheets[wanted if wanted in sheets else tables[0]]
        top = sheet.head(layout.TOP_ROWS).apply(as_text).to_numpy().tolist()
        skipped, names = layout.find_header(top, self.reading.header)
        body = sheet[skipped:].mask(sheet == "", None).set_axis(names, axis=1)
        yield layout.without_totals(layout.without_filler(body), self.label)

    def _csv(self, path: Path) -> Iterator[pd.DataFrame]:
        import pyarrow.csv

        self.encoding = self.encoding or _encoding(path, self.reading.encoding or "cp1252")
        with _opened(path) as file:
            text = io.TextIOWrapper(file, self.encoding, newline="")
            start = "".join(text.readlines(10_000))
            if "\0" in start:
                raise ValueError("it isn't text, or needs --encoding")
            self.delimiter = self.reading.delimiter or _delimiter(start)
            text.seek(0)
            parser = csv.reader(text, delimiter=self.delimiter)
            top = [(row, parser.line_num) for row in islice(parser, layout.TOP_ROWS)]
        skipped, names = layout.find_header([row for row, _ in top], self.reading.header)
        limits.check("columns", len(names))
        if len(top) < layout.TOP_ROWS and not any(any(row) for row, _ in top[skipped:]):
            yield pd.DataFrame(columns=names, dtype="str")
            return
        places = [str(place) for place in range(len(names))]
        options = (
            pyarrow.csv.ReadOptions(
                skip_rows=top[skipped - 1][1] if skipped else 0,
                column_names=places,
                encoding=self.encoding.removesuffix("-sig"),
                block_size=4 << 20,  # Arrow reads up to 32 blocks ahead
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.large_string()), strings_can_be_null=True, null_values=[""]
            ),
        )

        def frame_of(batches: list[pa.RecordBatch]) -> pd.DataFrame:
            return layout.without_filler(pa.Table.from_batches(batches).to_pandas().set_axis(names, axis=1))

        with _opened(path) as file:
            batches: list[pa.RecordBatch] = []
            for batch in pyarrow.csv.open_csv(
                file if path.suffix.lower() in COMPRESSED else pa.OSFile(str(path)), *options
            ):
                if sum(map(len, batches)) >= (self._rows or 1_000_000):
                    yield frame_of(batches)
                    batches = []
                batches.append(batch)
            yield layout.without_totals(frame_of(batches), self.label)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        yield opened.handle


def _encoding(path: Path, otherwise: str) -> str:
    """UTF-8 or UTF-16 if the file is that, and `otherwise` if not."""
    import chardet

    with _opened(path) as file:  # ASCII says nothing, and the first accent may be in the last row
        telling = filterfalse(bytes.isascii, iter(partial(file.read, 1 << 16), b""))
        content = b"".join(islice(telling, 5))
    known = ["utf-8", "utf-8-sig", "utf-16", otherwise]
    found = chardet.detect(content, include_encodings=known, no_match_encoding=otherwise, compat_names=False)
    return found["encoding"] or "utf-8"


def _delimiter(text: str) -> str:
    """The one that makes the most regular table of the text."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(delimiter, '"', "") for delimiter in ",;\t|"]
    scores = ConsistencyDetector().compute_consistency_scores(text, dialects)
    return max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter or ","


def _skip_if_blank(row: Any) -> str:
    is_blank = re.fullmatch(r'[ \t,;|"\x1a]*|\(\d+ rows?( affected)?\)\s*', row.text)  # or a database's row count
    return "skip" if is_blank else "error"


def _in_memory(source: Source) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame | pd.Series | np.ndarray | list | dict):
        return pd.DataFrame(source)
    if hasattr(source, "schema") and hasattr(source, "__arrow_c_stream__"):
        return _from_arrow_table(pa.table(source))
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        return from_arrow(pa.chunked_array(source)).to_frame(getattr(source, "name", None) or 0)
    raise UserError(f"A table is a path, a pandas or polars frame, an Arrow table or an array, not {type(source)}.")


def _from_arrow_table(table: Any) -> pd.DataFrame:
    frame = table.to_pandas(split_blocks=True, date_as_object=False)
    frame.attrs = {}
    for name, cells in zip(table.column_names, table.columns):
        if cells.null_count and pa.types.is_integer(cells.type) and name in frame:
            frame[name] = from_arrow(cells).array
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
        raise UserError(f"{unknown(role, name, list(frame.columns))}{header_hint(frame)}")
    return frame[found]


def header_hint(frame: pd.DataFrame) -> str:
    """A sentence for an error about a column, where the names suggest that the first row is the cause."""
    if list(frame.columns[:2]) == ["0", "1"]:
        return " A file with no header has columns named 0, 1, …; if it has one, say --header."
    is_data = any(re.fullmatch(r"-?[\d.,]+", name) for name in frame.columns)
    return " If the file has no header, say --no-header." if is_data else ""
