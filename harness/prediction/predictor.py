"""Predicting new rows from a stack's bundle: plain data that needs no workspace."""

import os
import traceback
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from harness import usercode
from harness.core.errors import CandidateFailed, HarnessError, UserError, examples
from harness.core.losses import CLIP
from harness.core.modules import described
from harness.core.target import Task, per_exposure, times_exposure
from harness.encoders.pipeline import encode
from harness.parts.matrix import scaled, without_codes
from harness.parts.part import State, own_copy
from harness.prediction.intake import Intake, TypedChunk
from harness.tables.reading import Reading, Source, Table, find_column
from harness.tables.schema import Column
from harness.training import outside
from harness.training.features import apply_function
from harness.training.fitted import encoded, load_fit

THREADED_ROWS = 10_000  # fewer aren't worth a thread of their own
FLAG = "unfamiliar"


def leaves(model: State) -> Iterator[State]:
    """The trained and imported candidates that a stack or blend rests on."""
    if "parts" not in model:
        yield model
    for part, _ in model.get("parts", ()):
        yield from leaves(part)


def clip_to_range(values: np.ndarray, task: Task) -> tuple[np.ndarray, int]:
    """Valid predictions, and how many rows that changed."""
    if task.kind == "regression":
        clipped = np.maximum(values, task.floor) if task.floor else values
    else:
        clipped = np.where((values <= 0) | (values >= 1), np.clip(values, CLIP, 1 - CLIP), values)
    touched = int((np.abs(clipped - values) > 0).any(axis=1).sum())
    return clipped / clipped.sum(axis=1, keepdims=True) if task.outputs > 1 else clipped, touched


def linear_basis(projection: State, frame: pd.DataFrame) -> Any:
    """The columns that a neutralization projects onto."""
    return without_codes(scaled(encode((), projection["states"], frame), projection["scaling"])).table()


class Trained:
    """A trained candidate's fits. One whose code no longer gives what it gave in training is refused."""

    def __init__(self, model: State, task: Task) -> None:
        self.name = model.get("name", "The candidate")
        self.candidate = usercode.loads(model["candidate"])
        self._merges = any(column.get("merges") for column in model["schema"])
        self.groups = [
            (
                usercode.loads(group["encoding"]),
                [load_fit(self.candidate.model, usercode.loads(fit["model"]), fit, task, 1) for fit in group["fits"]],
                group["share"],
            )
            for group in model["groups"]
        ]
        if "rows" in (model.get("outside") or ()):
            self._require_same_results(model["outside"], model["groups"][0]["fits"][0].get("probe"))

    def _require_same_results(self, record: State, predicted: np.ndarray | None) -> None:
        made = self.prepare(outside.typed(record["rows"]))
        changed = outside.differing(made, outside.typed(record["made"])) if "made" in record else []
        what = f"values of {examples(changed)}" if changed else ""
        if predicted is not None and not changed:
            encoding, fits, _ = self.groups[0]
            with self._running():
                now = fits[0](encoded(self.candidate, encoding, made[: len(predicted)]))
            what = "" if np.allclose(now, predicted, rtol=0, atol=1e-3 * predicted.std() + 1e-12) else "predictions"
        if what:
            raise UserError(
                f"{self.name}'s code gives other {what} than when it was vetted. Put back the file or library that it "
                f"relies on, or vet it again and `harness remove {self.name}`."
            )

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self.candidate.configured():
                yield
        except HarnessError:
            raise
        except Exception as error:
            raise CandidateFailed(
                f"{self.name} failed to predict: {described(error)}", traceback.format_exc()
            ) from error

    def prepare(self, typed: pd.DataFrame) -> pd.DataFrame:
        """The rows after its features function, if it has one."""
        function, kinds = self.candidate.features, self.groups[0][0]["kinds"]
        with self._running():
            return apply_function(function, typed, kinds, self._merges) if function else typed[list(kinds)]

    def predict_group(self, place: int, frame: pd.DataFrame) -> np.ndarray:
        encoding, fits, share = self.groups[place]
        with self._running():
            features = encoded(self.candidate, encoding, frame)
            return share * np.sum([predict(own_copy(self.candidate.model, features)) for predict in fits], axis=0)


