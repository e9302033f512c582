"""A candidate that is trained here, as a node. It may be built on others, as inputs or as its offset."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from harness import usercode
from harness.core.errors import UserError, examples
from harness.core.results import NOT_NESTED, Attempt
from harness.parts.part import State
from harness.prediction.fits import Fits
from harness.prediction.node import Applicant, Batch, Node
from harness.recipes.base import Recipe
from harness.recipes.candidate import Candidate
from harness.recipes.carrying import carried_over
from harness.training.features import names_made_by
from harness.training.fitted import offset_among
from harness.training.nesting import Split
from harness.usercode.contents import Contents

if TYPE_CHECKING:
    from harness.session.workshop import Workshop
    from harness.training.crossval import CrossValidation


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained(Node):
    kind = "trained"
    recipe_type: ClassVar[type[Recipe]] = Candidate
    is_trained = True

    recipe: bytes  # pickled by value
    digest: str  # of the recipe
    versions: dict[str, str]  # of the libraries that fitted it
    imports: list[str]  # the installed packages that the recipe refers to
    outside: State | None = field(default_factory=dict)  # what users' code took from outside it; None in format 1
    groups: list[State] | None = None  # its fits, which are stored apart, and only for what must predict

    @cached_property
    def candidate(self) -> Candidate:
        return usercode.loads(self.recipe)

    @cached_property
    def may_leak(self) -> bool:
        """Our parts and the libraries' are fitted inside the folds. Users' code, or a frozen fit, may hold anything."""
        contents = Contents(self.candidate)
        return contents.has_users_code or any(name.startswith("sklearn.frozen") for name in contents.modules)

    def libraries(self) -> tuple[set[str], set[str]]:
        parts = [part for part in self.candidate.parts if not part.predicts_alone]
        return {name for part in parts for name in part.libraries}, set(self.imports)

    @cached_property
    def _fits(self) -> Fits:
        assert self.groups is not None
        merges = any(column.get("merges") for column in self.schema)
        return Fits(self.name, self.candidate, self.groups, self.task, merges)

    def load(self) -> None:
        fits = self._fits
        if self.outside and "rows" in self.outside:
            fits.require_same_results(self.outside)

    def predict(self, batch: Batch) -> np.ndarray:
        return self._fits.predict(batch)

    @classmethod
    def build(cls, recipe: Candidate, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        """Checks the candidate and works out its key. Nothing is trained yet."""
        return cls._applicant(workshop.cross_validation(recipe, inputs), inputs)

    @classmethod
    def _applicant(cls, training: "CrossValidation", inputs: Sequence[Node]) -> Applicant:
        recipe = training.candidate
        offset = offset_among(inputs, recipe)
        if offset is not None and not offset.attempt.calibrated:
            raise UserError(f"{offset.name} holds ranks or scores, which can't be an offset. Give it in inputs=.")
        can_be_nested = all(node.has_model for one in inputs for node in one.walk()) or training.data.folds.by_time
        tags: dict[str, Any] = recipe.tags
        return Applicant(
            Attempt("", training.key, marks=[] if can_be_nested else [NOT_NESTED], **tags),
            lambda: cls.of(training, inputs),
            training=training,
            params=_parameters(recipe) | {f"version.{name}": version for name, version in training.versions.items()},
            files={"libraries.json": json.dumps(training.versions, indent=1)},
        )

    @classmethod
    def of(cls, training: "CrossValidation", inputs: Sequence[Node] = ()) -> Self:
        """What a cross-validation trains, without its fits."""
        data, job = training.data, training.job
        return cls(
            task=data.target.task,
            inputs=tuple(inputs),
            schema=data.stored_schema(job.columns),
            hashes={name: data.column_hashes[name] for name in job.columns},
            recipe=job.recipe,
            digest=job.digest,
            versions=training.versions,
            imports=training.imports,
            outside=training.outside,
        )

    def renew(self, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        """It reads the columns that its recipe chooses now, new ones too."""
        names, recipe = list(workshop.data.frame), self.candidate
        columns = names if recipe.features else recipe.choose(names, strict=False)
        before, now = self.columns, columns
        if recipe.features and columns != self.columns:  # its own columns are those that the function makes
            now = recipe.choose(names_made_by(recipe.features, workshop.data.frame), strict=False)
            before = self.outside["made"].column_names if self.outside and "made" in self.outside else now
        recipe = carried_over(recipe, before, now)
        digest = self.digest if recipe is self.candidate else None
        return self._applicant(workshop.cross_validation(recipe, inputs, columns=columns, digest=digest), inputs)

    def replay(self, splits: Sequence[Split], workshop: "Workshop") -> list[np.ndarray]:
        return self._training(workshop).replay(splits)

    def with_fits(self, workshop: "Workshop", keep: bool) -> Self:
        """From its run, else from the cache, else fitted again. The paths of the files that it read are left behind."""
        groups = workshop.artifacts.fits(self.attempt, remake=lambda: self._fitted_again(workshop), keep=keep)
        outside = self.outside and {name: value for name, value in self.outside.items() if name != "files"}
        return replace(self, groups=groups, outside=outside)

    def _training(self, workshop: "Workshop") -> "CrossValidation":
        """Its cross-validation as it was, with the same checkpoints and seeds."""
        if changed := workshop.tables.changed_columns(self):
            raise UserError(
                f"{self.name} was vetted on columns that have since changed: {examples(changed)}. Vet it again."
            )
        table = workshop.tables.table_for(self)
        training = workshop.cross_validation(self.candidate, self.inputs, table, self.columns, self.digest)
        training.resume(self.attempt.key)
        return training

    def _fitted_again(self, workshop: "Workshop") -> list[State]:
        training = self._training(workshop)
        groups = training.models()
        if training.key_today != self.attempt.key:
            recorded, now = workshop.artifacts.predictions(self.attempt).oof, training.predictions().oof
            if not np.allclose(now, recorded, rtol=0, atol=1e-3 * np.nanstd(recorded) + 1e-12, equal_nan=True):
                raise UserError(
                    f"{self.name}'s fits weren't kept, and fitting it again gives other predictions: a library, or a "
                    "file that it reads, has changed. Vet it again."
                )
        return groups


def _parameters(candidate: Candidate) -> dict[str, Any]:
    """Its settings, as its MLflow run shows them."""
    params: dict[str, Any] = {"model": candidate.model.label, "seeds": candidate.seeds}
    for name, value in candidate.model.get_params().items():
        if value is not None:
            params[f"model.{name}"] = value
    for name in ("encoders", "resampler", "keep", "drop", "inputs", "offset", "final_fit"):
        if value := getattr(candidate, name):
            params[name] = list(value) if isinstance(value, tuple) else value
    if candidate.features:
        params["features"] = getattr(candidate.features, "__name__", "function")
    return params
