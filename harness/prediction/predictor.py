"""Taking tables of new rows through a tree of predictors. It needs no workspace."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from harness.core.target import Task, times_exposure
from harness.parts.part import State
from harness.prediction.intake import Intake, TypedChunk
from harness.prediction.kinds import tree_as_data, tree_from_data
from harness.prediction.node import Batch, Node
from harness.tables.reading import Reading, Source, Table, find_column
from harness.tables.schema import Column

FLAG = "unfamiliar"


@dataclass(frozen=True)
class Layout:
    """What it takes, besides a model, to read a stack's rows and to name its output."""

    task: Task
    target: str
    id: str | None
    exposure: State | None  # that column's schema
    settings: dict[str, Any]  # decimal, day_first, unfamiliar and flag_unfamiliar

    @property
    def outputs(self) -> list[str]:
        """The names of the prediction's columns."""
        return list(self.task.classes) if self.task.outputs > 1 else [self.target]

    def table(self, values: np.ndarray, ids: pd.Series | None) -> pd.DataFrame:
        """The id column if there is one, then the predictions."""
        table = pd.DataFrame(values.astype(np.float64), columns=self.outputs)
        if ids is not None:
            table.insert(0, self.id, ids.reset_index(drop=True), allow_duplicates=True)
        return table


class Predictor:
    """A stack or one candidate, ready to predict. Each node reads new rows by the schema that it was trained on."""

    def __init__(self, root: Node, layout: Layout, cores: int | None = None) -> None:
        self.root, self.layout = root, layout
        self._cores = cores or os.cpu_count() or 1
        self._exposure = Column(**layout.exposure) if layout.exposure else None
        self._nodes = list(root.walk())
        self._schemas = _schemas(self._nodes)
        self._read = list(dict.fromkeys(column for schema in self._schemas.values() for column in schema))
        for node in self._nodes:
            node.load()

    def stored(self) -> State:
        """All of it as plain data."""
        return {"tree": tree_as_data(self.root), "layout": vars(self.layout) | {"task": asdict(self.layout.task)}}

    @classmethod
    def from_stored(cls, stored: State) -> "Predictor":
        task = Task(**stored["layout"]["task"])
        return cls(tree_from_data(stored["tree"], task), Layout(**stored["layout"] | {"task": task}))

    @property
    def columns(self) -> list[str]:
        """Every column that new rows must have."""
        return list(dict.fromkeys(column.name for column in (*self._read, self._exposure) if column))

    def intake(self, table: Table, told: Reading | None = None, rows_alone: bool = False) -> Intake:
        return Intake(table, self._read, self._exposure, told, rows_alone)

    def rates(self, chunk: TypedChunk, brought: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """Every node's predictions per unit of exposure, by run id. `brought` has the imported ones' for the chunk."""
        rates: dict[str, np.ndarray] = {}
        for node in self._nodes:
            columns = chunk.frame(self._schemas[node.run_id])
            inputs = [rates[one.run_id] for one in node.inputs]
            batch = Batch(columns, inputs, (brought or {}).get(node.run_id), chunk.exposure, self._cores)
            rates[node.run_id] = node.predict(batch)
        return rates

    def outputs(
        self, intake: Intake, unfamiliar: str, flag: bool, brought: Mapping[str, np.ndarray] | None = None
    ) -> Iterator[pd.DataFrame]:
        """The output for each chunk of a table. After the last, unfamiliar rows are warned of or refused.

        `brought` has the imported nodes' predictions for the whole table, and `flag` adds a column that names where
        each row is unfamiliar.
        """
        for chunk in intake:
            values = np.empty((0, self.layout.task.outputs))
            if len(chunk.cells):
                rows = slice(chunk.cells.index.start, chunk.cells.index.stop)
                of_chunk = {run_id: whole[rows] for run_id, whole in (brought or {}).items()}
                values = times_exposure(self.rates(chunk, of_chunk)[self.root.run_id], chunk.exposure)
            id_column = self.layout.id and find_column(self.layout.id, chunk.cells)
            table = self.layout.table(values, chunk.cells[id_column] if id_column else None)
            if flag:
                table.insert(table.shape[1], FLAG, chunk.flags(), allow_duplicates=True)
            yield table
        intake.conclude(unfamiliar)

    def predict(self, rows: Source) -> pd.DataFrame:
        """The output for a whole table, with no word on unfamiliar rows."""
        return pd.concat(self.outputs(self.intake(Table(rows)), "ignore", flag=False), ignore_index=True)


def _schemas(nodes: list[Node]) -> dict[str, list[Column]]:
    """The columns that each node reads, by run id. Nodes that read one alike share it, so that it is read once."""
    shared: dict[Any, Column] = {}
    schemas: dict[str, list[Column]] = {}
    for node in nodes:
        schemas[node.run_id] = []
        for stored in node.schema:
            column = Column(**stored)
            reading = (column.kind, column.missing, column.spelling, column.style, column.last_year, column.merges)
            values = node.hashes.get(column.name)  # the same values give the same levels and profile
            schemas[node.run_id].append(shared.setdefault((column.name, reading, values), column))
    return schemas
