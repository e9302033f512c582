"""Reading what format 1 stored in place of a node. It had kinds for a schema, and took the rest from the settings."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from harness.config import Config
from harness.core.errors import HarnessError
from harness.core.results import Attempt
from harness.storage.ledger import Ledger

RECIPE = "recipe.pkl"
SPELLING = "format_1_spelling.json"


def frozen_spelling(ledger: Ledger, config: Config) -> dict[str, Any]:
    """`missing`, `decimal` and `day_first` as they were when a later format first met this stack."""
    root = ledger.history().stacks[0].run_id
    if stored := ledger.store.fetch(root, SPELLING):
        return json.loads(stored.read_bytes())
    spelling = {"missing": config.missing, "decimal": config.decimal, "day_first": config.day_first}
    with suppress(OSError, HarnessError):  # a workspace that can't be written can't have its settings edited
        ledger.store.put(root, SPELLING, json.dumps(spelling).encode())
    return spelling


def stored_column(name: str, kind: str, spelling: dict[str, Any]) -> dict[str, Any]:
    """A column of a schema that reads cells as format 1 did."""
    order = {True: "day first", False: "month first", None: None}[spelling["day_first"]]
    return {
        "name": name,
        "kind": kind,
        "missing": tuple(spelling["missing"]),
        "spelling": {"number": spelling["decimal"], "date": order}.get(kind),
        "merges": True,
    }


def stored_roles(identity: dict[str, Any], spelling: dict[str, Any]) -> dict[str, Any]:
    """The columns with a job, by that job."""
    settings = identity["settings"]
    amounts = ("weight", "exposure", "target") if settings["task"] == "regression" else ("weight", "exposure")
    roles = {}
    for role in ("target", "weight", "exposure", "group", "time", "environment", "fold_column"):
        if name := settings.get(role):
            kind = "date" if role == "time" else "number" if role in amounts else "category"
            roles[role] = stored_column(name, kind, spelling | {"missing": ()})
    return roles


def node_state(recipe: dict[str, Any], attempt: Attempt, spelling: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The content of a run's `recipe.pkl`, as the keywords of its kind of node."""
    state = dict(recipe)
    if "candidate" in state:
        state["recipe"] = state.pop("candidate")
        state.setdefault("outside", None)
    if state.get("projection"):
        state["projection"] = projection = dict(state["projection"])
        state |= {name: projection.pop(name) for name in ("kinds", "schema", "hashes") if name in projection}
        state["strength"] = _strength_in(attempt.notes[0])
    else:
        state.pop("projection", None)
    if "kinds" in state:
        state["schema"] = [stored_column(name, kind, spelling()) for name, kind in state.pop("kinds").items()]
    return state


def _strength_in(note: str) -> float:
    """A neutralization's strength was kept only in its first note."""
    return float(re.findall(r"(?i)strength (?:is )?(-?[\d.]*\d(?:e[+-]\d+)?)", note)[0])
