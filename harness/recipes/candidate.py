"""The recipe of a candidate that is trained here."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from harness import usercode
from harness.core.errors import NotApplicable, UserError, unknown
from harness.core.files import existing
from harness.core.target import Task
from harness.encoders import Encoder, Transformer
from harness.encoders.base import matching
from harness.models import Model, Sklearn
from harness.parts.part import Part
from harness.recipes.base import Recipe
from harness.resamplers import Resampler

# Those of scikit-learn's global settings that change what an estimator does.
SKLEARN_DEFAULTS = {
    "transform_output": "default",
    "enable_metadata_routing": False,
    "assume_finite": False,
    "skip_parameter_validation": False,
    "array_api_dispatch": False,
    "sparse_interface": "spmatrix",
}


@dataclass(frozen=True)
class Candidate(Recipe):
    """What to train: features → keep and drop → inputs → encoders → resampler → model.

    Args:
        model: One of `harness.models`, or any scikit-learn estimator.
        encoders: Any of `harness.encoders`, or scikit-learn transformers. Their outputs are put side by side, and
            columns that none takes reach the model as they are.
        resampler: One of `harness.resamplers`.
        keep: The columns to train on, as names or globs; all by default. With `inputs` it may be empty.
        drop: Columns to leave out, as names or globs.
        features: A function from a DataFrame to a DataFrame, which must treat each row by itself.
        seeds: How many fits to average in each fold, each with its own seed.
        space: For `tune`: the path of each setting, as in `with_params`, with an Optuna distribution or a list.
        name: What it is recorded under. By default its file's name, or its model's.
        sklearn_config: scikit-learn's global settings for its estimators. By default, as they are when it is vetted.
        inputs: Names of other candidates, whose predictions join the columns as `prediction(NAME)`.
        offset: The name of a candidate to start from, so that the model learns only what that one leaves.
        places: The columns that a booster's or forest's settings by column count among; by default its own. `refit`
            sets them, so that such a setting stays on its column when others come and go.
        final_fit: Whether to fit once more, on all rows. New rows are then predicted half by that fit, and half by the
            folds'. No CV score can show its gain. With time it changes nothing, as such a fit always predicts alone.
    """

    model: Any
    encoders: Sequence[Any] = ()
    resampler: Resampler | None = None
    keep: Sequence[str] | None = None
    drop: Sequence[str] = ()
    features: Callable[[Any], Any] | None = None
    seeds: int = 1
    space: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    sklearn_config: Mapping[str, Any] | None = None
    inputs: Sequence[str] = ()
    offset: str | None = None
    places: Sequence[str] = ()
    final_fit: bool = False

    def __post_init__(self) -> None:
        wrapped = [one if isinstance(one, Encoder) else Transformer(one) for one in _listed(self.encoders)]
        object.__setattr__(self, "encoders", tuple(wrapped))
        if not isinstance(self.model, Model):
            object.__setattr__(self, "model", Sklearn(self.model))
        if not isinstance(self.resampler, Resampler | None):
            raise UserError(f"A resampler is one of harness.resamplers, such as Sandwich(), not {self.resampler!r}.")
        if self.seeds < 1:
            raise UserError(f"seeds counts the fits to average, so it is at least 1, not {self.seeds}.")
        inputs = _listed(self.inputs or ())
        if not all(isinstance(name, str) for name in inputs) or not isinstance(self.offset, str | None):
            raise UserError(
                'inputs and offset take names of candidates, as in inputs=["rgf", "catboost_base"] or '
                'offset="logistic_base". Vet a recipe under a name first.'
            )
        object.__setattr__(self, "inputs", tuple(dict.fromkeys(inputs)))

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of its inputs, then of its offset unless that is among them."""
        if self.offset is None or self.offset in self.inputs:
            return tuple(self.inputs)
        return (*self.inputs, self.offset)

    @property
    def label(self) -> str:
        """Its model's."""
        return str(self.model.label)

    @property
    def parts(self) -> list[Part]:
        """Its model, its encoders with those inside them, and its resampler."""
        parts = [self.model, *self.encoders]
        for encoder in self.encoders:
            parts += getattr(encoder, "encoders", ())
        if self.resampler:
            parts.append(self.resampler)
        return parts

    @property
    def raw(self) -> bool:
        """Whether the model gets the table itself."""
        return not self.encoders and self.model.takes_raw_columns()

    @property
    def tags(self) -> dict[str, str]:
        """The three sources of diversity, as MLflow and the report group them."""
        return {
            "family": self.model.label,
            "encoding": "+".join(encoder.label for encoder in self.encoders) or "Native",
            "resampler": self.resampler.label if self.resampler else "none",
        }

    @property
    def uses_sklearn(self) -> bool:
        """Whether it holds an estimator or a transformer of the user's choosing."""
        return any(isinstance(part, Sklearn | Transformer) for part in self.parts)

    def configured(self) -> AbstractContextManager[Any]:
        """The scikit-learn settings that its estimators run under, whatever this process has."""
        if not self.uses_sklearn:
            return nullcontext()
        import sklearn

        known = sklearn.get_config()
        settings = SKLEARN_DEFAULTS | dict(self.sklearn_config or {})
        return sklearn.config_context(**{name: value for name, value in settings.items() if name in known})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Candidate":
        """The recipe in a file that `harness write` saved, with the code that it was vetted with.

        Args:
            path: The `.pkl` file in `candidates/`.
        """
        return usercode.loads(existing(path).read_bytes())

    def keeps_table_order(self, names: Sequence[str]) -> bool:
        """Whether `keep` lists its columns in the order of `names`, so that a column's place is beyond doubt.

        Args:
            names: The table's columns.
        """
        patterns = [] if self.keep is None else _listed(self.keep)
        listed = [name for pattern in patterns for name in names if name == pattern or fnmatchcase(name, pattern)]
        return not listed or list(dict.fromkeys(listed)) == [name for name in names if name in listed]

    def check(self, task: Task) -> None:
        """Raises `NotApplicable` unless it can be trained for this task, on this machine.

        Args:
            task: The workspace's.
        """
        for part in self.parts:
            part.check(task)
        if self.offset is None or self.model.starts_from_scores(task):
            return
        if task.loss in ("squared", "squared_log", "absolute") and not self.model.takes_negative_labels():
            raise NotApplicable(
                f"For this task offset= fits the residuals, and this {self.label}'s objective takes no negative ones. "
                f"Use its usual objective, or inputs=[{self.offset!r}]."
            )
        if task.kind == "multiclass":
            raise NotApplicable(
                f"With several classes, offset= needs a booster under its usual objective, not this {self.label}. "
                f"Use inputs=[{self.offset!r}] instead."
            )
        if task.loss in ("binary", "poisson", "tweedie") and not self.model.can_weigh():
            raise NotApplicable(
                f"For this task offset= needs row weights, which {self.label} can't take. "
                f"Use inputs=[{self.offset!r}] instead."
            )

    def choose(self, names: Sequence[str], strict: bool = True) -> list[str]:
        """Those of the table's columns that `keep` and `drop` leave.

        Args:
            names: The table's columns.
            strict: Whether it is a mistake to name one that isn't among them.
        """
        inputs = [f"prediction({name})" for name in self.inputs]  # they are always kept, so `keep` may name them

        def matched(patterns: str | Sequence[str], ignored: Collection[str] = ()) -> list[str]:
            if not strict:
                return [
                    name for name in names if any(name == one or fnmatchcase(name, one) for one in _listed(patterns))
                ]
            return matching(names, [pattern for pattern in _listed(patterns) if pattern not in ignored])

        kept = list(names) if self.keep is None else matched(self.keep, ignored=inputs)
        dropped = set(matched(self.drop))
        chosen = [name for name in kept if name not in dropped]
        if not chosen and not self.inputs:
            cause = "keep and drop leave no columns" if len(names) else "the table has no feature columns"
            raise UserError(f"There is nothing to train on: {cause}.")
        return chosen

    def with_params(self, params: Mapping[str, Any]) -> "Candidate":
        """A copy with some settings changed.

        Args:
            params: Each new value by its path, such as `model__num_leaves`, `encoders__0__smoothing` or `resampler`.
        """
        changed = self
        for path in sorted(params, key=lambda path: path.count("__")):  # whole parts before their settings
            head, _, rest = path.partition("__")
            if head not in (names := [one.name for one in fields(self)]):
                raise unknown("part of a candidate named", head, names)
            changed = replace(changed, **{head: _changed(getattr(changed, head), rest, params[path], path)})
        return changed


def _listed(given: Any) -> list[Any]:
    """A setting that takes one value or several, as a list."""
    if isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "fit"):
        return [given]
    return list(given)


def _changed(old: Any, rest: str, value: Any, path: str) -> Any:
    if not rest:
        return value
    if old is None:  # a setting of a resampler, in a trial that has none
        return None
    if isinstance(old, Part):
        return old.replace(**{rest: value})
    place, _, rest = rest.partition("__")
    if not place.isdigit() or int(place) >= len(old):
        raise UserError(f"{path!r} names no setting. Encoders go by position, as in encoders__0__smoothing.")
    return [_changed(item, rest, value, path) if index == int(place) else item for index, item in enumerate(old)]
