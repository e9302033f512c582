"""Carrying a recipe over to a table whose columns have come and gone, so that it still means what it did."""

from dataclasses import replace

from harness.core.errors import UserError
from harness.models import Sklearn
from harness.parts.estimators import picks_by_place
from harness.recipes.candidate import Candidate


def carried_over(candidate: Candidate, before: list[str], now: list[str]) -> Candidate:
    """The recipe for its own columns as they are `now`. It is the same object where nothing need change.

    `keep` and `drop` stay as they are, so that they still hold if a column comes back.
    """
    if now == before:
        return candidate
    if now[: len(before)] != before:
        _require_no_places_in_estimators(candidate)
    for place, encoder in enumerate(candidate.encoders):
        named = [encoder.columns] if isinstance(encoder.columns, str) else list(encoder.columns or ())
        remaining = [name for name in named if name in now or name not in before]
        if remaining != named:
            candidate = candidate.with_params({f"encoders__{place}__columns": remaining})
    if not candidate.places and any(map(_may_go_by_column, candidate.model.extra.values())):
        candidate = replace(candidate, places=tuple(before))
    return candidate


def _may_go_by_column(value: object) -> bool:
    """Such a setting is a collection, or a text such as "1,0,-1"."""
    if isinstance(value, str):
        return any(map(str.isdigit, value))
    return hasattr(value, "__len__")


def _require_no_places_in_estimators(candidate: Candidate) -> None:
    for part in candidate.parts:
        estimator = part.estimator if isinstance(part, Sklearn) else getattr(part, "transformer", None)
        if estimator is not None and picks_by_place(estimator):
            raise UserError(f"{part.label} picks columns by their place, and they have moved. Pick them by name.")
