"""A candidate less a share of its linear part, as a node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.errors import NotApplicable, UserError
from harness.encoders.base import matching
from harness.encoders.pipeline import encode, fit_encoders
from harness.parts.matrix import fit_scaling, scaled, without_codes
from harness.parts.part import Context, State
from harness.prediction import strength
from harness.prediction.blended import Blended, in_range
from harness.prediction.node import Applicant, Batch, Node
from harness.recipes.base import Recipe
from harness.recipes.blends import Neutralized
from harness.training.nesting import Split

if TYPE_CHECKING:
    from harness.session.workshop import Workshop


@dataclass(frozen=True, eq=False, kw_only=True)
class Neutral(Blended):
    """Where the linear part is another candidate, it is a plain blend of the two."""

    kind = "neutralized"
    recipe_type: ClassVar[type[Recipe]] = Neutralized

    strength: float = 0.0  # of the projection
    projection: State | None = None  # for new rows, already times that strength

    def predict(self, batch: Batch) -> np.ndarray:
        if self.projection is None:
            return super().predict(batch)
        return in_range(batch.inputs[0] - _projected(self.projection, batch.columns), self.task)

    @classmethod
    def build(cls, recipe: Any, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        columns = [] if recipe.subtract else matching(workshop.data.frame, recipe.columns)
        share, note = recipe.strength, f"Strength {recipe.strength or 0:g}, as given."
        if share is None:
            share, note = _chosen_strength(inputs, columns, workshop)
        if recipe.subtract:
            applicant = cls(task=workshop.task, inputs=tuple(inputs), weights=[1.0, -share]).applicant(workshop)
        else:
            applicant = cls._projecting(inputs[0], columns, share, workshop)
        applicant.attempt = replace(applicant.attempt, notes=[note, *applicant.attempt.notes])
        return applicant

    def renew(self, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        if self.projection is None:
            return super().renew(inputs, workshop)
        columns = [name for name in self.columns if name in workshop.data.frame]
        return self._projecting(inputs[0], columns, self.strength, workshop)

    def replay(self, splits: Sequence[Split], workshop: "Workshop") -> list[np.ndarray]:
        if self.projection is None:
            return super().replay(splits, workshop)
        found = _with_linear_parts(self.inputs[0], self.columns, splits, workshop)
        return [in_range(rates - self.strength * linear, self.task) for rates, linear in found]

    @classmethod
    def _projecting(cls, base: Node, columns: list[str], share: float, workshop: "Workshop") -> Applicant:
        """Each fold's projection is of a fit that never saw the fold. New rows get that of all OOF predictions."""
        if not columns:
            raise UserError("There is no column to project onto. Name some in columns=.")
        data, rates = workshop.data, workshop.rates(base)
        linear = np.zeros_like(rates)
        splits = [Split.of_fold(data.folds, fold) for fold in range(len(data.folds))] if share else []
        for split, (_, of_fold) in zip(splits, _with_linear_parts(base, columns, splits, workshop)):
            linear[split.wanted] = of_fold
        projection = _fit_projection(columns, np.ones(len(rates), bool), rates, workshop)
        node = cls(
            task=workshop.task,
            inputs=(base,),
            weights=[1.0],
            schema=data.stored_schema(columns),
            hashes={name: data.column_hashes[name] for name in columns},
            strength=share,
            projection=projection | {name: share * projection[name] for name in ("weights", "offset")},
        )
        return node.applicant(workshop, less=share * linear)


def _basis(projection: State, frame: pd.DataFrame) -> Any:
    return without_codes(scaled(encode((), projection["states"], frame), projection["scaling"])).table()


def _projected(projection: State, frame: pd.DataFrame) -> np.ndarray:
    return _basis(projection, frame) @ projection["weights"] + projection["offset"]


def _fit_projection(columns: list[str], rows: np.ndarray, rates: np.ndarray, workshop: "Workshop") -> State:
    """The least-squares fit of those rows' predictions on the columns, centred so that it keeps the mean."""
    from sklearn.linear_model import Ridge

    known = ~np.isnan(rates[:, 0])
    rows, rates = np.flatnonzero(rows)[known], rates[known]
    frame, target = workshop.data.frame[columns].take(rows), workshop.data.target.take(rows)
    states, matrix = fit_encoders((), frame, target, Context(), max(len(frame) // 1000, 2))
    projection = {"states": states, "scaling": fit_scaling(matrix)}
    fit = Ridge(alpha=1e-3, tol=1e-8).fit(_basis(projection, frame).astype(np.float64), rates)
    return projection | {"weights": np.atleast_2d(fit.coef_).T, "offset": fit.intercept_ - rates.mean(axis=0)}


def _with_linear_parts(
    base: Node, columns: list[str], splits: Sequence[Split], workshop: "Workshop"
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each split's wanted rows: the base's predictions and their linear part, from its training rows alone."""
    widened = [Split(split.training, split.training | split.wanted) for split in splits]
    found = []
    for split, wide, rates in zip(splits, widened, base.replay(widened, workshop) if splits else ()):
        seen, wanted = rates[split.training[wide.wanted]], rates[split.wanted[wide.wanted]]
        linear = np.zeros_like(wanted)
        if not np.isnan(seen).all():  # an import has nothing for the first block of time
            projection = _fit_projection(columns, split.training, seen, workshop)
            linear = _projected(projection, workshop.data.frame[columns][split.wanted])
        found.append((wanted, linear))
    return found


def _chosen_strength(inputs: Sequence[Node], columns: list[str], workshop: "Workshop") -> tuple[float, str]:
    """The strength, and a sentence on why. It is tried on environments that no fit has seen, as new rows will be."""
    splits = strength.held_out_environments(workshop)
    if not splits:
        raise NotApplicable(
            "Neutralization chooses its strength on held-out environments. Init with --environment, or give strength=."
        )
    for node in (node for one in inputs for node in one.walk()):
        if not node.has_model:
            raise UserError(f"{node.name} wasn't trained here, so it can't be fitted again. Give strength=.")
    if len(inputs) == 1:
        found = _with_linear_parts(inputs[0], columns, splits, workshop)
    else:
        found = list(zip(inputs[0].replay(splits, workshop), inputs[1].replay(splits, workshop)))
    return strength.choose(splits, found, lowers_the_mean=len(inputs) > 1, workshop=workshop)