class Predictor:
    """A stack or one candidate, ready to predict. Each member reads new rows by the schema that it was trained on."""

    def __init__(self, bundle: State, cores: int | None = None) -> None:
        self.bundle, self.model = bundle, bundle["model"]
        self.task = Task(**bundle["task"])
        self.cores = cores or os.cpu_count() or 1
        self._exposure = Column(**bundle["exposure"]) if bundle["exposure"] else None
        self._schemas = _schemas(self.model)
        self._read = list(dict.fromkeys(column for schema in self._schemas.values() for column in schema))
        trained = {leaf["run_id"]: leaf for leaf in leaves(self.model) if "groups" in leaf}
        self._trained = {run_id: Trained(leaf, self.task) for run_id, leaf in trained.items()}

    @property
    def columns(self) -> list[str]:
        """Every column that new rows must have."""
        return list(dict.fromkeys(column.name for column in (*self._read, self._exposure) if column))

    def intake(self, table: Table, told: Reading | None = None, rows_alone: bool = False) -> Intake:
        return Intake(table, self._read, self._exposure, told, rows_alone)

    def parts(self, chunk: TypedChunk, given: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """The predictions of the stack and of all in it, by run id. `given` has the chunk's of imported members."""
        count, exposure = len(chunk.cells), chunk.exposure
        inputs = {run_id: one.prepare(chunk.frame(self._schemas[run_id])) for run_id, one in self._trained.items()}
        groups = [(run_id, place) for run_id, one in self._trained.items() for place in range(len(one.groups))]
        # Rows are shared out too, so that five folds keep any number of cores busy.
        step = max(-(-count // self.cores), THREADED_ROWS)
        work = [(*group, slice(start, start + step)) for group in groups for start in range(0, count, step)]

        def predict(item: tuple[str, int, slice]) -> np.ndarray:
            return self._trained[item[0]].predict_group(item[1], inputs[item[0]][item[2]])

        tiny = None if exposure is None else np.maximum(exposure, 1e-300)
        as_rates = {leaf["run_id"] for leaf in leaves(self.model) if leaf.get("per_exposure")}
        rates = {
            run_id: per_exposure(values, None if run_id in as_rates else tiny)
            for run_id, values in (given or {}).items()
        }
        rates |= {run_id: np.zeros((count, self.task.outputs)) for run_id in self._trained}
        with ThreadPoolExecutor(self.cores) as threads:
            for (run_id, _, rows), values in zip(work, (threads.map if step < count else map)(predict, work)):
                rates[run_id][rows] += values

        self._fill_in(self.model, rates, chunk)
        return {run_id: times_exposure(values, exposure) for run_id, values in rates.items()}

    def _fill_in(self, model: State, rates: dict[str, np.ndarray], chunk: TypedChunk) -> np.ndarray:
        """Adds a stack's or blend's rates to those of its parts. As a closure it would keep every chunk alive."""
        if model["run_id"] not in rates:
            values = [self._fill_in(part, rates, chunk) for part, _ in model["parts"]]
            rates[model["run_id"]] = self._combine(model, values, chunk)
        return rates[model["run_id"]]

    def _combine(self, model: State, values: list[np.ndarray], chunk: TypedChunk) -> np.ndarray:
        weights, family = [weight for _, weight in model["parts"]], self.task.loss_function
        if "intercept" in model:
            links = [weight * family.link(one.T.astype(np.float64)) for weight, one in zip(weights, values)]
            return family.inverse(np.array(model["intercept"])[:, None] + np.sum(links, axis=0)).T
        total = np.sum([weight * one for weight, one in zip(weights, values)], axis=0)
        if projection := model.get("projection"):
            basis = linear_basis(projection, chunk.frame(self._schemas[model["run_id"]]))
            total -= basis @ projection["weights"] + projection["offset"]
        return clip_to_range(total, self.task)[0]

    def output(self, values: np.ndarray, ids: pd.Series | None) -> pd.DataFrame:
        """The id column if there is one, then a column named after the target, or one per class."""
        names = list(self.task.classes) if self.task.outputs > 1 else [self.bundle["target"]]
        table = pd.DataFrame(values.astype(np.float64), columns=names)
        if ids is not None:
            table.insert(0, self.bundle["id"], ids.reset_index(drop=True), allow_duplicates=True)
        return table

    def outputs(
        self, intake: Intake, unfamiliar: str, flag: bool, given: Mapping[str, np.ndarray] | None = None
    ) -> Iterator[pd.DataFrame]:
        """The output for each chunk of a table. After the last, unfamiliar rows are warned of or refused.

        `given` has the imported members' predictions for the whole table, and `flag` adds a column that names where
        each row is unfamiliar.
        """
        for chunk in intake:
            rows = slice(chunk.cells.index.start, chunk.cells.index.stop)
            values = np.empty((0, self.task.outputs))
            if len(chunk.cells):
                brought = {run_id: whole[rows] for run_id, whole in (given or {}).items()}
                values = self.parts(chunk, brought)[self.model["run_id"]]
            found = self.bundle["id"] and find_column(self.bundle["id"], chunk.cells)
            table = self.output(values, chunk.cells[found] if found else None)
            if flag:
                table.insert(table.shape[1], FLAG, chunk.flags(), allow_duplicates=True)
            yield table
        intake.conclude(unfamiliar)

    def predict(self, rows: Source) -> pd.DataFrame:
        """The output for a whole table, with no word on unfamiliar rows."""
        return pd.concat(self.outputs(self.intake(Table(rows)), "ignore", flag=False), ignore_index=True)


def _schemas(root: State) -> dict[str, list[Column]]:
    """The columns that each part of a model reads, by run id. Parts that read one alike share it."""
    shared: dict[Any, Column] = {}
    schemas: dict[str, list[Column]] = {}
    waiting = [root]
    while waiting:
        model = waiting.pop(0)
        waiting += [part for part, _ in model.get("parts", ())]
        reading = model.get("projection") or model
        schemas[model.get("run_id", "")] = schema = []
        for stored in reading.get("schema", ()):
            column = Column(**stored)
            values = reading.get("hashes", {}).get(column.name)  # the same values give the same levels and profile
            key = (
                column.name,
                column.kind,
                column.missing,
                column.spelling,
                column.style,
                column.last_year,
                column.merges,
                values,
            )
            schema.append(shared.setdefault(key, column))
    return schemas
