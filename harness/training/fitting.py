"""What a worker does with a job."""

import sys
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from harness import usercode
from harness.core.cache import Cache
from harness.core.errors import CandidateFailed, NotApplicable, UserError
from harness.core.folds import split_rows
from harness.core.modules import described
from harness.core.target import Labels
from harness.dataset.training_data import TrainingData, load_data
from harness.encoders.pipeline import findings, fit_encoders
from harness.parts.part import Context, State, own_copy
from harness.recipes.candidate import Candidate
from harness.resamplers import Bag, repeated
from harness.tables.cells import typed_kinds
from harness.training import outside
from harness.training.features import apply_function, require_filled, require_row_by_row
from harness.training.fitted import FitPredict, encoded, load_fit, model_task, offset_among, stand_ins, with_inputs
from harness.training.inputs import load_inputs
from harness.training.jobs import Job, seed_of, shared_work, with_weight
from harness.training.keys import our_code
from harness.training.offsets import Offsetting

PILOT_FOLDS = 5
REMEMBERED_BYTES = 250_000_000
_HEAVY = {name: name for name in ("lightgbm", "xgboost", "catboost", "pytabkit")} | {"scikit-learn": "sklearn"}


def run_job(job: Job, threads: int) -> State:
    """Errors cross back as ours alone, since a user's exception class may not exist on the other side."""
    from threadpoolctl import threadpool_limits

    started = time.perf_counter()
    sys.path += [folder for folder in job.folders if folder not in sys.path]
    try:
        fitting = _Fitting(job, threads)
        started += _import_seconds(fitting.candidate)
        opened = fitting.remembered((job.encoding, "files"), lambda: ({}, 0))
        np.random.seed(seed_of(fitting.data.seed, job.digest, job.rows_name, job.bag))  # for code that draws from it
        with ExitStack() as conditions:
            if threads > 1:  # BLAS stays on one thread: its sums depend on the count
                conditions.enter_context(threadpool_limits(threads, "openmp"))
            if job.command:
                conditions.enter_context(outside.watching(opened))
            conditions.enter_context(fitting.candidate.configured())
            result = fitting.run()
        if job.command:
            result["outside"] = result.get("outside", {}) | {"files": outside.files_read(opened)}
        result["seconds"] *= threads
        result["core_seconds"] = (time.perf_counter() - started) * threads
        return result
    except NotApplicable as error:
        raise NotApplicable(str(error)) from None
    except UserError as error:
        raise UserError(str(error)) from None
    except BaseException as error:
        raise CandidateFailed(described(error), traceback.format_exc()) from None


def _import_seconds(candidate: Candidate) -> float:
    """Imports its heavy libraries. A worker does that once, so it says nothing of what a fit costs."""
    started = time.perf_counter()
    for library in {name for part in candidate.parts for name in part.libraries} & _HEAVY.keys():
        with suppress(ImportError):  # the part says what is missing
            import_module(_HEAVY[library])
    return time.perf_counter() - started


@dataclass(frozen=True)
class _Examples:
    """Rows in the form that the model takes."""

    features: Any
    target: Labels
    rows: np.ndarray  # their places in the table

    def take(self, chosen: np.ndarray | None) -> "_Examples":
        if chosen is None:
            return self
        return _Examples(self.features.take(chosen), self.target.take(chosen), self.rows[chosen])


_memory: OrderedDict[tuple[Any, ...], tuple[Any, int]] = OrderedDict()


