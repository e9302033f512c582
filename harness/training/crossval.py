"""Cross-validating one candidate: its jobs, their checkpoints, and the predictions that they add up to."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from harness import usercode
from harness.core.cache import Cache
from harness.core.files import hash_of
from harness.core.modules import target_folders
from harness.core.predictions import Predictions
from harness.core.target import times_exposure
from harness.dataset.training_data import load_data
from harness.parts.part import State
from harness.recipes.candidate import Candidate
from harness.training import keys, outside
from harness.training.executors import Executor
from harness.training.inputs import Input, InputFiles
from harness.training.jobs import Job, with_weight
from harness.training.nesting import Split
from harness.usercode.contents import Contents

FEW_INFORMATIVE_ROWS = 5000  # below this one pilot is too noisy, and two are averaged
FIT_PER_PILOT = 0.55  # a pilot goes past the best setting, and may start again
RESTART_SECONDS = 2.0  # about what a worker takes to start and import its libraries
_KEPT_OF_A_FIT = ("model", "classes", "factors", "origin", "unit", "level", "probe")


class CrossValidation:
    """One candidate on one table. Nothing is trained until it is asked for, and nothing twice.

    Args:
        candidate: What to train.
        table: The file of the `TrainingData`.
        executor: Runs the jobs.
        cache: Keeps their results.
        recorded: Gives what the attempt with a key took from outside its recipe, if one is on record.
        inputs: One for each of the candidate's `needs`.
        columns: Those to read, for a candidate that was vetted before. `keep` and `drop` may then name absent ones.
        digest: Its hash when it was vetted. A pickle of users' code doesn't always give that back.
    """

    def __init__(
        self,
        candidate: Candidate,
        table: Path,
        executor: Executor,
        cache: Cache,
        recorded: Callable[[str], State | None],
        inputs: Sequence[Input] = (),
        columns: list[str] | None = None,
        digest: str | None = None,
    ) -> None:
        self.data = data = load_data(table)
        candidate.check(data.target.task)
        self.candidate = candidate = replace(candidate, name=None, space={})
        self._executor, self._cache = executor, cache
        self._input_files = InputFiles(inputs, data, cache) if inputs else None
        self.priority = 0
        self.fit_seconds = self.core_seconds = 0.0
        self.fits_done = self.fits_wanted = 0
        self._fits_put_off = 0  # about how many more the folds that haven't been asked for would take
        self._timed: dict[bool, list[float]] = {True: [], False: []}  # core-seconds of the pilots, and of the others
        self.settings: dict[str, float] = {}  # what the pilots chose
        self._found: dict[int, dict[str, float]] = {}  # by the encoders, in each fold
        self._open: list[Future[State]] = []
        self._is_abandoned = False

        is_new = columns is None
        if columns is None:
            columns = list(data.frame) if candidate.features else candidate.choose(list(data.frame))
        contents = Contents(candidate)
        self.imports = sorted(contents.libraries)
        self.versions = keys.library_versions(candidate, contents)
        self.job = Job(  # what all of its jobs share
            usercode.dumps(candidate, contents.modules),
            digest or contents.digest,
            keys.encoding_key(candidate, columns),
            columns,
            table,
            is_strict=is_new,
            folders=target_folders(contents.libraries),
            command=executor.name if contents.has_users_code else None,
        )

        read = [(name, data.column_hashes[name], data.schema[name].missing) for name in columns]
        input_keys = [one.key for one in inputs]
        self.key = hash_of(self.job.digest, self.versions, keys.our_code(), data.rows_hash, read, input_keys)
        self.outside: State = {}
        if contents.has_users_code:
            key = hash_of(self.key, outside.files_named(contents.texts))
            self.key, self.outside = keys.past_changes_outside(key, candidate, cache, recorded)
        self.key_today = self._kept_under = self.key

    def resume(self, key: str) -> None:
        """Takes on a recorded attempt's checkpoints. Should its key differ from today's, new fits are kept apart."""
        if key != self.key_today:
            self._kept_under = hash_of(key, self.key_today)
        self.key = key

    def abandon(self) -> None:
        """Ends its jobs, and starts no more. Whoever waits for them gets a CancelledError.

        A short fit that is under way runs out, since ending it would cost its worker.
        """
        self._is_abandoned = True
        if self._pace is not None and self._pace < RESTART_SECONDS:
            self._open = [future for future in self._open if not future.running()]
        self._abort()

    @property
    def _all_folds(self) -> range:
        """With one more for a final fit, which holds no row out."""
        folds = self.data.folds
        return range(len(folds) + (self.candidate.final_fit and not folds.by_time))

    @property
    def _pace(self) -> float | None:
        """The core-seconds of one fit, once any job has ended."""
        pilots, others = self._timed[True], self._timed[False]
        if others:
            return median(others)
        return FIT_PER_PILOT * median(pilots) if pilots else None

    @property
    def core_seconds_left(self) -> float | None:
        """About what all of its folds still need, once a fit has shown its pace."""
        fits_left = self.fits_wanted + self._fits_put_off - self.fits_done
        return None if self._pace is None else self._pace * fits_left

    def predictions(self, folds: Sequence[int] | None = None) -> Predictions:
        """OOF predictions, of all folds or of some. A final fit is made along with all, while the workers are warm."""
        target, count = self.data.target, len(self.data.folds)
        validated = ((job, fit) for job, fit in self.fits(folds or self._all_folds) if job.fold < count)
        oof = np.full((len(target), target.task.outputs), np.nan)
        for fold, predicted in self._means(self._noting_findings(validated)).items():
            oof[self.data.folds.of_row == fold] = predicted
        return Predictions(times_exposure(oof, target.exposure).astype(target.task.dtype))

    def _noting_findings(self, fits: Iterator[tuple[Job, State]]) -> Iterator[tuple[Job, State]]:
        for job, fit in fits:
            self._found[job.fold] = fit.get("found", {})
            yield job, fit

    @property
    def discovered(self) -> list[str]:
        """The features that the encoders found in most of the folds predicted so far, the strongest first."""
        strengths = defaultdict(list)
        for _, found in sorted(self._found.items()):
            for name, strength in found.items():
                strengths[name].append(strength)
        agreed = [name for name in strengths if len(strengths[name]) > len(self._found) / 2]
        return sorted(agreed, key=lambda name: -sum(strengths[name]))

    def replay(self, splits: Sequence[Split]) -> list[np.ndarray]:
        """For each split, its wanted rows' predictions per unit of exposure, by fits on its training rows alone."""
        jobs = [replace(self.job, split=split, fold=self._pilot_fold(split)) for split in splits]
        if self._input_files:
            with self._counting_time():
                jobs = _reading(jobs, self._input_files.for_splits(splits))
        means = self._means(self._run(jobs))
        return [means[split.name] for split in splits]

    def _shares(self) -> dict[int, float]:
        """Each fold's share in predicting new rows. The one past the last is the fit on all rows."""
        count = len(self.data.folds)
        if self.data.folds.by_time:
            return {count: 1.0}
        if self.candidate.final_fit:
            return dict.fromkeys(range(count), 0.5 / count) | {count: 0.5}
        return dict.fromkeys(range(count), 1 / count)

    def models(self) -> list[State]:
        """The fits that predict new rows, grouped by their encoding."""
        shares = self._shares()
        groups: dict[tuple[int, bytes], list[State]] = defaultdict(list)
        bags: dict[int, int] = defaultdict(int)
        for job, fit in sorted(self.fits(list(shares)), key=lambda pair: (pair[0].fold, pair[0].bag)):
            groups[job.fold, fit["encoding"]].append({name: fit[name] for name in _KEPT_OF_A_FIT if name in fit})
            bags[job.fold] += 1
        return [
            {"encoding": encoding, "fits": group, "share": shares[fold] / bags[fold]}
            for (fold, encoding), group in groups.items()
        ]

    def fits(self, folds: Sequence[int]) -> Iterator[tuple[Job, State]]:
        """Each fit of these folds with its job, as they end."""
        jobs = [replace(self.job, fold=fold) for fold in folds]
        if self._input_files:
            with self._counting_time():
                jobs = _reading(jobs, self._input_files.for_folds(folds))
        return self._run(jobs)

    @contextmanager
    def _counting_time(self) -> Iterator[None]:
        """Nested fits of its inputs are made for its sake, so they count as its cost."""
        started = time.perf_counter()
        yield
        self.core_seconds += (time.perf_counter() - started) * self._executor.cores

    def _pilot_fold(self, split: Split) -> int:
        """With time, the fold whose pilot has seen no later rows than the split trains on."""
        folds = self.data.folds
        return int(folds.of_row[split.training].max()) + 1 if folds.by_time else 0

    def _run(self, jobs: list[Job]) -> Iterator[tuple[Job, State]]:
        """Runs the pilots, then every bag of each job with the settings that they chose."""
        pilots = self._pilots(sorted({job.fold for job in jobs}))
        bag_counts = [self._bag_count(job) for job in jobs]
        self.fits_done, self.fits_wanted = 0, len(pilots) + sum(bag_counts)
        self._fits_put_off = max(len(self._all_folds) - len(jobs), 0) * max(bag_counts, default=0)
        chosen = {job.fold: result["settings"] for job, result in self._results(pilots)}
        bagged = []
        for job, count in zip(jobs, bag_counts):
            serving = [fold for fold in sorted(chosen) if fold == job.fold or not self.data.folds.by_time]
            self.settings = _shared_settings([chosen[fold] for fold in serving], self.candidate, count)
            bagged += [replace(job, bag=bag, settings=self.settings) for bag in range(count)]
        return self._results(bagged)

    def _pilots(self, folds: Sequence[int]) -> list[Job]:
        if not self.candidate.model.needs_pilot:
            return []
        if not self.data.folds.by_time:
            folds = range(2 if self.data.target.informative_rows < FEW_INFORMATIVE_ROWS else 1)
        inputs = self._input_files.for_pilots() if self._input_files else None
        return [replace(self.job, fold=fold, pilot=True, inputs=inputs) for fold in folds]

    def _bag_count(self, job: Job) -> int:
        if self.candidate.resampler is None:
            return self.candidate.seeds
        rows = with_weight(self.data, job.rows(self.data)[0])
        return len(job.bags(self.candidate, self.data.target.y[rows], self.data.seed))

    def _results(self, jobs: list[Job]) -> Iterator[tuple[Job, State]]:
        """From checkpoints where they exist; the rest are run, and kept as each one ends."""
        missing = []
        for job in jobs:
            kept = self._cache.get(self.key, job.checkpoint) or self._cache.get(self._kept_under, job.checkpoint)
            if kept is None:
                missing.append(job)
            else:
                self.fits_done += 1
                yield job, pickle.loads(kept)
        self._require_wanted()
        futures = dict(zip(self._executor.submit(missing, self.priority), missing)) if missing else {}
        self._open = list(futures)
        try:
            self._require_wanted()  # it may have been given up while its jobs were handed in
            for future in as_completed(futures):
                job, result = futures.pop(future), future.result()
                self._keep(job, result)
                yield job, result
        finally:
            self._abort()

    def _require_wanted(self) -> None:
        if self._is_abandoned:
            raise CancelledError

    def _abort(self) -> None:
        futures, self._open = self._open, []
        self._executor.abort([future for future in futures if not future.done()])

    def _keep(self, job: Job, result: State) -> None:
        if "outside" in result:
            self._note_outside(result.pop("outside"))
        self._cache.put(self._kept_under, job.checkpoint, pickle.dumps(result))
        self.fit_seconds += result["seconds"]
        self.core_seconds += result["core_seconds"]
        self._timed[job.pilot].append(result["core_seconds"])
        self.fits_done += 1

    def _note_outside(self, found: State) -> None:
        files = self.outside.get("files", {})
        if found.keys() - self.outside.keys() or found["files"].keys() - files.keys():
            self.outside = found | self.outside | {"files": found["files"] | files}
            self._cache.put(self._kept_under, keys.OUTSIDE, pickle.dumps(self.outside))

    @staticmethod
    def _means(fits: Iterator[tuple[Job, State]]) -> dict[int | str, np.ndarray]:
        """Each fold's or split's predictions, as the mean of its bags. They are added in order, so that it repeats."""
        by_rows: dict[int | str, dict[int, np.ndarray]] = defaultdict(dict)
        for job, fit in fits:
            by_rows[job.rows_name][job.bag] = fit["oof"]
        means: dict[int | str, np.ndarray] = {}
        for name, bags in by_rows.items():
            means[name] = np.zeros(bags[0].shape)
            for bag in sorted(bags):
                means[name] += bags[bag]
            means[name] /= len(bags)
        return means


def _reading(jobs: list[Job], files: list[Path]) -> list[Job]:
    return [replace(job, inputs=file) for job, file in zip(jobs, files)]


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
