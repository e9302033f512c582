"""Writing a table chunk by chunk. The file appears whole or not at all."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from harness.core.errors import UserError
from harness.core.files import whole_file
from harness.tables.reading import PARQUET

EXCEL_ROWS = 1_048_575


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Returns the number of rows. The format follows the suffix: Parquet, .xlsx, or else CSV."""
    rows = 0

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal rows
        for chunk in chunks:
            rows += len(chunk)
            yield chunk

    if path.is_dir():
        raise UserError(f"{str(path)!r} is a folder. Name a file to write, such as submission.csv.")
    suffix = path.suffix.lower()
    with whole_file(path) as scratch:
        (_parquet if suffix in PARQUET else _excel if suffix == ".xlsx" else _csv)(counted(), scratch)
    return rows


def _csv(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    from pyarrow import csv

    inner = path.stem.split("-", 2)[-1]  # the final name, without the scratch prefix
    compression = {"method": "zip", "archive_name": inner} if path.suffix == ".zip" else "infer"
    with get_handle(path, "wb", compression=compression, is_text=False) as opened:
        for number, chunk in enumerate(chunks):
            if number == 0:
                opened.handle.write(chunk.head(0).to_csv(index=False, lineterminator="\n").encode())
            text = chunk.select_dtypes(["str", "object"])
            quoted = any(text[name].astype("str").str.contains('[",\r\n]').any() for name in text)
            options = csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
            written = pa.BufferOutputStream()
            csv.write_csv(pa.Table.from_pandas(chunk, preserve_index=False), written, options)
            opened.handle.write(written.getvalue().to_pybytes())


def _parquet(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow.parquet as pq

    first = pa.Table.from_pandas(next(chunks), preserve_index=False)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for chunk in chunks:
            writer.write_table(pa.Table.from_pandas(chunk, first.schema, preserve_index=False))


def _excel(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    import xlsxwriter

    as_text = {"strings_to_formulas": False, "strings_to_urls": False, "constant_memory": True}
    with xlsxwriter.Workbook(path, as_text) as book:
        sheet, row = book.add_worksheet(), 0
        for chunk in chunks:
            if row + len(chunk) > EXCEL_ROWS:
                raise UserError(f"A sheet holds {EXCEL_ROWS:,} rows. Write a .csv or .parquet file instead.")
            if row == 0:
                for place, name in enumerate(chunk.columns):
                    sheet.write_string(0, place, name)
            for cells in chunk.astype(object).itertuples(index=False):
                row += 1
                for place, cell in enumerate(cells):
                    # Excel keeps 15 digits of a number.
                    if isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= 10**15):
                        sheet.write_string(row, place, str(cell))
                    elif pd.notna(cell):
                        sheet.write(row, place, cell)
