"""Candidates: recipes that say what to train, and hold nothing that was fitted."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from harness.core.errors import UserError, unknown
from harness.core.files import existing
from harness.core.target import Task
from harness.encoders import Encoder, Transformer
from harness.encoders.base import matching
from harness.models import Model, Sklearn
from harness.parts import usercode
from harness.parts.part import Part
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
class Candidate:
    """Features → keep and drop → encoders → resampler → model."""

    model: Any
    encoders: Sequence[Any] = ()
    resampler: Resampler | None = None
    keep: Sequence[str] | None = None
    drop: Sequence[str] = ()
    features: Callable[[Any], Any] | None = None  # DataFrame → DataFrame, each row by itself
    seeds: int = 1  # fits to average, each with its own seed
    space: Mapping[str, Any] = field(default_factory=dict)  # path → Optuna distribution, or list of choices
    name: str | None = None
    sklearn_config: Mapping[str, Any] | None = None  # by default, as `sklearn.set_config` has it when this is vetted

    def __post_init__(self) -> None:
        encoders = self.encoders if isinstance(self.encoders, list | tuple) else [self.encoders]
        wrapped = tuple(one if isinstance(one, Encoder) else Transformer(one) for one in encoders)
        object.__setattr__(self, "encoders", wrapped)
        if not isinstance(self.model, Model):
            object.__setattr__(self, "model", Sklearn(self.model))
        if not isinstance(self.resampler, Resampler | None):
            raise UserError(f"A resampler is one of harness.resamplers, such as Sandwich(), not {self.resampler!r}.")
        if self.seeds < 1:
            raise UserError(f"seeds counts the fits to average, so it is at least 1, not {self.seeds}.")

    @property
    def parts(self) -> list[Part]:
        inner = [one for encoder in self.encoders for one in getattr(encoder, "encoders", ())]
        return [self.model, *self.encoders, *inner, *([self.resampler] if self.resampler else [])]

    @property
    def raw(self) -> bool:
        """Whether the model gets the table itself."""
        return not self.encoders and self.model.takes_raw_columns()

    @property
    def labels(self) -> dict[str, str]:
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
        """The recipe in a file that `harness write` saved, with the code that it was vetted with."""
        return usercode.loads(existing(path).read_bytes())

    def keeps_table_order(self, names: Sequence[str]) -> bool:
        """Whether `keep` lists its columns in the order of `names`, so that a column's place is beyond doubt."""
        patterns = [self.keep] if isinstance(self.keep, str) else self.keep or ()
        listed = [name for pattern in patterns for name in names if name == pattern or fnmatchcase(name, pattern)]
        return not listed or list(dict.fromkeys(listed)) == [name for name in names if name in listed]

    def check(self, task: Task) -> None:
        for part in self.parts:
            part.check(task)

    def choose(self, names: Sequence[str]) -> list[str]:
        kept = list(names) if self.keep is None else matching(names, self.keep)
        dropped = set(matching(names, self.drop))
        chosen = [name for name in kept if name not in dropped]
        if not chosen:
            cause = "keep and drop leave no columns" if len(names) else "the table has no feature columns"
            raise UserError(f"There is nothing to train on: {cause}.")
        return chosen

    def with_params(self, params: Mapping[str, Any]) -> "Candidate":
        """A copy with settings changed by path: `model__num_leaves`, `encoders__0__smoothing`, `resampler`."""
        changed = self
        for path in sorted(params, key=lambda path: path.count("__")):  # whole parts before their settings
            head, _, rest = path.partition("__")
            if head not in (names := [one.name for one in fields(self)]):
                raise unknown("part of a candidate named", head, names)
            changed = replace(changed, **{head: _changed(getattr(changed, head), rest, params[path], path)})
        return changed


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


@dataclass(frozen=True)
class Blend:
    """A fixed-weight sum of other candidates' predictions, by name. Nothing is trained again."""

    weights: Mapping[str, float]
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping) or not self.weights:
            raise UserError('A blend takes names and weights, as in Blend({"lightgbm_base": 0.5, "rgf": 0.5}).')


@dataclass(frozen=True)
class Neutralized:
    """`base` less a share of its linear part, with the share chosen on held-out environments.

    The linear part is the candidate named by `subtract`, or else `base`'s projection onto `columns`.
    """

    base: str
    subtract: str | None = None
    columns: Sequence[str] = ("*",)
    strength: float | None = None  # given, it is used as it is
    name: str | None = None


Recipe = Candidate | Blend | Neutralized
