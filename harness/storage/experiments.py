"""Naming a stack's MLflow experiment, and finding it again, whatever the UI has renamed it to."""

from typing import Any

from harness.core.files import hash_of
from harness.storage.history import History
from harness.storage.store import Store

_NAMING = ("task", "metric", "greater_is_better", "prints", "settings", "environments", "folds")


def experiment_name(identity: dict[str, Any]) -> str:
    """The same rows and settings give the same name, so that teammates who `init` alike share a stack."""
    naming = {key: identity[key] for key in _NAMING}
    naming["task"] = identity["task"] | {"classes": tuple(identity["task"]["classes"])}  # JSON makes it a list
    return f"{identity['settings']['target'][:60]}-{hash_of(naming)[:6]}"


def find_experiment(store: Store, name: str) -> str | None:
    """The id of the experiment that was made under this name, or that has it now."""
    experiments = store.experiments()
    found = [one for one in experiments if one.our_name == name] or [one for one in experiments if one.name == name]
    if found:
        return found[0].experiment_id
    for one in experiments:  # format 1 didn't store its name, but the name follows from its rows
        if one.our_name is None and not one.name.startswith(f"{name}-"):  # `init --new` adds such a suffix
            identity = History.of(store.entries(one.experiment_id)).identity
            if identity and experiment_name(identity) == name:
                return one.experiment_id
    return None
