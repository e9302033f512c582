"""Looking into scikit-learn estimators: what they are made of, what input they want, and copying them for a fit."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np

from harness.core.errors import unknown
from harness.parts.part import Context

# Settings that go by the place or the name of a column, in scikit-learn, the boosters and imbalanced-learn.
_PER_COLUMN = (
    *(
        "monotonic_cst",
        "monotone_constraints",
        "monotone_constraint",
        "mc",
        "interaction_cst",
        "interaction_constraints",
    ),
    *("categorical_features", "categorical_feature", "cat_features", "text_features", "ignored_features"),
    *("feature_types", "feature_weights", "feature_contri", "max_bin_by_feature", "per_float_feature_quantization"),
    *("first_feature_use_penalties", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"),
)


class Input(Enum):
    """What an estimator is given."""

    SCALED = "finite, standardized numbers and one-hot categories"
    FINITE = "finite numbers on their own scale, and one-hot categories"
    AS_IS = "numbers as they are, missing ones too, and one-hot categories"
    TABLE = "the DataFrame"


def settings_of(estimator: Any) -> dict[str, Any]:
    return estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}


def children(estimator: Any) -> list[Any]:
    """The estimators among its settings: steps, members, and those that a search tries."""

    def among(value: Any) -> Iterator[Any]:
        if isinstance(value, Mapping):
            value = list(value.values())
        if isinstance(value, list | tuple):
            for item in value:
                yield from among(item)
        elif hasattr(value, "fit") and not isinstance(value, type) and not hasattr(value, "rvs"):
            yield value

    return list(among(settings_of(estimator)))


def walk(estimator: Any) -> Iterator[Any]:
    yield estimator
    for child in children(estimator):
        yield from walk(child)


def steps_of(estimator: Any) -> list[Any]:
    """A pipeline's steps with inner pipelines laid flat; any other estimator by itself."""
    if not hasattr(estimator, "steps"):
        return [estimator]
    return [inner for _, step in estimator.steps if hasattr(step, "fit") for inner in steps_of(step)]


def tags_of(estimator: Any) -> Any:
    """scikit-learn's tags; the defaults for an estimator that declares none."""
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    try:
        return get_tags(estimator)
    except AttributeError, TypeError:
        return get_tags(BaseEstimator())


def is_from(estimator: Any, library: str) -> bool:
    return type(estimator).__module__.partition(".")[0] == library


def is_sampler(estimator: Any) -> bool:
    return hasattr(estimator, "fit_resample") and not hasattr(estimator, "predict")


def tried_settings(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Each value that a search lists for a setting, with the setting's own name."""
    settings = settings_of(estimator)
    grids = settings.get("param_grid") or settings.get("param_distributions") or []
    if isinstance(grids, Mapping):
        grids = [grids]
    for grid in grids:
        for path, values in grid.items():
            if isinstance(values, list | tuple):
                yield from ((path.rpartition("__")[2], value) for value in values)


def column_selectors(estimator: Any) -> Iterator[Callable[[Any], Any]]:
    """The rules by which it picks columns from a DataFrame: scikit-learn's, skrub's or the user's own."""
    for part in walk(estimator):
        yield from (columns for *_, columns in getattr(part, "transformers", ()) if callable(columns))
        selectors = (value for value in settings_of(part).values() if is_from(value, "skrub"))
        yield from (selector.expand for selector in selectors if hasattr(selector, "expand"))


def per_column_settings(estimator: Any) -> dict[str, Any]:
    """Those that are set anywhere in the estimator."""
    settings = (item for part in walk(estimator) for item in (*settings_of(part).items(), *tried_settings(part)))
    defaults = ("from_dtype", "auto", "pairwise", "no_interactions")
    return {
        name: value
        for name, value in settings
        if (name in _PER_COLUMN and value is not None and not (isinstance(value, str) and value in defaults))
        or (name == "enable_categorical" and value)
    }


def takes_one_column(transformer: Any) -> bool:
    """Whether it takes a Series, as text vectorizers and skrub's encoders do."""
    first = steps_of(transformer)[0]
    tags = tags_of(first).input_tags
    return hasattr(first, "__single_column_transformer__") or (tags.string and not tags.two_d_array)


def takes_categories(transformer: Any) -> bool:
    tags = tags_of(transformer).input_tags
    # Neither category_encoders nor most users' own classes say so in their tags.
    return (
        tags.categorical or is_from(transformer, "category_encoders") or type(transformer).__name__.endswith("Encoder")
    )


def chooses_columns(transformer: Any) -> bool:
    from sklearn.compose import ColumnTransformer

    return isinstance(transformer, ColumnTransformer) or (
        is_from(transformer, "skrub") and not takes_one_column(transformer)
    )


def goes_by_place(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple | set | np.ndarray):
        return any(not isinstance(item, str) and (isinstance(item, bool) or goes_by_place(item)) for item in value)
    return not isinstance(value, bool)


def picks_by_place(estimator: Any) -> bool:
    """Whether a `ColumnTransformer` in it, or a setting by column, counts columns where it could name them."""
    from sklearn.compose import ColumnTransformer

    for part in walk(estimator):
        for _, _, columns in part.transformers if isinstance(part, ColumnTransformer) else ():
            picked = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns).tolist()
            if any(isinstance(one, int) for one in picked):
                return True
    return any(map(goes_by_place, per_column_settings(estimator).values()))


