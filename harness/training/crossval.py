"""Cross-validating one candidate: its jobs, their checkpoints, and the OOF predictions that they add up to."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Protocol

import numpy as np
import pandas as pd

from harness import __version__, usercode
from harness.core.files import hash_of
from harness.core.modules import target_folders
from harness.core.predictions import Predictions
from harness.core.target import times_exposure
from harness.dataset.training_data import TrainingData
from harness.parts.part import State
from harness.recipes.candidate import Candidate
from harness.tables.cells import typed_kinds
from harness.training import outside
from harness.training.executors import Executor
from harness.training.features import apply_function
from harness.training.jobs import Job, bags_of, seed_of, training_rows
from harness.usercode.contents import Contents

FEW_INFORMATIVE_ROWS = 5000  # below this one pilot is too noisy, and two are averaged
Progress = Callable[[int, int], None]  # fits done, and fits in all


class Checkpoints(Protocol):
    def get(self, key: str, name: str) -> bytes | None: ...
    def put(self, key: str, name: str, content: bytes) -> None: ...


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # a variant such as xgboost-cpu, or a name that differs on import
        return str(getattr(sys.modules.get(distribution), "__version__", ""))


@cache
def _our_code() -> str:
    """A hash of the source that fits and encodes, in which our own defaults are."""
    package = Path(__file__).parents[1]
    folders = [package / name for name in ("encoders", "models", "parts", "training")]
    files = [package / "resamplers.py", *(file for folder in folders for file in sorted(folder.glob("*.py")))]
    return hash_of(*(file.read_bytes().replace(b"\r\n", b"\n") for file in files))


class CrossValidation:
    def __init__(
        self,
        candidate: Candidate,
        data: TrainingData,
        table: Path,
        executor: Executor,
        checkpoints: Checkpoints,
        columns: list[str] | None = None,
        recorded: Callable[[str], State | None] = lambda key: None,
    ) -> None:
        """`columns` are those that it read when it was vetted, for a table that has gained some since.

        `recorded` gives what the attempt with a key took from outside its recipe, if there is one on record.
        """
        candidate.check(data.target.task)
        self.candidate = candidate = replace(candidate, name=None, space={})
        self.data, self.table, self.executor, self.checkpoints = data, table, executor, checkpoints
        self.priority, self.fit_seconds, self.core_seconds = 0, 0.0, 0.0
        self.settings: dict[str, float] = {}
        self._open: list[Future[State]] = []
        self.columns = columns or (list(data.frame) if candidate.features else candidate.choose(list(data.frame)))
        contents = Contents(candidate)
        self.imports = sorted(contents.libraries)
        names = {"numpy", "pandas", *self.imports, *(name for part in candidate.parts for name in part.libraries)}
        self.versions = {"harness": __version__} | {name: _version(name) for name in sorted(names - {"sklearn"})}
        read = [(name, data.column_hashes[name], data.schema[name].missing) for name in self.columns]
        self.key = hash_of(contents.digest, self.versions, _our_code(), data.rows_hash, read)
        self.outside: State = {}
        if contents.has_users_code:
            self.key = hash_of(self.key, outside.files_named(contents.texts))
            self._follow_changes_outside(recorded)
        self.key_today = self._kept_under = self.key  # `resuming` takes on an older one
        inputs = (
            self.columns,
            candidate.encoders,
            candidate.features,
            candidate.keep,
            candidate.drop,
            candidate.model.min_count,
            candidate.raw,
            candidate.sklearn_config,
        )
        self._job = Job(
            usercode.dumps(candidate, contents.modules),
            contents.digest,
            Contents(inputs).digest,
            self.columns,
            0,
            folders=target_folders(contents.libraries),
            command=executor.name if contents.has_users_code else None,
        )

    def _follow_changes_outside(self, recorded: Callable[[str], State | None]) -> None:
        """Moves on from any key whose fits read files, or got results from the features function, that have changed."""

        def make(rows: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
            assert self.candidate.features is not None
            return apply_function(self.candidate.features, rows, typed_kinds(like))

        while True:
            kept = self.checkpoints.get(self.key, "outside")
            self.outside = pickle.loads(kept) if kept else recorded(self.key) or {}
            if not self.outside or (change := outside.changes(self.outside, make)) is None:
                return
            self.key = hash_of(self.key, change)

    def _note_outside(self, found: State) -> None:
        files = self.outside.get("files", {})
        if found.keys() - self.outside.keys() or found["files"].keys() - files.keys():
            self.outside = found | self.outside | {"files": found["files"] | files}
            self.checkpoints.put(self._kept_under, "outside", pickle.dumps(self.outside))

    @property
    def recipe(self) -> State:
        """What it takes to fit this candidate again, and to tell whether its columns have changed."""
        return {
            "candidate": self._job.recipe,
            "schema": self.data.stored_schema(self.columns),
            "hashes": {name: self.data.column_hashes[name] for name in self.columns},
            "versions": self.versions,
            "imports": self.imports,
            "digest": self._job.digest,
            "outside": self.outside,
        }

    def resuming(self, recipe: State, key: str) -> "CrossValidation":
        """Takes on a recorded attempt's checkpoints and seeds, so that its fits come out as they did."""
        if key != self.key_today:  # new fits may differ from its own, so they are kept apart
            self._kept_under = hash_of(key, self.key_today)
        self.key, self._job = key, replace(self._job, recipe=recipe["candidate"], digest=recipe["digest"])
        return self

    def _results(self, jobs: list[Job], tick: Callable[[], None]) -> Iterator[tuple[Job, State]]:
        """From checkpoints where they exist; the rest are run, and kept as each one ends."""
        missing = []
        for job in jobs:
            found = (self.checkpoints.get(key, _name(job)) for key in dict.fromkeys([self.key, self._kept_under]))
            if (kept := next(filter(None, found), None)) is None:
                missing.append(job)
            else:
                tick()
                yield job, pickle.loads(kept)
        futures = dict(zip(self.executor.submit(self.table, missing, self.priority), missing)) if missing else {}
        self._open = list(futures)
        try:
            for future in as_completed(futures):
                job, result = futures.pop(future), future.result()
                if "outside" in result:
                    self._note_outside(result.pop("outside"))
                self.checkpoints.put(self._kept_under, _name(job), pickle.dumps(result))
                self.fit_seconds += result["seconds"]
                self.core_seconds += result["core_seconds"]
                tick()
                yield job, result
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Ends the jobs under way. Whoever waits for them gets a CancelledError."""
        futures, self._open = self._open, []
        self.executor.abort([future for future in futures if not future.done()])

    def _pilots(self, folds: Sequence[int]) -> list[Job]:
        if not self.candidate.model.needs_pilot:
            return []
        y = self.data.target.y
        informative = (
            np.count_nonzero(y) if self.data.target.task.kind == "regression" else len(y) - np.bincount(y).max()
        )
        splits = folds if self.data.folds.by_time else range(2 if informative < FEW_INFORMATIVE_ROWS else 1)
        return [replace(self._job, fold=split, pilot=True) for split in splits]

    def _bag_count(self, fold: int) -> int:
        if self.candidate.resampler is None:
            return self.candidate.seeds
        y = self.data.target.y[training_rows(self.data, self.data.folds.training(fold))]
        return len(bags_of(self.candidate, y, seed_of(self.data.seed, self._job.digest, fold)))

    def fits(self, folds: Sequence[int], progress: Progress | None = None) -> Iterator[tuple[Job, State]]:
        pilots, bags = self._pilots(folds), {fold: self._bag_count(fold) for fold in folds}
        done = iter(range(1, total := len(pilots) + sum(bags.values()) + 1))

        def tick() -> None:
            if progress:
                progress(next(done), total - 1)

        chosen = {job.fold: result["settings"] for job, result in self._results(pilots, tick)}
        jobs = []
        for fold in folds:
            found = (
                [chosen[fold]] if chosen and self.data.folds.by_time else [chosen[split] for split in sorted(chosen)]
            )
            self.settings = _shared_settings(found, self.candidate, bags[fold])
            jobs += [replace(self._job, fold=fold, bag=bag, settings=self.settings) for bag in range(bags[fold])]
        return self._results(jobs, tick)

    def predictions(self, folds: Sequence[int] | None = None, progress: Progress | None = None) -> Predictions:
        target = self.data.target
        by_fold: dict[int, dict[int, np.ndarray]] = {}
        for job, fit in self.fits(folds or range(len(self.data.folds)), progress):
            by_fold.setdefault(job.fold, {})[job.bag] = fit["oof"]
        oof = np.full((len(target), target.task.outputs), np.nan)
        for fold, bags in by_fold.items():  # in a fixed order, so that the sum repeats
            oof[self.data.folds.validation(fold)] = sum(bags[bag].astype(np.float64) for bag in sorted(bags)) / len(
                bags
            )
        return Predictions(times_exposure(oof, target.exposure).astype(target.task.dtype))

    def models(self, folds: Sequence[int] | None = None) -> list[State]:
        """The fits of `folds`. By default, what predicts new rows: every fold's or, with time, a refit on all rows."""
        count = len(self.data.folds)
        fits = sorted(
            self.fits(folds or ([count] if self.data.folds.by_time else range(count))),
            key=lambda pair: (pair[0].fold, pair[0].bag),
        )
        groups: dict[tuple[int, bytes], list[State]] = {}
        for job, fit in fits:
            groups.setdefault((job.fold, fit["encoding"]), []).append(
                {name: fit[name] for name in ("model", "classes", "factors", "origin", "unit", "probe") if name in fit}
            )
        bags = {job.fold: job.bag + 1 for job, _ in fits}
        return [
            {"encoding": encoding, "fits": group, "share": 1 / (len(bags) * bags[fold])}
            for (fold, encoding), group in groups.items()
        ]


def _name(job: Job) -> str:
    return f"pilot-{job.fold}" if job.pilot else f"fit-{job.fold}-{job.bag}"


def _shared_settings(found: list[dict[str, float]], candidate: Candidate, bags: int) -> dict[str, float]:
    """The pilots' geometric mean. Folds that stopped apart would predict on different scales."""
    found = [settings for settings in found if settings]
    if not found:
        return {"n_estimators": 100} if getattr(candidate.model, "n_estimators", 0) is None else {}
    shared = {name: float(f"{geometric_mean(settings[name] for settings in found):.6g}") for name in found[0]}
    if "n_estimators" in shared:
        # Averaging bags cancels part of each one's overfitting, so they bear more rounds than one fit does.
        shared["n_estimators"] = max(round(shared["n_estimators"] * (1.5 if bags > 2 else 1.1)), 10)
    return shared
