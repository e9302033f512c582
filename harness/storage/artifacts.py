"""A candidate's files in the record, as what they hold: its OOF predictions, its node and its fits."""

import io
import pickle
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness import usercode
from harness.config import Config
from harness.core.errors import Damaged, HarnessError
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.parts.part import State
from harness.storage import format_1, records
from harness.storage.ledger import Ledger

OOF, NODE, FITS, SOURCE = "oof.npy", "node.pkl", "models.pkl", "candidate.py"


class Artifacts:
    """A file that is lost or cut off raises `Damaged`, with the candidate's name and the way out."""

    def __init__(self, ledger: Ledger, config: Config) -> None:
        self._ledger, self._store, self._config = ledger, ledger.store, config

    @cached_property
    def format_1_spelling(self) -> dict[str, Any]:
        return format_1.frozen_spelling(self._ledger, self._config)

    def save(self, run_id: str, predictions: Predictions, node_state: State) -> None:
        content = io.BytesIO()
        np.save(content, predictions.oof)
        self._store.put(run_id, OOF, content.getvalue())
        self._store.put(run_id, NODE, pickle.dumps({"version": records.VERSION, "state": node_state}))

    def predictions(self, attempt: Attempt) -> Predictions:
        return Predictions(self._load(attempt, OOF, np.load), attempt.calibrated)

    def node_state(self, attempt: Attempt) -> State:
        """What `Node.stored` gave, in today's form."""
        state = self._stored_state(attempt)
        if "recipe" in state:
            state["recipe"] = self._for_this_python(attempt, state["recipe"])
        return state

    def source(self, attempt: Attempt) -> str | None:
        """The text of the file that it was vetted from. An import has none."""
        path = self._store.fetch(attempt.run_id, SOURCE)
        return path.read_text("utf-8") if path else None

    def _for_this_python(self, attempt: Attempt, pickled: bytes) -> bytes:
        return usercode.for_this_python(pickled, lambda: self.source(attempt) or "")

    def _stored_state(self, attempt: Attempt) -> State:
        if not self._store.fetch(attempt.run_id, NODE) and self._store.fetch(attempt.run_id, format_1.RECIPE):
            recipe = self._load(attempt, format_1.RECIPE, _unpickled)
            return format_1.node_state(recipe, attempt, lambda: self.format_1_spelling)
        stored = self._load(attempt, NODE, _unpickled)
        records.require_known_version(stored["version"])
        return stored["state"]

    def is_whole(self, attempt: Attempt) -> bool:
        """Whether its OOF predictions and its node can be read."""
        try:
            self._load(attempt, OOF, lambda path: np.load(path, mmap_mode="r"))
            self._stored_state(attempt)
        except Damaged:
            return False
        return True

    def fits(self, attempt: Attempt, remake: Callable[[], list[State]], keep: bool) -> list[State]:
        """Its stored fits, or else those of `remake`. These are stored if `keep`, or in place of damaged ones."""
        if not self._store.fetch(attempt.run_id, FITS):
            fits = remake()
        else:
            try:
                return self._stored_fits(attempt)
            except Damaged as damage:
                fits, keep = _remade_after(damage, remake), True
                warnings.warn(f"{attempt.candidate}'s {FITS} was damaged, so it was fitted again.", stacklevel=2)
        if keep:
            self._store.put(attempt.run_id, FITS, pickle.dumps(fits))
        return fits

    def _stored_fits(self, attempt: Attempt) -> list[State]:
        groups = self._load(attempt, FITS, _unpickled)
        for group in groups:
            group["encoding"] = self._for_this_python(attempt, group["encoding"])
            for fit in group["fits"]:
                fit["model"] = self._for_this_python(attempt, fit["model"])
        return groups

    def _load[Loaded](self, attempt: Attempt, name: str, read: Callable[[Path], Loaded]) -> Loaded:
        return self._ledger.load(
            attempt.run_id,
            name,
            read,
            f"{attempt.candidate}'s {name} is lost or damaged, in run {attempt.run_id}. Vet it again to mend it, "
            f"restore it from a backup, or `harness discard {attempt.candidate}`.",
        )


def _remade_after(damage: Damaged, remake: Callable[[], list[State]]) -> list[State]:
    try:
        return remake()
    except HarnessError as error:
        raise Damaged(f"{damage} It can't be fitted again now: {error}") from error


def _unpickled(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
