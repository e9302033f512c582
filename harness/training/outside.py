"""What users' code takes from outside its recipe, such as a lookup file, and whether that has changed since.

Two records are kept. The files that it read say whether to train again. A probe, which is made-up rows with the
code's results for them, says whether a stored member still gives what it gave.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.files import hash_of, hash_of_file
from harness.core.modules import is_users_file
from harness.parts.part import State
from harness.tables.cells import plain

PROBE_CELLS, MOST_PROBE_ROWS = 400_000, 20_000
PREDICTED_ROWS = 200  # of the probe, that a fit also predicts
_TABLES = (".parquet", ".pq", ".feather", ".arrow", ".ipc", ".csv", ".tsv", ".h5", ".hdf5", ".duckdb", ".sqlite")
_watching: list[dict[str, bool]] = []  # for each file that was opened, whether it was only read


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching and isinstance(arguments[0], str | bytes | os.PathLike):
        path, opened = os.path.abspath(os.fsdecode(arguments[0])), _watching[-1]
        opened[path] = opened.get(path, True) and not arguments[2] & (os.O_WRONLY | os.O_RDWR)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_audit)  # it can't be taken out again, so it stays idle between fits


@contextmanager
def watching(opened: dict[str, bool]) -> Iterator[None]:
    """Notes in `opened` the files that Python opens meanwhile."""
    _install_hook()
    _watching.append(opened)
    try:
        yield
    finally:
        _watching.pop()


def files_read(opened: dict[str, bool]) -> dict[str, str | None]:
    """The hashes of those that are the user's data. One that the code writes too, as a log, is no input."""
    not_data = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", os.path.join(tempfile.gettempdir(), ""))
    paths = [path for path, only_read in opened.items() if only_read and not path.startswith(not_data)]
    return {path: _hash(path) for path in sorted(paths) if is_users_file(path) and not path.endswith(".pyc")}


def files_named(texts: Collection[str]) -> list[str]:
    """The hashes of the tables that these texts name. Arrow, polars and the like open files without Python's help."""
    paths = [Path(text) for text in texts if len(text) < 1000 and "\0" not in text and ("/" in text or "." in text)]
    names = sorted(path for path in paths if path.suffix.lower() in _TABLES)
    places = [path for path in paths if names and os.path.isabs(path) and os.path.exists(path)]
    folders = {Path.cwd(), *(folder for place in places for folder in (place, place.parent, place.parent.parent))}
    found = {folder / name for folder in folders for name in names}
    return sorted({hash_of_file(file) for file in found if os.path.isfile(file)})


def _hash(path: str) -> str | None:
    return hash_of_file(Path(path)) if os.path.isfile(path) else None


def probe_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows that hold as many of each column's values as fit, in chance combinations, so that none is a real row."""
    rng = np.random.default_rng(0)
    values = {name: cells.drop_duplicates() for name, cells in frame.items()}
    most = np.clip(PROBE_CELLS // frame.shape[1], PREDICTED_ROWS, MOST_PROBE_ROWS)
    count = int(np.clip(max(map(len, values.values())), PREDICTED_ROWS, most))
    picked = {
        name: cells.array[rng.permutation(np.resize(rng.permutation(len(cells)), count))]
        for name, cells in values.items()
    }
    return pd.DataFrame(picked)


def stored(frame: pd.DataFrame) -> pa.Table:
    """A typed frame in a form that outlives a version of pandas."""
    return pa.Table.from_pandas(plain(frame), preserve_index=False).replace_schema_metadata()


def typed(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas()
    texts = [
        name
        for name, kind in zip(table.column_names, table.schema.types)
        if not (pa.types.is_floating(kind) or pa.types.is_timestamp(kind))
    ]
    return frame.astype(dict.fromkeys(texts, "str")).astype(dict.fromkeys(texts, "category"))


def differing(left: pd.DataFrame, right: pd.DataFrame) -> list[str]:
    """The columns in which two typed frames differ by more than rounding."""

    def same(one: pd.Series, other: pd.Series) -> bool:
        return (
            bool(np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True))
            if one.dtype.kind == "f"
            else one.equals(other)
        )

    left, right = plain(left), plain(right)
    return [name for name in left if not same(left[name], right[name])]


def changes(record: State, make: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]) -> str | None:
    """A hash of how things stand outside now, or None if they are as recorded.

    `make` applies the features function to rows, typing its result like the frame that it is also given.
    """
    files = {path: _hash(path) for path in record["files"]}
    results: Any = None
    if record.get("made") is not None:
        expected = typed(record["made"])
        try:
            made = make(typed(record["rows"]), expected)
            results = hash_of(pd.util.hash_pandas_object(plain(made)).to_numpy()) if differing(made, expected) else None
        except Exception as error:
            results = type(error).__name__
    return None if files == record["files"] and results is None else hash_of(files, results)
