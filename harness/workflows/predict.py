"""`predict` and `folds`: predictions for new rows or for the training rows, and the training rows' folds."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.files import existing, hash_of_file
from harness.core.results import Attempt
from harness.dataset import targets
from harness.prediction.imported import Imported, imported_in
from harness.session import Session
from harness.session.tables import Tables
from harness.tables.ids import align, id_text
from harness.tables.reading import Source, Table
from harness.workflows.choice import Request, chosen, predictor_for

CHUNK_ROWS = 100_000


def predict(session: Session, request: Request) -> Iterator[pd.DataFrame]:
    """Chunk by chunk, in the input's order."""
    config = request.over(session.config)
    test = session.root / config.test if config.test else None
    is_test = request.source is None or _is_file_of(request.source, test)
    predictor = predictor_for(session, request)
    imported = imported_in(predictor.root)
    reading = targets.reading_of(config, for_test=is_test)
    if imported and not (is_test and reading.sheet == targets.reading_of(session.config, for_test=True).sheet):
        raise imported[0].lacks_model_for("rows other than the test table's")
    rows = test if request.source is None else request.source
    if rows is None and (not imported or predictor.columns):
        raise UserError("Name a file to predict, or set `test` in harness.toml.")
    brought: dict[str, np.ndarray] = {}
    if imported:
        brought, bare_ids = _test_predictions(session.tables, imported, test)
        rows = bare_ids if rows is None else rows
    intake = predictor.intake(Table(rows, reading, CHUNK_ROWS), request.told)
    yield from predictor.outputs(intake, config.unfamiliar, config.flag_unfamiliar, brought)


def _is_file_of(source: Source, table: Path | None) -> bool:
    """Whether the source is that table's file, or a copy of it."""
    if not isinstance(source, str | os.PathLike):
        return False
    file = existing(source)
    if table is None or not table.exists():
        return False
    if file.samefile(table):
        return True
    has_same_size = file.is_dir() or file.stat().st_size == table.stat().st_size
    return has_same_size and hash_of_file(file) == hash_of_file(table)


def _test_predictions(
    tables: Tables, imported: list[Imported], test: Path | None
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Each imported node's predictions in the test table's order. Without a table, the first one's ids serve."""
    sides = {}
    for node in imported:
        if node.test is None:
            raise UserError(
                f"{node.name} came without test predictions. Run `harness remove {node.name}`, then vet its file "
                "again with --test-predictions FILE."
            )
        sides[node] = node.test
    first = sides[imported[0]]
    bare_ids = pd.DataFrame(index=pd.RangeIndex(len(first["values"])))
    wanted, count = None, len(bare_ids)
    if first["ids"] is not None:
        bare_ids[tables.config.id] = first["ids"].to_pandas()
        wanted = id_text(bare_ids[tables.config.id])
    if test:
        wanted, count = tables.test_ids
    brought = {}
    for node, side in sides.items():
        label, values = f"The test file of {node.name}", side["values"]
        if wanted is not None and side["ids"] is not None:
            values = values[align(wanted, id_text(side["ids"].to_pandas()), label)]
        elif len(values) != count or (test and side["table"] not in (None, hash_of_file(test))):
            raise UserError(
                f"{label} has no ids, and was for another test table. Remove that member and vet its files again."
            )
        brought[node.run_id] = values
    return brought, bare_ids


def out_of_fold(session: Session, request: Request) -> pd.DataFrame:
    """The training rows' predictions with their fold. Rows too early to have one are empty."""
    if request.source is not None:
        raise UserError("--oof gives the training rows' predictions, so it takes no file.")
    history = session.ledger.history()
    what = chosen(session, request, history)
    if isinstance(what, Attempt):
        values = session.artifacts.predictions(what).oof
    else:
        values = session.stacks.problem.in_row_order(session.stacks.load(what, history).eta)
    rows = session.tables.rows.table[session.tables.rows.open]
    table = session.workshop.layout.table(values, rows.get("id"))
    table.insert(table.shape[1], "fold", rows["fold"].to_numpy(), allow_duplicates=True)
    return table


def fold_table(tables: Tables) -> pd.DataFrame:
    table = tables.rows.table.drop(columns=["label", "group"], errors="ignore")
    return table.rename(columns={"id": tables.config.id})
