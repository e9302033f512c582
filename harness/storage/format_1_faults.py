"""Members that format 1 trained otherwise than their recipe says. They are named, and never predict."""

from collections.abc import Iterator
from typing import Any

from harness import usercode
from harness.core.errors import UserError
from harness.core.target import Task
from harness.encoders import Native
from harness.models import CatBoost, LightGBM, Sklearn, XGBoost
from harness.models.booster import Booster
from harness.parts import estimators
from harness.parts.part import State
from harness.prediction.node import Node
from harness.prediction.trained import Trained

_BY_PLACE = (
    *("monotone_constraints", "interaction_constraints", "feature_contri", "max_bin_by_feature", "monotonic_cst"),
    *("cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled", "ignored_features", "first_feature_use_penalties"),
    *("per_object_feature_penalties", "per_float_feature_quantization", "per_feature_ctr", "feature_weights"),
)
_IGNORED = {XGBoost: ("missing", "feature_weights", "feature_types"), LightGBM: ("categorical_feature",)}


def require_sound(node: Node) -> None:
    """Takes any node that has been given its fits."""
    if not isinstance(node, Trained) or node.outside is not None or not node.groups:
        return
    if fault := next(_faults(node.candidate, node.groups[0], node.task), None):
        name = node.name
        raise UserError(
            f"{name} was trained by harness 0.1.0, which {fault}. To renew it, run `harness write {name}`, then "
            f"`harness remove {name}` if it is a member, and vet the written file."
        )


def _faults(candidate: Any, group: State, task: Task) -> Iterator[str]:
    model, encoding = candidate.model, usercode.loads(group["encoding"])
    state = usercode.loads(group["fits"][0]["model"]) or {}
    if "labels" in state or "link" in state:  # it has been fitted again since
        return
    kinds = list(encoding["kinds"].values())
    kept_places = (
        all(type(one) is Native for one in candidate.encoders)
        and kinds == sorted(kinds, reverse=True)
        and "date" not in kinds
    )
    if isinstance(model, Sklearn):
        yield from _of_estimator(model, state, kinds == ["number"] * len(kinds) and not candidate.encoders)
        return
    given = model.users_parameters() if isinstance(model, Booster) and model.extra else model.extra
    if not kept_places:
        yield from (f"put its {name} on other columns" for name in _BY_PLACE if name in given)
    yield from (
        f"ignored its {name}"
        for name in _IGNORED.get(type(model), ())
        if given.get(name, "auto") != "auto" and given[name] == given[name]
    )
    if (
        isinstance(model, Booster)
        and given.keys() & {"objective", "loss_function"}
        and _read_wrongly(model, state, task)
    ):
        yield f"read the scores of its objective {model.objective_name(task)!r} on the wrong scale"


def _read_wrongly(model: Booster, state: State, task: Task) -> bool:
    from harness.models.bitmask import BitmaskForest

    task = Task("squared") if task.loss == "squared_log" else task
    try:
        link = model.objective(task).link
    except UserError:
        return True
    of_task = {"binary": "logit", "multiclass": "softmax", "poisson": "log", "tweedie": "log"}.get(
        task.loss, "identity"
    )
    if isinstance(model, CatBoost) or (isinstance(model, LightGBM) and BitmaskForest.parse(state["text"])):
        return link != of_task
    out_of_range = task.kind != "regression" and link in ("identity", "log")
    return out_of_range or model.objective_name(task) in ("binary:logitraw", "multi:softmax")


def _of_estimator(model: Sklearn, state: State, kept_places: bool) -> Iterator[str]:
    got_matrix = state.get("scaling") is not None
    if got_matrix and any(map(estimators.chooses_columns, estimators.walk(model.estimator))):
        yield "gave its ColumnTransformer an encoded matrix in place of the table"
    if got_matrix and not (kept_places and not any(state["scaling"]["gaps"])):
        by_place = estimators.per_column_settings(model.estimator).keys() - {"enable_categorical"}
        yield from (f"put its {name} on other columns" for name in by_place)
