"""Vet tabular models by what they add to a stack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = ["Blend", "Candidate", "CandidateFailed", "Metric", "Neutralized", "UnfamiliarRows", "UserError", "Workspace"]

if TYPE_CHECKING:
    from harness.core.errors import CandidateFailed, UnfamiliarRows, UserError
    from harness.core.metrics import Metric
    from harness.recipes.blends import Blend, Neutralized
    from harness.recipes.candidate import Candidate
    from harness.workspace import Workspace

# Resolved on first use, so that `harness --help` and worker processes load only what they need.
_HOMES = {
    "Blend": "recipes.blends",
    "Candidate": "recipes.candidate",
    "Neutralized": "recipes.blends",
    "CandidateFailed": "core.errors",
    "UnfamiliarRows": "core.errors",
    "UserError": "core.errors",
    "Metric": "core.metrics",
    "Workspace": "workspace",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"harness.{_HOMES[name]}"), name)
    if name in ("encoders", "extending", "models", "resamplers"):
        return import_module(f"harness.{name}")
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
