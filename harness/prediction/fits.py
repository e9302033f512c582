"""A trained candidate's fits, loaded to predict new rows."""

import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness import usercode
from harness.core.errors import CandidateFailed, HarnessError, UserError, examples
from harness.core.modules import described
from harness.core.target import Task
from harness.parts.part import State, own_copy
from harness.prediction.node import Batch
from harness.recipes.candidate import Candidate
from harness.training import outside
from harness.training.features import apply_function
from harness.training.fitted import FitPredict, encoded, load_fit, offset_among, stand_ins, with_inputs

THREADED_ROWS = 10_000  # fewer aren't worth a thread of their own


@dataclass(frozen=True)
class _Group:
    """The fits that share one fold's encoding."""

    encoding: State
    fits: list[FitPredict]
    share: float  # of each in the mean


class Fits:
    """`groups` are as `CrossValidation.models` gives them. `merges` is for a member of format 1."""

    def __init__(self, name: str, candidate: Candidate, groups: list[State], task: Task, merges: bool) -> None:
        self._name, self._candidate, self._task, self._merges = name, candidate, task, merges
        self._probe = groups[0]["fits"][0].get("probe")
        self._groups = []
        for group in groups:
            fits = [load_fit(candidate.model, usercode.loads(fit["model"]), fit, task, 1) for fit in group["fits"]]
            self._groups.append(_Group(usercode.loads(group["encoding"]), fits, group["share"]))

    def predict(self, batch: Batch) -> np.ndarray:
        """The mean of all fits. Rows are shared out too, so that five folds keep any number of cores busy."""
        frame = with_inputs(self._prepared(batch.columns), batch.inputs, self._candidate, self._task)
        offset = offset_among(batch.inputs, self._candidate)
        step = max(-(-len(frame) // batch.cores), THREADED_ROWS)
        work = [(group, slice(start, start + step)) for group in self._groups for start in range(0, len(frame), step)]

        def of_group(item: tuple[_Group, slice]) -> np.ndarray:
            group, rows = item
            return group.share * self._summed(group, group.fits, frame[rows], None if offset is None else offset[rows])

        total = np.zeros((len(frame), self._task.outputs))
        with ThreadPoolExecutor(batch.cores) as threads:
            results = threads.map(of_group, work) if step < len(frame) else map(of_group, work)
            for (_, rows), values in zip(work, results):
                total[rows] += values
        return total

    def require_same_results(self, record: State) -> None:
        """Refuses users' code that no longer gives what `record` says it gave for made-up rows."""
        made = self._prepared(outside.typed(record["rows"]))
        if "made" in record and (changed := outside.differing(made, outside.typed(record["made"]))):
            raise self._has_changed(f"values of {examples(changed)}")
        if self._probe is None:
            return
        inputs, first = stand_ins(len(self._probe), self._candidate, self._task), self._groups[0]
        frame = with_inputs(made[: len(self._probe)], inputs, self._candidate, self._task)
        now = self._summed(first, first.fits[:1], frame, offset_among(inputs, self._candidate))
        if not np.allclose(now, self._probe, rtol=0, atol=1e-3 * self._probe.std() + 1e-12):
            raise self._has_changed("predictions")

    def _has_changed(self, what: str) -> UserError:
        return UserError(
            f"{self._name}'s code gives other {what} than when it was vetted. Put back the file or library that it "
            "relies on, or train the members again with `harness refit`."
        )

    def _prepared(self, typed: pd.DataFrame) -> pd.DataFrame:
        """The rows after its features function, if it has one."""
        function, kinds = self._candidate.features, self._groups[0].encoding["kinds"]
        with self._running():
            return apply_function(function, typed, kinds, self._merges) if function else typed[list(kinds)]

    def _summed(
        self, group: _Group, fits: list[FitPredict], frame: pd.DataFrame, offset: np.ndarray | None
    ) -> np.ndarray:
        with self._running():
            features = encoded(self._candidate, group.encoding, frame)
            return np.sum([predict(own_copy(self._candidate.model, features), offset) for predict in fits], axis=0)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self._candidate.configured():
                yield
        except HarnessError:
            raise
        except Exception as error:
            message = f"{self._name} failed to predict: {described(error)}"
            raise CandidateFailed(message, traceback.format_exc()) from error
