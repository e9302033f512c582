"""Predictions that were made elsewhere, as a node. It knows only the rows that it came with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.core.errors import UserError
from harness.core.target import per_exposure
from harness.parts.part import State
from harness.prediction.node import Batch, Node
from harness.training.nesting import Split

if TYPE_CHECKING:
    from harness.session.workshop import Workshop


@dataclass(frozen=True, eq=False, kw_only=True)
class Imported(Node):
    kind = "imported"
    has_model = False

    test: State | None = None  # `values`, tied to rows by their `ids` or by the hash of the test `table`
    holdout: np.ndarray | None = None
    per_exposure: bool = False  # whether those are rates

    @property
    def may_leak(self) -> bool:
        return True

    def predict(self, batch: Batch) -> np.ndarray:
        assert batch.brought is not None
        return self.as_rates(batch.brought, batch.exposure)

    def as_rates(self, values: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
        return values if self.per_exposure else per_exposure(values, exposure)

    def replay(self, splits: Sequence[Split], workshop: "Workshop") -> list[np.ndarray]:
        """It can't be fitted again, so its OOF predictions stand in. They are NaN where it has none."""
        rates = workshop.rates(self)
        return [rates[split.wanted] for split in splits]

    def lacks_model_for(self, rows: str) -> UserError:
        return UserError(
            f"{self.name} was imported as predictions, so it has no model for {rows}. Take it out with "
            f"`harness remove {self.name}`, or what is built on it with `harness discard {self.name}`; or use an "
            "earlier --version or one --candidate."
        )


def imported_in(root: Node) -> list[Imported]:
    return [node for node in root.walk() if isinstance(node, Imported)]
