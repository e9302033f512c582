"""The models of the `torch` extra: RealMLP and TabM, trained by pytabkit; and the pretrained TabICL."""

import inspect
import io
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.errors import UserError, unknown
from harness.core.folds import split_rows
from harness.core.target import Labels, Task
from harness.models.base import Model, Predict, as_outputs
from harness.parts.matrix import Matrix, fit_scaling, scaled
from harness.parts.part import Context, State
from harness.parts.torch import OnTorch, Pretrained

MOST_LEVELS = 1000  # of one category; rarer levels share the code of unseen ones


def _table(features: Matrix, scaling: State) -> pd.DataFrame:
    """Finite numbers, and categories whose levels are the same in any rows."""
    ready = scaled(features, scaling)
    numbers = Matrix(ready.rows, ready.numbers, sparse=ready.sparse).table(dense=True)
    table = pd.DataFrame(numbers).add_prefix("number ")
    for place, (codes, levels) in enumerate(zip(ready.codes, ready.levels)):
        kept = np.where(codes < MOST_LEVELS, codes, 0)
        table[f"category {place}"] = pd.Categorical.from_codes(kept, range(min(levels, MOST_LEVELS)))
    return table


def _predicting(estimator: Any, prepare: Callable[[Matrix], Any], state: State, task: Task) -> Predict:
    def predict(features: Matrix) -> np.ndarray:
        if task.kind != "regression":
            return estimator.predict_proba(prepare(features))[:, -task.outputs :]
        predicted = as_outputs(estimator.predict(prepare(features))).astype(np.float64)
        # Under these losses a logarithm is taken next, and squared error has fitted the mean.
        return np.maximum(predicted, state["mean"] / 20) if task.loss in ("poisson", "tweedie") else predicted

    return predict


def _estimator(module: Any, prefix: str, task: Task, ours: dict[str, Any], given: dict[str, Any]) -> Any:
    kind = getattr(module, prefix + ("Regressor" if task.kind == "regression" else "Classifier"))
    known = inspect.signature(kind).parameters
    for name in sorted(given.keys() - known.keys()):
        raise unknown(f"parameter of {kind.__name__} named", name, list(known))
    return kind(**ours | given)


class _Tabkit(OnTorch, Model):
    """What the two networks share.

    Args:
        **settings: Any parameter of pytabkit's class, such as `n_epochs`. The defaults are its tuned ones.
    """

    libraries = ("torch", "pytabkit")
    passes_on = True
    takes_weights = False
    min_count = 3
    PREFIX: ClassVar[str]
    FOR_CLASSES: ClassVar[dict[str, Any]] = {"val_metric_name": "cross_entropy"}  # by default they stop on accuracy

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        with warnings.catch_warnings():  # the libraries warn each other of deprecations, in every fit
            warnings.filterwarnings("ignore", module="torch|pytabkit|pytorch_lightning")
            return self._fit(features, target, context)

    def _fit(self, features: Matrix, target: Labels, context: Context) -> State:
        import pytabkit
        import torch

        logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)  # it would announce every fit
        ours = {"device": self._device(context.threads), "random_state": context.seed, "n_threads": context.threads}
        if target.task.kind != "regression":
            ours |= self.FOR_CLASSES
        estimator = _estimator(pytabkit, self.PREFIX, target.task, ours, self.extra)
        state: State = {"scaling": fit_scaling(features, standardize=False), "mean": float(target.y.mean())}
        inner = split_rows(target, 8, context.seed)
        stopping = inner.validation(len(inner) - 1) if len(inner) > 1 else None
        estimator.fit(_table(features, state["scaling"]), target.y, val_idxs=stopping)
        if self.gpu:
            self._move_to_cpu(estimator)
        saved = io.BytesIO()
        torch.save(estimator, saved)  # unlike a plain pickle, this can be loaded where there is no GPU
        return state | {"estimator": saved.getvalue()}

    def _move_to_cpu(self, estimator: Any) -> None:
        estimator.to("cpu")

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import torch

        estimator = torch.load(io.BytesIO(state["estimator"]), "cpu", weights_only=False)
        estimator.n_threads_ = threads
        return _predicting(estimator, lambda features: _table(features, state["scaling"]), state, task)


class RealMLP(_Tabkit):
    """RealMLP (Holzmüller and others, 2024), a network with tuned defaults. It takes minutes, and no row weights.

    The best epoch is chosen on an eighth of the training rows: other groups, or the latest rows.
    """

    PREFIX = "RealMLP_TD_"
    FOR_CLASSES = _Tabkit.FOR_CLASSES | {"use_ls": False}  # smoothed labels would pull probabilities to the middle


class TabM(_Tabkit):
    """TabM (Gorishniy and others, 2025), many networks that share their weights. It takes minutes, and no row weights.

    It stops early on an eighth of the training rows: other groups, or the latest rows.
    """

    PREFIX = "TabM_D_"

    def _move_to_cpu(self, estimator: Any) -> None:
        import torch

        for fitted in estimator.alg_interface_.sub_split_interfaces:  # the library's `to` is for RealMLP alone
            fitted.device_ = torch.device("cpu")


class TabICL(Pretrained, Model):
    """TabICL (Qu and others, 2025), a pretrained transformer that reads the training rows as it predicts.

    It suits tables of some thousands of rows, and takes no row weights. Its state holds the training rows, and whatever
    predicts with it needs the weights too.

    Args:
        most_rows: The most training rows that it reads; of more, a random sample. Time grows with the square of this.
        **settings: Any parameter of the `tabicl` package's estimators, such as `n_estimators`.
    """

    libraries = ("torch", "tabicl")
    passes_on = True
    takes_weights = False

    weights: str = "jingang/TabICL"
    most_rows: int = 20_000

    def _file_name(self, task: Task) -> str:
        usual = f"tabicl-{'regressor' if task.kind == 'regression' else 'classifier'}-v2-20260212.ckpt"
        return self.extra.get("checkpoint_version", usual)

    def _checkpoint(self, task: Task) -> Path:
        from huggingface_hub import hf_hub_download

        name = self._file_name(task)
        self._require_weights(name)
        try:
            return self._at_hand(name) or Path(hf_hub_download(self.weights, name))
        except OSError as error:
            raise UserError(f"{name} can't be downloaded from {self.weights}. Give a folder as weights.") from error

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        self._device(context.threads)
        order = context.rng.permutation(features.rows)
        if target.task.kind != "regression":  # every class must be among them
            firsts = np.unique(target.y[order], return_index=True)[1]
            order = np.append(order[firsts], np.delete(order, firsts))
        rows = order[: self.most_rows]
        state: State = {"scaling": fit_scaling(features, standardize=False), "mean": float(target.y.mean())}
        table = _table(features.take(rows), state["scaling"]).to_numpy(np.float32)
        return state | {"table": table, "y": target.y[rows], "seed": context.seed}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import tabicl
        import torch

        # All of its work is in predicting, so here the GPU is used wherever there is one.
        device = "cuda" if self.gpu and torch.cuda.is_available() else "cpu"
        ours = {"device": device, "random_state": state["seed"], "n_jobs": threads}
        ours |= {"model_path": self._checkpoint(task), "allow_auto_download": False}
        estimator = _estimator(tabicl, "TabICL", task, ours, self.extra).fit(state["table"], state["y"])
        return _predicting(
            estimator, lambda features: _table(features, state["scaling"]).to_numpy(np.float32), state, task
        )
