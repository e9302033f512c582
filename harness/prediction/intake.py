"""Taking a table's rows in for a model: each member's columns by its own schema, watched for what is new."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.errors import UnfamiliarRows, UserError, examples
from harness.dataset.familiarity import Watch
from harness.tables.reading import Reading, Table, column_of, find_column, header_hint
from harness.tables.schema import Column
from harness.tables.values import Reader

MOST_FINDINGS = 10  # the rest are counted


@dataclass(frozen=True)
class TypedChunk:
    """Some consecutive rows of a table."""

    cells: pd.DataFrame  # as they came, indexed by their place in the table
    values: Mapping[Column, np.ndarray | pd.Categorical]
    exposure: np.ndarray | None
    unfamiliar: Mapping[Column, np.ndarray]  # masks of rows

    def frame(self, columns: Iterable[Column]) -> pd.DataFrame:
        typed = {column.name: self.values[column] for column in columns}
        return pd.DataFrame(typed, pd.RangeIndex(len(self.cells)), copy=False)

    def flags(self) -> pd.Series:
        """For each row, the names of the columns in which it is unlike the training rows."""
        names = np.full(len(self.cells), "", object)
        for name in dict.fromkeys(column.name for column in self.unfamiliar):
            rows = np.any([mask for column, mask in self.unfamiliar.items() if column.name == name], axis=0)
            names[rows] += f"; {name}"
        return pd.Series(names, dtype="str").str.removeprefix("; ")


class Intake:
    """One table on its way to a model that reads `columns`. See `Reader` for `told` and `rows_alone`."""

    def __init__(
        self,
        table: Table,
        columns: list[Column],
        exposure: Column | None,
        told: Reading | None = None,
        rows_alone: bool = False,
    ) -> None:
        self.table, self._columns, self._exposure = table, columns, exposure
        self._needed = [*columns, exposure] if exposure else columns
        self.reader, self._watch = Reader(table, self._needed, told, rows_alone), Watch(table)

    def __iter__(self) -> Iterator[TypedChunk]:
        """The next chunk is read and typed while the caller works on this one."""
        chunks = map(self.take, self.table.chunks())
        if not self.table.is_chunked:
            yield from chunks
            return
        with ThreadPoolExecutor(1) as reading:
            following = reading.submit(next, chunks, None)
            while (chunk := following.result()) is not None:
                following = reading.submit(next, chunks, None)
                yield chunk

    def take(self, cells: pd.DataFrame) -> TypedChunk:
        names = dict.fromkeys(column.name for column in self._needed)
        if absent := [name for name in names if find_column(name, cells) is None]:
            raise UserError(
                f"The rows to predict lack {len(absent)} column(s) that the model needs: {examples(absent, 8)}."
                + header_hint(cells)
            )
        values, unfamiliar = {}, {}
        for column in self._columns:
            values[column] = self.reader.read(cells, column)
            unfamiliar[column] = self._watch.look(column, column_of(cells, column.name), values[column])
        exposure = self._read_exposure(cells)
        if self._exposure:
            unfamiliar[self._exposure] = self._watch.look(
                self._exposure, column_of(cells, self._exposure.name), exposure
            )
        return TypedChunk(cells, values, exposure, unfamiliar)

    def _read_exposure(self, cells: pd.DataFrame) -> np.ndarray | None:
        if self._exposure is None:
            return None
        exposure = self.reader.read(cells, self._exposure).astype(np.float64)
        if (unusable := ~(exposure >= 0)).any():
            raise UserError(
                f"{unusable.sum():,} row(s) have no exposure in {self._exposure.name!r}, or a negative one, first "
                f"data row {cells.index[unusable.argmax()] + 1:,}. Mend or remove them."
            )
        return exposure

    def findings(self) -> list[str]:
        """How the rows taken so far differ from the training rows."""
        found = [*self.reader.misgivings, *self._watch.findings()]
        if len(found) > MOST_FINDINGS + 1:
            found[MOST_FINDINGS:] = [f"There are {len(found) - MOST_FINDINGS} more such differences."]
        return found

    def conclude(self, policy: str) -> None:
        """Acts on the findings, by the `unfamiliar` setting: "warn", "refuse" or "ignore"."""
        findings = [] if policy == "ignore" else self.findings()
        if not findings:
            return
        text = "\n  ".join([f"{self.table.label} has rows unlike the training rows:", *findings])
        if policy == "refuse":
            raise UserError(f"{text}\nMend them, or set `unfamiliar` to warn to predict them all the same.")
        warnings.warn(text, UnfamiliarRows, stacklevel=3)
