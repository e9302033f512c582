"""The loader that MLflow calls for an exported model."""

import pickle
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.prediction.predictor import Predictor
from harness.tables.reading import Reading, Table

_SERVED_CSV = "served_csv"


class ExportedStack:
    """Reads every row in the stored spelling, so that no row bears on another."""

    def __init__(self, path: str) -> None:
        self.predictor = Predictor.from_stored(pickle.loads(Path(path).read_bytes()))

    def get_raw_model(self) -> "ExportedStack":
        return self

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """`params` may hold `unfamiliar` and `flag_unfamiliar`; by default they are as they were at export."""
        settings = self.predictor.layout.settings | (params or {})
        if settings["unfamiliar"] not in ("warn", "refuse", "ignore"):
            raise UserError(f"`unfamiliar` must be warn, refuse or ignore, not {settings['unfamiliar']!r}.")
        table = Table(_as_rows(model_input), Reading(decimal=settings["decimal"], day_first=settings["day_first"]))
        if isinstance(model_input, pd.DataFrame) and model_input.attrs.get(_SERVED_CSV):
            table.delimiter = ","
        intake = self.predictor.intake(table, rows_alone=True)
        (output,) = self.predictor.outputs(intake, settings["unfamiliar"], settings["flag_unfamiliar"])
        return output


def _as_rows(model_input: Any) -> Any:
    """MLflow's JSON formats also give one row as a dictionary, and columns as arrays of any shape."""
    if isinstance(model_input, dict):
        return {name: cells if isinstance(cells, list) else np.atleast_1d(cells) for name, cells in model_input.items()}
    if isinstance(model_input, str):  # a table takes text for a path, which a request must never name
        raise UserError("The model takes rows, such as a DataFrame, not text.")
    return model_input


def _pass_rows_untouched(names: list[str]) -> None:
    """MLflow has no setting for this, and no signature can say it.

    Left alone, it refuses a name in another letter case, and reads served CSV with pandas' guesses, so that the
    code 12E3 is a number in one batch and text in the next. Other models in the process are not affected.
    """
    model_class = sys.modules["mlflow.pyfunc"].PyFuncModel
    predict = model_class.predict

    @wraps(predict)
    def predict_untouched(model: Any, data: Any, params: Any = None) -> Any:
        if model.loader_module == __name__ and hasattr(model._model_impl, "get_raw_model"):
            return model.get_raw_model().predict(data, params)
        return predict(model, data, params)

    if not hasattr(predict, "passes_rows_untouched"):
        predict_untouched.passes_rows_untouched = True  # type: ignore[attr-defined]
        model_class.predict = predict_untouched
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        server.parse_csv_input = _as_text_for(names, server.parse_csv_input)  # type: ignore[attr-defined]


def _as_text_for(names: list[str], parse: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    def parse_csv_input(csv_input: Any, schema: Any = None) -> pd.DataFrame:
        if schema is None or schema.input_names() != names:
            return parse(csv_input, schema)
        rows = pd.read_csv(csv_input, dtype="str", keep_default_na=False, na_values=[""], index_col=False)
        rows.attrs[_SERVED_CSV] = True
        return rows

    return parse_csv_input


def _load_pyfunc(path: str) -> ExportedStack:
    stack = ExportedStack(path)
    identifier = stack.predictor.layout.id
    _pass_rows_untouched([*([identifier] if identifier else []), *stack.predictor.columns])
    return stack
