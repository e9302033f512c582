"""A part is a recipe with no fitted state: fitting returns plain data, which outlives any class of ours."""

import copy
import inspect
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from harness.core.cache import Cache
from harness.core.errors import NotApplicable, UserError, unknown
from harness.core.modules import is_users
from harness.core.target import KINDS, Task
from harness.parts.docstrings import with_inherited_args

State = dict[str, Any]


@dataclass(frozen=True)
class Context:
    """What a fit may use besides its rows. A fit repeats if it takes all of its randomness from here.

    Attributes:
        seed: The fit's own seed, for a library that takes one.
        threads: How many threads the fit may use.
        store: Where `once` keeps its results. Without one, it keeps nothing.
        rng: A numpy generator, made from `seed`.
    """

    seed: int = 0
    threads: int = 1
    store: Cache | None = None
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rng", np.random.default_rng(self.seed))

    def once[Made](self, key: str, make: Callable[[], Made]) -> Made:
        """What `make` gives, or gave before for this key and seed, in any fit of any candidate on this table.

        Args:
            key: A hash of all else that the result depends on.
            make: Gives something that can be pickled. It must not draw from `rng`, since it may not be called.
        """
        if self.store is None:
            return make()
        if kept := self.store.get(key, str(self.seed)):
            return pickle.loads(kept)
        made = make()
        self.store.put(key, str(self.seed), pickle.dumps(made))
        return made


class Part:
    """A model, an encoder or a resampler. It holds settings only: fitting returns a state, and never changes the part.

    Its settings are its annotated class attributes, given as keywords. One without a default is required. Annotate with
    `ClassVar` what is not a setting.

    Attributes:
        tasks: The kinds of task that it takes, among "binary", "multiclass" and "regression".
        libraries: The distributions that fitting needs, by the names that pip knows.
        predicts_alone: Whether predicting does without those libraries, so that an exported model needn't list them.
        passes_on: Whether keywords that are not settings are kept in `extra`, for its library. Otherwise they are
            refused.
        sees_own_values: Whether an encoder must get numbers that lie far from zero as they are. Otherwise their median
            is subtracted first, so that float32 can tell them apart.
    """

    tasks: ClassVar[tuple[str, ...]] = KINDS
    libraries: ClassVar[tuple[str, ...]] = ()
    predicts_alone: ClassVar[bool] = False
    passes_on: ClassVar[bool] = False
    sees_own_values: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.startswith("harness."):  # `python -OO` leaves no docstrings
            cls.__doc__ = with_inherited_args(cls)

    def __init__(self, **settings: Any) -> None:
        declared = self._declared()
        undeclared = sorted(settings.keys() - declared)
        if undeclared and not self.passes_on:
            raise unknown(f"parameter of {type(self).__name__} named", undeclared[0], declared)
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
        """Its settings by name, defaults included. `models.Sklearn` gives its estimator's.

        Args:
            deep: Ignored. It is there because scikit-learn's method has it.
        """
        return {name: getattr(self, name) for name in sorted(self._declared())} | self.extra

    def replace(self, **settings: Any) -> Self:
        """A copy with some settings changed.

        Args:
            **settings: The new values, by name. For a part that wraps a scikit-learn object, that object's parameters
                too.
        """
        changed = type(self)(**self.given | settings)
        changed.keep_defaults_of(self, settings)
        return changed

    def keep_defaults_of(self, other: "Part", but: Iterable[str] = ()) -> None:
        """Takes over the defaults that another part was made with, which its class may have changed since.

        Args:
            other: The part that this one is a copy of.
            but: Names of settings to leave as they are.
        """
        for name in self._declared().difference(but, other.given) & vars(other).keys():
            setattr(self, name, getattr(other, name))

    def check(self, task: Task) -> None:
        """Raises `NotApplicable` unless the part can run on this task and machine.

        Args:
            task: What is predicted.
        """
        if task.kind not in self.tasks:
            raise NotApplicable(f"{type(self).__name__} is for {' and '.join(self.tasks)} tasks, not {task.kind}.")

    @property
    def label(self) -> str:
        """What it is called in messages and in the record."""
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"


def own_copy(part: Part, value: Any) -> Any:
    """A copy for a part of the user's, which may change it. Rows are shared between fits, and ours never do."""
    return copy.deepcopy(value) if is_users(type(part).__module__) else value
