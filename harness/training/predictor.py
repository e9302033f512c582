"""Predicting new rows from a stack's bundle: plain data that needs no workspace."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples
from harness.core.families import CLIP
from harness.core.target import Task, per_exposure, times_exposure
from harness.encoders.pipeline import encode
from harness.parts import usercode
from harness.parts.matrix import scaled, without_codes
from harness.parts.part import State
from harness.tables.cells import KINDS, Spelling, conform
from harness.tables.labels import amounts
from harness.tables.reading import column_of, find_column
from harness.training.features import apply_function
from harness.training.fitted import load_fit

THREADED_ROWS = 10_000  # fewer aren't worth a thread of their own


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
    def __init__(self, model: State, task: Task) -> None:
        self.candidate = usercode.loads(model["candidate"])
        self.kinds = model["kinds"]
        self.groups = [
            (
                usercode.loads(group["encoding"]),
                [load_fit(self.candidate.model, usercode.loads(fit["model"]), fit, task, 1) for fit in group["fits"]],
                group["share"],
            )
            for group in model["groups"]
        ]

    def prepare(self, typed: pd.DataFrame) -> pd.DataFrame:
        function = self.candidate.features
        return apply_function(function, typed, self.groups[0][0]["kinds"]) if function else typed

    def predict_group(self, place: int, frame: pd.DataFrame) -> np.ndarray:
        encoding, fits, share = self.groups[place]
        features = frame if encoding["states"] is None else encode(self.candidate.encoders, encoding["states"], frame)
        return share * np.sum([predict(features) for predict in fits], axis=0)


class Predictor:
    def __init__(self, bundle: State, cores: int | None = None) -> None:
        self.bundle, self.model = bundle, bundle["model"]
        self.task = Task(**bundle["task"])
        self.spelling = Spelling(**bundle["spelling"])
        self.cores = cores or os.cpu_count() or 1
        trained = {leaf["run_id"]: leaf for leaf in leaves(self.model) if "groups" in leaf}
        self._trained = {run_id: Trained(leaf, self.task) for run_id, leaf in trained.items()}

    @property
    def columns(self) -> list[str]:
        """Every column that new rows must have."""
        exposure = [self.bundle["exposure"]] if self.bundle["exposure"] else []
        return list(dict.fromkeys([*(name for name, _ in _wanted(self.model)), *exposure]))

    def parts(self, frame: pd.DataFrame, given: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """The predictions of the stack and of all in it, by run id. `given` has those of imported members."""
        if absent := [name for name in self.columns if find_column(name, frame) is None]:
            raise UserError(
                f"The rows to predict lack {len(absent)} column(s) that the model needs: {examples(absent, 8)}."
            )
        spelling = self.spelling.of(frame)
        exposure = self.bundle["exposure"] and amounts(column_of(frame, self.bundle["exposure"]), spelling, "exposure")
        if exposure is not None and (exposure < 0).any():
            raise UserError(f"{(exposure < 0).sum():,} row(s) have a negative {self.bundle['exposure']!r}.")
        wanted = set(_wanted(self.model))  # members may have read one column as different kinds
        typed = {kind: conform(frame, {name: kind for name, its in wanted if its == kind}, spelling) for kind in KINDS}

        def columns(kinds: Mapping[str, str]) -> pd.DataFrame:
            return pd.DataFrame({name: typed[kind][name] for name, kind in kinds.items()}, copy=False)

        inputs = {run_id: one.prepare(columns(one.kinds)) for run_id, one in self._trained.items()}
        groups = [(run_id, place) for run_id, one in self._trained.items() for place in range(len(one.groups))]
        # Rows are shared out too, so that five folds keep any number of cores busy.
        step = max(-(-len(frame) // self.cores), THREADED_ROWS)
        work = [(*group, slice(start, start + step)) for group in groups for start in range(0, len(frame), step)]

        def predict(item: tuple[str, int, slice]) -> np.ndarray:
            return self._trained[item[0]].predict_group(item[1], inputs[item[0]][item[2]])

        tiny = None if exposure is None else np.maximum(exposure, 1e-300)
        rates = {run_id: per_exposure(values, tiny) for run_id, values in (given or {}).items()}
        rates |= {run_id: np.zeros((len(frame), self.task.outputs)) for run_id in self._trained}
        with ThreadPoolExecutor(self.cores) as threads:
            for (run_id, _, rows), values in zip(work, (threads.map if step < len(frame) else map)(predict, work)):
                rates[run_id][rows] += values

        def combine(model: State) -> np.ndarray:
            if model["run_id"] not in rates:
                rates[model["run_id"]] = self._combine(model, [combine(part) for part, _ in model["parts"]], columns)
            return rates[model["run_id"]]

        combine(self.model)
        return {run_id: times_exposure(values, exposure) for run_id, values in rates.items()}

    def _combine(self, model: State, values: list[np.ndarray], columns: Any) -> np.ndarray:
        weights, family = [weight for _, weight in model["parts"]], self.task.family
        if "intercept" in model:
            links = [weight * family.link(one.T.astype(np.float64)) for weight, one in zip(weights, values)]
            return family.inverse(np.array(model["intercept"])[:, None] + np.sum(links, axis=0)).T
        total = np.sum([weight * one for weight, one in zip(weights, values)], axis=0)
        if projection := model.get("projection"):
            total -= (
                linear_basis(projection, columns(projection["kinds"])) @ projection["weights"] + projection["offset"]
            )
        return clip_to_range(total, self.task)[0]

    def output(self, values: np.ndarray, ids: pd.Series | None) -> pd.DataFrame:
        """The id column if there is one, then a column named after the target, or one per class."""
        names = list(self.task.classes) if self.task.outputs > 1 else [self.bundle["target"]]
        table = pd.DataFrame(values.astype(np.float64), columns=names)
        if ids is not None:
            table.insert(0, self.bundle["id"], ids.reset_index(drop=True), allow_duplicates=True)
        return table

    def predict(self, frame: pd.DataFrame, given: Mapping[str, np.ndarray] | None = None) -> pd.DataFrame:
        values = self.parts(frame, given)[self.model["run_id"]] if len(frame) else np.empty((0, self.task.outputs))
        found = self.bundle["id"] and find_column(self.bundle["id"], frame)
        return self.output(values, frame[found] if found else None)


def _wanted(model: State) -> Iterator[tuple[str, str]]:
    yield from (model.get("projection") or model).get("kinds", {}).items()
    for part, _ in model.get("parts", ()):
        yield from _wanted(part)