class _Fitting:
    """One job, step by step."""

    def __init__(self, job: Job, threads: int) -> None:
        self.job, self.threads = job, threads
        self.data: TrainingData = load_data(job.table)
        self.candidate: Candidate = self.remembered(
            (job.digest,), lambda: (usercode.loads(job.recipe), len(job.recipe))
        )
        self.inputs = load_inputs(job.inputs) if job.inputs else ()
        self.offset = offset_among(self.inputs, self.candidate)
        self.merges = any(self.data.schema[name].merges for name in job.columns)

    def remembered(self, key: tuple[Any, ...], make: Callable[[], tuple[Any, int]]) -> Any:
        """Keeps the latest results, which `make` gives with their sizes in bytes, for the next bag or candidate."""
        key = (self.job.table.name, self.job.command, *key)
        if key not in _memory:
            while sum(size for _, size in _memory.values()) > REMEMBERED_BYTES or len(_memory) > 100:
                _memory.popitem(last=False)
            _memory[key] = make()
        _memory.move_to_end(key)
        return _memory[key][0]

    def run(self) -> State:
        job, candidate, labels = self.job, self.candidate, self.data.target
        model = candidate.model.replace(**job.settings) if job.settings else candidate.model
        if not model.can_weigh() and (labels.weight is not None or labels.exposure is not None):
            raise NotApplicable(f"{model.label} can't take row weights or exposure, and this workspace has them.")
        inputs_name = job.inputs.name if job.inputs and candidate.inputs else None
        encoding, found, examples, held_features, held = self.remembered(
            (job.encoding, inputs_name, job.rows_name, job.pilot), self._encode
        )
        bags = self.remembered(
            (job.digest, job.rows_name, job.pilot),
            lambda: (job.bags(candidate, examples.target.y, self.data.seed), 16 * len(examples.rows)),
        )
        context = Context(seed_of(self.data.seed, job.digest, job.rows_name, job.bag, job.pilot), self.threads)
        examples, factors = _in_bag(examples, bags[job.bag], model.can_weigh(), context.rng)
        present = np.flatnonzero(factors).tolist()
        has_one_class = labels.task.kind != "regression" and len(present) < 2
        offsetting = self._offsetting(examples.rows, factors)
        target = self._as_fitted(examples, present, offsetting)
        origin, unit = model.label_scale(target)
        training = own_copy(model, (examples.features, _in_scale(target, origin, unit)))

        started = time.perf_counter()
        if job.pilot:
            validation = _weighted_as_bag(_Examples(held_features, _for_fitting(labels.take(held)), held), factors)
            settings = {}
            if validation and not has_one_class:
                held_target = _in_scale(self._as_fitted(validation, present, offsetting), origin, unit)
                settings = model.pilot(training, own_copy(model, (validation.features, held_target)), context)
            return {"settings": settings, "seconds": time.perf_counter() - started}

        state = None if has_one_class else model.fit(*training, context)
        fit: State = {"classes": present, "factors": factors[present].tolist(), "origin": origin, "unit": unit}
        if offsetting:
            fit["level"] = offsetting.level
            if offsetting.by_scores:  # the bag's shift was in the scores that it started from
                fit["factors"] = [1.0] * len(present)
        result: State = {"oof": None}
        predict = load_fit(model, state, fit, labels.task, self.threads) if len(held) or job.command else None
        if predict and len(held):
            offset = None if self.offset is None else self.offset[held]
            result["oof"] = predict(own_copy(model, held_features), offset).astype(labels.task.dtype)
        result["seconds"] = time.perf_counter() - started
        if job.split:
            return result
        if predict and job.command and job.bag == 0:
            result |= self._probe(usercode.loads(encoding), predict)
        return result | fit | {"found": found, "encoding": encoding, "model": usercode.dumps(state, set())}

    def _columns(self) -> tuple[pd.DataFrame, int]:
        """The table after the features function, `keep` and `drop`."""
        frame, function = self.data.frame[self.job.columns], self.candidate.features
        if function is None:
            return frame, 0
        made = apply_function(function, frame, merges=self.merges)
        made = made[self.candidate.choose(list(made), self.job.is_strict)]
        require_filled(made, frame)
        require_row_by_row(function, frame, made, self.merges)
        return made, int(made.memory_usage().sum())

    def _pilot_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """With time, each fold has its own pilot on its own past. Otherwise the job's `fold` numbers an inner split."""
        data, fold = self.data, self.job.fold
        rows = data.folds.training(fold) if data.folds.by_time else np.arange(len(data.target))
        inner = split_rows(data.target.take(rows), PILOT_FOLDS, seed_of(data.seed, "pilot"))
        if len(inner) == 0:  # one moment in time can't be split by time
            inner = split_rows(replace(data.target.take(rows), time=None), PILOT_FOLDS, data.seed)
        chosen = len(inner) - 1 if data.folds.by_time else fold % len(inner)
        return rows[inner.training(chosen)], rows[inner.validation(chosen)]

    def _encode(self) -> tuple[tuple[bytes, dict[str, float], _Examples, Any, np.ndarray], int]:
        """The encoders' state and findings, the training rows, and the features and places of the rows to predict."""
        job, candidate, data = self.job, self.candidate, self.data
        own_columns = self.remembered((job.encoding,), self._columns)
        frame = with_inputs(own_columns, self.inputs, candidate, data.target.task)
        rows, held = self._pilot_rows() if job.pilot else job.rows(data)
        rows = with_weight(data, rows)
        target = _for_fitting(data.target.take(rows))
        encoding: State = {"kinds": typed_kinds(own_columns), "states": None}
        features: Any = frame.take(rows)
        size = int(frame.memory_usage().sum())
        if not candidate.raw:
            # Files that are read beside users' code count as its own, so such a candidate shares nothing.
            store = None if job.command else Cache(shared_work(job.table) / our_code())
            context = Context(seed_of(data.seed, job.rows_name, job.pilot), self.threads, store)
            min_count = candidate.model.min_count
            encoding["states"], features = fit_encoders(candidate.encoders, features, target, context, min_count)
            if candidate.places:
                input_columns = [name for name in frame if name not in own_columns]
                features = replace(features, columns=(*candidate.places, *input_columns))
            if not candidate.keeps_table_order(list(frame)):
                features = replace(features, columns=())
            size = features.nbytes * len(frame) // len(rows)
        held_features = encoded(candidate, encoding, frame.take(held)) if len(held) else None
        found = findings(candidate.encoders, encoding["states"] or [])
        return (usercode.dumps(encoding, set()), found, _Examples(features, target, rows), held_features, held), size

    def _offsetting(self, rows: np.ndarray, factors: np.ndarray) -> Offsetting | None:
        if self.offset is None:
            return None
        task = self.data.target.task
        level = max(float(self.offset[rows].mean()), task.floor)
        return Offsetting(task, level, self.candidate.model.starts_from_scores(task), factors)

    def _as_fitted(self, examples: _Examples, present: list[int], offsetting: Offsetting | None) -> Labels:
        """The labels with only the `present` classes numbered, and the offset taken out."""
        target = examples.target
        if target.task.kind != "regression":
            numbers = np.searchsorted(present, target.y).astype(np.int8)
            target = replace(target, task=model_task(target.task, present), y=numbers)
        if offsetting and self.offset is not None:
            target = offsetting.remainder(target, self.offset[examples.rows])
        return target

    def _probe(self, encoding: State, predict: FitPredict) -> State:
        """Made-up rows with what the user's code gives for them. Code that fails, or varies, leaves no record."""
        candidate, task = self.candidate, self.data.target.task

        def make() -> tuple[tuple[pd.DataFrame, pd.DataFrame], int]:
            rows = outside.typed(outside.stored(outside.probe_rows(self.data.frame[self.job.columns])))
            if candidate.features:
                made = apply_function(candidate.features, rows, encoding["kinds"], self.merges)
            else:
                made = rows[list(encoding["kinds"])]
            return (rows, made), 2 * int(rows.memory_usage().sum())

        found: State = {}
        with suppress(Exception):
            rows, made = self.remembered((self.job.encoding, "probe"), make)
            kept = {"rows": rows, "made": made} if candidate.features else {"rows": rows[: outside.PREDICTED_ROWS]}
            found["outside"] = {name: outside.stored(frame) for name, frame in kept.items()}
            first = made[: outside.PREDICTED_ROWS]
            inputs = stand_ins(len(first), candidate, task)
            first, offset = with_inputs(first, inputs, candidate, task), offset_among(inputs, candidate)
            once, again = (predict(encoded(candidate, encoding, first), offset) for _ in range(2))
            found["probe"] = once if np.array_equal(once, again) else None
        return found


