"""Getting row weights and groups to the parts of a scikit-learn estimator that use them."""

import inspect
from typing import Any

import numpy as np

from harness.parts.estimators import children, is_sampler, settings_of, steps_of, walk


def _predictors(estimator: Any) -> list[Any]:
    """The models that a wrapper fits. A frozen one is fitted already."""
    if hasattr(estimator, "__sklearn_is_fitted__") and type(estimator).__name__ == "FrozenEstimator":
        return []
    return [child for child in children(estimator) if hasattr(child, "predict")]


def _takes_weights(estimator: Any, method: str = "fit") -> bool:
    return hasattr(estimator, method) and "sample_weight" in inspect.signature(getattr(estimator, method)).parameters


def can_weigh(estimator: Any) -> bool:
    """Whether weights would reach every model inside. A sampler makes rows that have none."""
    from sklearn.ensemble import BaggingClassifier, BaggingRegressor

    *steps, last = steps_of(estimator)
    if any(map(is_sampler, steps)):
        return False
    if isinstance(last, BaggingClassifier | BaggingRegressor):  # it draws rows by their weight
        return _takes_weights(last)
    inner = _predictors(last)
    passes_on = any(one.kind is one.VAR_KEYWORD for one in inspect.signature(last.fit).parameters.values())
    return (_takes_weights(last) or (bool(inner) and passes_on)) and all(map(can_weigh, inner))


def fit(estimator: Any, inputs: Any, y: np.ndarray, weight: np.ndarray | None, groups: np.ndarray | None) -> None:
    """Fits with the weights going to the models and scorers inside, and the groups to splitters that ask for them."""
    import sklearn

    metadata = {} if weight is None else {"sample_weight": weight.copy()}
    if groups is not None and any(_splits_by_group(settings_of(part).get("cv")) for part in walk(estimator)):
        metadata["groups"] = groups.copy()
    if not metadata:
        estimator.fit(inputs, y)
    elif "groups" in metadata or _needs_routing(estimator, sklearn.get_config()["enable_metadata_routing"]):
        with sklearn.config_context(enable_metadata_routing=True):
            _request_weights(estimator, weight is not None)
            estimator.fit(inputs, y, **metadata)
    else:
        estimator.fit(inputs, y, **{f"{_prefix(estimator)}sample_weight": metadata["sample_weight"]})


def _splits_by_group(splitter: Any) -> bool:
    return hasattr(splitter, "get_metadata_routing") and bool(
        splitter.get_metadata_routing().consumes("split", ["groups"])
    )


def _needs_routing(estimator: Any, is_enabled: bool) -> bool:
    """Routing reaches every depth, but not every estimator has it. Without it, weights stop at an inner pipeline."""
    if not children(estimator):
        return False
    last = steps_of(estimator)[-1]
    parts = [part for part in walk(last) if hasattr(part, "predict")]
    all_route = all(hasattr(part, "get_metadata_routing") for part in parts)
    return is_enabled or (all_route and not all(map(_takes_weights, parts)))


def _prefix(estimator: Any) -> str:
    """What leads a fit parameter to a pipeline's last step."""
    if not hasattr(estimator, "steps"):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_prefix(step)}"


def _request_weights(estimator: Any, wanted: bool) -> None:
    """Models ask for weights and transformers don't, unless the user has said what they ask for."""
    from sklearn.metrics import get_scorer

    is_unset = "_metadata_request" not in vars(estimator)
    for method in ("fit", "score"):
        if is_unset and hasattr(estimator, f"set_{method}_request") and _takes_weights(estimator, method):
            getattr(estimator, f"set_{method}_request")(sample_weight=wanted)

    def weighted(scoring: Any) -> Any:
        if isinstance(scoring, list | tuple | dict):
            names = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
            return {name: weighted(one) for name, one in names.items()}
        scorer = get_scorer(scoring)
        can_ask = hasattr(scorer, "set_score_request") and "_metadata_request" not in vars(scorer)
        return scorer.set_score_request(sample_weight=wanted) if can_ask else scorer

    if settings_of(estimator).get("scoring") is not None and hasattr(estimator, "cv"):
        estimator.scoring = weighted(estimator.scoring)
    transformers = [step for _, step in getattr(estimator, "steps", ())[:-1]]
    for child in children(estimator):
        is_model = hasattr(child, "predict") and not any(child is step for step in transformers)
        _request_weights(child, wanted and is_model)
