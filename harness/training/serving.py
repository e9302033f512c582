"""The loader that MLflow calls for an exported model."""

import pickle
from pathlib import Path
from typing import Any

import pandas as pd

from harness.tables.reading import read_table
from harness.training.predictor import Predictor


class ExportedStack:
    def __init__(self, path: str) -> None:
        self.predictor = Predictor(pickle.loads(Path(path).read_bytes()))

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.predictor.predict(read_table(model_input.reset_index(drop=True).infer_objects()))


def _load_pyfunc(path: str) -> ExportedStack:
    return ExportedStack(path)