def _for_fitting(target: Labels) -> Labels:
    """Rates in place of amounts with exposure, and logarithms where errors are measured in those."""
    rates = target.as_rates()
    if rates.task.loss != "squared_log":
        return rates
    return replace(rates, task=model_task(rates.task, []), y=rates.task.loss_function.link(rates.y))


def _in_bag(examples: _Examples, bag: Bag, can_weigh: bool, rng: np.random.Generator) -> tuple[_Examples, np.ndarray]:
    """The bag's rows, and by what factor it multiplies each class's weight."""
    rows, weights = bag.rows, bag.weights
    if weights is not None and not can_weigh:  # repeating rows comes to the same
        picks = repeated(weights / weights.min(), rng)
        rows = picks if rows is None else rows[picks]
        weights = None
    taken = examples.take(rows)
    before, after = examples.target, taken.target
    if weights is not None:
        after = replace(after, weight=weights if after.weight is None else weights * after.weight)
    factors = np.ones(1)
    if before.task.kind != "regression":
        classes = len(before.task.classes)
        mass_before = np.maximum(np.bincount(before.y, before.weight, classes), 1e-300)
        factors = np.bincount(after.y, after.weight, classes) / mass_before
    return replace(taken, target=after.as_rates()), factors


def _weighted_as_bag(validation: _Examples, factors: np.ndarray) -> _Examples | None:
    """A pilot's validation rows, so that their loss is the one that the model is fitting. None if none counts."""
    target = validation.target
    weight = np.ones(len(target)) if target.weight is None else target.weight
    if target.task.kind != "regression":
        weight = weight * factors[target.y]
    if not weight.any():
        return None
    target = replace(target, weight=None if np.ptp(weight) == 0 else weight / weight.mean())
    return replace(validation, target=target).take(None if weight.all() else np.flatnonzero(weight))


def _in_scale(target: Labels, origin: float, unit: float) -> Labels:
    return target if (origin, unit) == (0, 1) else replace(target, y=(target.y - origin) / unit)
