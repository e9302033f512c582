"""One AutoGluon fit. Runs in AutoGluon's own environment, so it imports nothing of ours.

Usage: python autogluon_fit.py TRAIN HELD TARGET TASK SECONDS OUT.npz
"""

import sys
import tempfile
import time

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}


def main(train_file: str, held_file: str, target: str, task: str, seconds: str, out: str) -> None:
    train, held = pd.read_parquet(train_file), pd.read_parquet(held_file).drop(columns=target)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        predictor = TabularPredictor(target, task, eval_metric=METRICS[task], path=folder, verbosity=0).fit(
            train,
            time_limit=float(seconds),
            presets="best_quality_v150",
            num_bag_folds=5,
            num_stack_levels=0,
            dynamic_stacking=False,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        elapsed = time.perf_counter() - started
        if task == "regression":
            predicted = predictor.predict(held).to_frame()
        else:
            classes = sorted(train[target].unique())
            predicted = predictor.predict_proba(held)[classes[1:] if task == "binary" else classes]
    np.savez(out, predicted=predicted.to_numpy(), seconds=elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
