"""A part is a recipe with no fitted state: fitting returns plain data, which outlives any class of ours."""

import copy
import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from harness.core.errors import NotApplicable, UserError, unknown
from harness.core.modules import is_users
from harness.core.target import KINDS, Task

State = dict[str, Any]


@dataclass(frozen=True)
class Context:
    """What a fit may use besides its rows."""

    seed: int = 0
    threads: int = 1
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rng", np.random.default_rng(self.seed))


class Part:
    """Settings are the annotated class attributes with their defaults, given as keywords."""

    tasks: ClassVar[tuple[str, ...]] = KINDS
    libraries: ClassVar[tuple[str, ...]] = ()  # distributions that fitting needs
    predicts_alone: ClassVar[bool] = False  # whether predicting does without them
    passes_on: ClassVar[bool] = False  # whether other keywords go to the library, which knows their names
    sees_own_values: ClassVar[bool] = False  # whether numbers far from zero must reach it without their origin moved

    def __init__(self, **settings: Any) -> None:
        declared = self._declared()
        for name in () if self.passes_on else sorted(settings.keys() - declared):
            raise unknown(f"parameter of {type(self).__name__} named", name, declared)
        for name in sorted(declared):  # defaults too, so that a stored recipe keeps them when the class's change
            if name not in settings and not hasattr(self, name):
                raise UserError(f"{type(self).__name__} needs a value for {name}.")
            setattr(self, name, settings[name] if name in settings else getattr(self, name))
        self.given = settings
        self.extra = {name: value for name, value in settings.items() if name not in declared}

    @classmethod
    def _declared(cls) -> set[str]:
        hints = (item for base in cls.__mro__ for item in inspect.get_annotations(base).items())
        return {name for name, hint in hints if "ClassVar" not in str(hint)}

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(self._declared())} | self.extra

    def replace(self, **settings: Any) -> Self:
        """A copy with those settings changed."""
        changed = type(self)(**self.given | settings)
        changed.keep_defaults_of(self, settings)
        return changed

    def keep_defaults_of(self, other: "Part", but: Iterable[str] = ()) -> None:
        for name in self._declared().difference(but, other.given) & vars(other).keys():
            setattr(self, name, getattr(other, name))

    def check(self, task: Task) -> None:
        """Raises `NotApplicable` unless the part can run on this task and machine."""
        if task.kind not in self.tasks:
            raise NotApplicable(f"{type(self).__name__} is for {' and '.join(self.tasks)} tasks, not {task.kind}.")

    @property
    def label(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"


def own_copy(part: Part, value: Any) -> Any:
    """A copy for a part of the user's, which may change it. Rows are shared between fits, and ours never do."""
    return copy.deepcopy(value) if is_users(type(part).__module__) else value
