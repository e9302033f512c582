"""The errors that users see, and the wording they share."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class HarnessError(Exception):
    """The job could not be done. The message names the cause."""


class UserError(HarnessError):
    """A mistake that the user can put right. The message says how."""


class NotApplicable(UserError):
    """A part that can't run on this task or machine. `vet --all` passes over it."""


class CandidateFailed(HarnessError):
    """A candidate raised, crashed or ran out of time while it trained.

    Args:
        message: The cause, with the file and line if it was in your code.
        trace: The whole traceback.
    """

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace


class NotConverged(CandidateFailed):
    """The meta-learner found no fit. In a verdict, that ends only the one candidate."""


class Damaged(HarnessError):
    """A file of the record is lost or can't be read."""


class UnfamiliarRows(UserWarning):
    """Rows to predict don't look like the training rows. The message names each column, with a count."""


def examples(values: Iterable[Any], most: int = 3) -> str:
    """The first few values, quoted."""
    shown: list[str] = []
    for value in values:
        if len(shown) == most:
            return ", ".join(shown) + ", …"
        shown.append(repr(str(value)))
    return ", ".join(shown)


def unknown(what: str, name: str, known: Sequence[str] | set[str]) -> UserError:
    """The error for a name that doesn't exist, with the nearest one that does."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        hint = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    else:
        hint = f"Choose from {examples(sorted(known), 12)}." if known else "There are none yet."
    return UserError(f"There is no {what} {name!r}. {hint}")