def input_of(estimator: Any) -> Input:
    """A wrapper is given what the estimators inside it would be, and a pipeline what its first steps need."""
    if per_column_settings(estimator):
        return Input.TABLE
    *steps, last = [
        step for step in steps_of(estimator) if not (is_sampler(step) and not tags_of(step).input_tags.categorical)
    ]
    tried_steps = [value for _, value in tried_settings(last) if hasattr(value, "transform")]
    # A step of the user's own sees names if it comes first, or if the steps before it hand on DataFrames.
    named_steps = steps if steps and _gives_tables(steps[0]) else steps[:1]
    if any(map(_reads_columns, [*steps, *tried_steps])) or any(map(_is_own_step, [*named_steps, *tried_steps])):
        return Input.TABLE
    inner = {input_of(child) for child in children(last) if hasattr(child, "predict") or hasattr(child, "steps")}
    if Input.TABLE in inner:
        return Input.TABLE
    if steps:
        return Input.AS_IS if _copes_with_missing(steps_of(estimator)) else Input.FINITE
    if inner == {Input.AS_IS} or not inner and tags_of(last).input_tags.allow_nan:
        # AdaBoost, for one, refuses missing values whatever is inside it.
        checks_itself = inner and not tags_of(last).input_tags.allow_nan and not any(map(_has_steps, walk(last)))
        samplers_cope = all(tags_of(step).input_tags.allow_nan for step in steps_of(estimator)[:-1])
        return Input.AS_IS if samplers_cope and not checks_itself else Input.FINITE
    if any(tags_of(part).input_tags.positive_only for part in walk(last)) or (inner and Input.SCALED not in inner):
        return Input.FINITE
    return Input.SCALED


def _gives_tables(step: Any) -> bool:
    # scikit-learn has no public way to read what `set_output` chose.
    return getattr(step, "_sklearn_output_config", {}).get("transform", "default") != "default"


def _has_steps(estimator: Any) -> bool:
    return hasattr(estimator, "steps")


def _reads_columns(step: Any) -> bool:
    from sklearn.pipeline import FeatureUnion

    parts = [part for part in walk(step) if not hasattr(part, "predict")]
    return any(
        isinstance(part, FeatureUnion) or chooses_columns(part) or takes_categories(part) or takes_one_column(part)
        for part in parts
    )


def _is_own_step(step: Any) -> bool:
    """Code of the user's or another library's may do anything with its columns."""
    from sklearn.preprocessing import FunctionTransformer

    if isinstance(step, FunctionTransformer):
        return not isinstance(step.func, np.ufunc)
    return not is_from(step, "sklearn")


def _copes_with_missing(steps: list[Any]) -> bool:
    for step in steps:
        if "missing_values" in settings_of(step):  # an imputer
            return True
        if not tags_of(step).input_tags.allow_nan:
            return False
    return True


def _cloned(estimator: Any) -> Any:
    from sklearn.base import clone

    try:
        return clone(estimator, safe=False)
    except RuntimeError:  # its constructor changes a parameter, as CatBoost's does with cat_features
        return copy.deepcopy(estimator)


def with_settings(estimator: Any, settings: dict[str, Any]) -> Any:
    """A copy with those settings, each of which it must have."""
    known = {*estimator.get_params(), *inspect.signature(type(estimator)).parameters} - {"kwargs"}
    misspelt = sorted(settings.keys() - known)
    if misspelt:
        raise unknown(f"parameter of {type(estimator).__name__} named", misspelt[0], known)
    changed = _cloned(estimator)
    changed.set_params(**settings)
    return changed


def seeded(estimator: Any, context: Context) -> Any:
    """A fresh copy that repeats with the seed, keeps to its share of the cores, and leaves no files behind."""
    estimator = _cloned(estimator)
    for part in walk(estimator):
        settings = settings_of(part)
        if "random_state" in settings and settings["random_state"] is None:
            part.set_params(random_state=context.seed)
        if is_from(part, "catboost"):  # it lists only the parameters that were given
            part.set_params(
                thread_count=context.threads, allow_writing_files=settings.get("allow_writing_files", False)
            )
    limit_threads(estimator, context.threads)
    return estimator


def limit_threads(estimator: Any, threads: int) -> None:
    for part in walk(estimator):
        settings = settings_of(part)
        # Unset, scikit-learn takes one core, and the boosters all of them.
        if "n_jobs" in settings and (settings["n_jobs"] is not None or is_from(part, "lightgbm")):
            part.set_params(n_jobs=threads)
