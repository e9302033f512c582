"""Writing a table chunk by chunk, in the format that its name says. The file appears whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from harness.core.errors import UserError
from harness.core.files import whole_file
from harness.tables.reading import COMPRESSED, PARQUET

EXCEL_ROWS = 1_048_575
_DELIMITERS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Returns the number of rows. A name whose format isn't written here is refused before any chunk is made."""
    lengths = []

    def counted() -> Iterator[pd.DataFrame]:
        for chunk in chunks:
            lengths.append(len(chunk))
            yield chunk

    suffix = path.suffix.lower()
    unpacked = path.with_suffix("") if suffix in COMPRESSED else path
    delimiter = _DELIMITERS.get(unpacked.suffix.lower())
    if path.is_dir() or (delimiter is None and suffix not in (*PARQUET, ".xlsx")):
        raise UserError(
            f"A table can't be written as {str(path)!r}. Name a .csv or .tsv file, plain or with .gz, .bz2, .xz or "
            ".zip after it, or a .parquet or .xlsx file."
        )
    with whole_file(path) as scratch:
        if delimiter:
            method = {".gz": "gzip"}.get(suffix, suffix[1:]) if suffix in COMPRESSED else None
            inside = {"zip": {"archive_name": unpacked.name}, "gzip": {"filename": unpacked.name}}.get(str(method), {})
            _csv(counted(), scratch, delimiter, {"method": method, **inside})
        else:
            (_parquet if suffix in PARQUET else _excel)(counted(), scratch)
    return sum(lengths)


def _csv(chunks: Iterator[pd.DataFrame], path: Path, delimiter: str, compression: dict[str, str | None]) -> None:
    from pyarrow import csv

    with path.open("wb") as file, get_handle(file, "wb", compression=compression, is_text=False) as opened:
        for number, chunk in enumerate(chunks):
            if number == 0:
                opened.handle.write(chunk.head(0).to_csv(sep=delimiter, index=False, lineterminator="\n").encode())
            text = chunk.select_dtypes(["str", "object", "category"])
            quoted = any(cells.astype("str").str.contains(f'["\r\n{delimiter}]').any() for _, cells in text.items())
            options = csv.WriteOptions(
                include_header=False, delimiter=delimiter, quoting_style="needed" if quoted else "none"
            )
            written = pa.BufferOutputStream()
            csv.write_csv(pa.Table.from_pandas(chunk, preserve_index=False), written, options)
            opened.handle.write(written.getvalue().to_pybytes())


def _parquet(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow.parquet as pq

    first = next(chunks)
    schema = pa.Schema.from_pandas(first, preserve_index=False)
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(pa.Table.from_pandas(chunk, schema, preserve_index=False))


def _excel(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", "remove_timezone": True}
    with xlsxwriter.Workbook(path, options) as book:
        sheet, row = book.add_worksheet(), 0
        for chunk in chunks:
            if row + len(chunk) > EXCEL_ROWS + 1 - (row == 0):
                raise UserError(f"A sheet holds {EXCEL_ROWS:,} rows. Write a .csv or .parquet file instead.")
            for cells in chain([] if row else [chunk.columns], chunk.astype(object).itertuples(index=False)):
                for place, cell in enumerate(cells):
                    # Excel keeps 15 digits of a number.
                    if isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= 10**15):
                        sheet.write_string(row, place, str(cell))
                    elif pd.notna(cell):
                        sheet.write(row, place, cell)
                row += 1
