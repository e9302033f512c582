"""Which model `predict`, `evaluate` and `export` use, and which rows with what settings."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

from harness.config import Config
from harness.core.errors import UserError, unknown
from harness.core.results import Attempt, StackVersion
from harness.prediction.predictor import Predictor
from harness.session import Session
from harness.storage.history import History
from harness.tables.reading import Reading, Source

_READING = tuple(Reading.__dataclass_fields__)
_SETTINGS = {*_READING, "unfamiliar", "flag_unfamiliar"}


@dataclass(frozen=True)
class Request:
    """Which rows, by which model. `settings` are keys of `harness.toml` that hold for this request alone."""

    source: Source | None = None
    version: int | None = None
    candidate: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if strange := self.settings.keys() - _SETTINGS:
            raise unknown("option", min(strange), _SETTINGS)

    def over(self, config: Config) -> Config:
        """The workspace's settings under the request's, checked."""
        given = {name: value for name, value in self.settings.items() if value is not None}
        if "sheet" in given:
            given["test_sheet"] = None
        return replace(config, **given)

    @property
    def told(self) -> Reading:
        return Reading(**{name: value for name, value in self.settings.items() if name in _READING})


def chosen(session: Session, request: Request, history: History) -> StackVersion | Attempt:
    """Refuses what is stale. A version asked for by number gives what it gave, unless it never gave anything."""
    what: StackVersion | Attempt
    if request.candidate is not None and request.version is not None:
        raise UserError("Choose a stack with --version or one candidate with --candidate, not both.")
    if request.candidate is not None:
        what = history.named(request.candidate)
    else:
        what = history.stack if request.version is None else history.version(request.version)
        if not what.members:
            raise UserError("The stack is empty. Vet a candidate first, as in `harness vet lightgbm_base`.")
        if request.version is not None and not what.stale:
            return what
    session.freshness.require_fresh(what, history)
    if session.freshness.doubt:
        warnings.warn(session.freshness.doubt, stacklevel=2)
    return what


def predictor_for(session: Session, request: Request) -> Predictor:
    history, workshop = session.ledger.history(), session.workshop
    what = chosen(session, request, history)
    root = workshop.node(what, history) if isinstance(what, Attempt) else workshop.stacked(what, history)
    return workshop.predictor(root)
