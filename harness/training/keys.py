"""A candidate's key: a hash of all that shapes its fits, so that an unchanged one is never trained twice."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path

import pandas as pd

from harness import __version__
from harness.core.cache import Cache
from harness.core.files import hash_of
from harness.parts.part import State
from harness.recipes.candidate import Candidate
from harness.tables.cells import typed_kinds
from harness.training import outside
from harness.training.features import apply_function
from harness.usercode.contents import Contents

OUTSIDE = "outside"  # the checkpoint that says what users' code took from outside its recipe


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # a variant such as xgboost-cpu, or a name that differs on import
        return str(getattr(sys.modules.get(distribution), "__version__", ""))


def library_versions(candidate: Candidate, contents: Contents) -> dict[str, str]:
    names = {"numpy", "pandas", *contents.libraries}
    for part in candidate.parts:
        names.update(part.libraries)
    return {"harness": __version__} | {name: _version(name) for name in sorted(names - {"sklearn"})}


@cache
def our_code() -> str:
    """A hash of the source that fits and encodes, in which our own defaults are."""
    package = Path(__file__).parents[1]
    files = [package / "resamplers.py"]
    for folder in ("encoders", "models", "parts", "training"):
        files += sorted((package / folder).glob("*.py"))
    return hash_of(*(file.read_bytes().replace(b"\r\n", b"\n") for file in files))


def encoding_key(candidate: Candidate, columns: list[str]) -> str:
    """A hash of all that comes before the resampler."""
    steps = (candidate.features, candidate.keep, candidate.drop, candidate.inputs, candidate.encoders, candidate.places)
    return Contents((columns, steps, candidate.model.min_count, candidate.raw, candidate.sklearn_config)).digest


def past_changes_outside(
    key: str, candidate: Candidate, checkpoints: Cache, recorded: Callable[[str], State | None]
) -> tuple[str, State]:
    """Moves on from any key whose fits read files, or got results from the features function, that have changed.

    `recorded` gives what the attempt with a key took from outside, if one is on record. Returns the key to use, and
    what is known of that for it.
    """

    def make(rows: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
        assert candidate.features is not None
        return apply_function(candidate.features, rows, typed_kinds(like))

    while True:
        kept = checkpoints.get(key, OUTSIDE)
        record = pickle.loads(kept) if kept else recorded(key)
        if not record:
            return key, {}
        change = outside.changes(record, make)
        if change is None:
            return key, record
        key = hash_of(key, change)
