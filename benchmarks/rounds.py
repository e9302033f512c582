"""Two ways to give all folds one number of boosting rounds: a pilot fit (ours), or the other folds' curves."""

import time

import lightgbm
import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.tables import real
from harness import models
from harness.core.target import Labels, Task
from harness.models.booster import patience
from harness.parts.matrix import Matrix
from harness.parts.part import Context


def stopped(settings, table, y, rows, held, wait):
    curve = {}
    callbacks = [lightgbm.early_stopping(wait, verbose=False), lightgbm.record_evaluation(curve)]
    data = lightgbm.Dataset(table.iloc[rows], y[rows])
    booster = lightgbm.train(
        settings,
        data,
        3000,
        [data.create_valid(table.iloc[held], y[held])],
        callbacks=callbacks,
        keep_training_booster=True,
    )
    return booster, curve["valid_0"]["binary_logloss"]


def by_pilot(settings, table, y, folds):
    inner = list(StratifiedKFold(5, shuffle=True, random_state=1).split(y, y))[
        : 2 if np.bincount(y).min() < 5000 else 1
    ]
    counts = [
        stopped(settings, table, y, *split, patience(settings["learning_rate"]))[0].best_iteration for split in inner
    ]
    rounds = max(round(1.1 * np.exp(np.mean(np.log(counts)))), 10)
    return [
        (lightgbm.train(settings, lightgbm.Dataset(table.iloc[rows], y[rows]), rounds), rounds) for rows, _ in folds
    ]


def by_curves(settings, table, y, folds):
    boosters, curves = zip(
        *(stopped(settings, table, y, *split, 2 * patience(settings["learning_rate"])) for split in folds)
    )
    curves = np.array([curve[: min(map(len, curves))] for curve in curves])
    return [(booster, max(int((curves.sum(0) - own).argmin()) + 1, 10)) for booster, own in zip(boosters, curves)]


def _score(scheme, table, y):
    settings = models.LightGBM().parameters(Matrix(len(y)), Labels(Task("binary"), y), Context(0, 2))
    folds, started = list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y)), time.perf_counter()
    fits, seconds = scheme(settings, table, y, folds), time.perf_counter() - started
    scores = [
        roc_auc_score(y[held], booster.predict(table.iloc[held], num_iteration=rounds))
        for (booster, rounds), (_, held) in zip(fits, folds)
    ]
    return 2 * np.mean(scores) - 1, seconds


def run(bench):
    found = {by_pilot: [], by_curves: []}
    for name in ("porto_119k", "bemtpl97", "adult", "criteo_12k"):
        table, _, about = real(bench.data, name)
        y, table = (
            table.pop(about["target"]).to_numpy(),
            table.astype(dict.fromkeys(about["categorical"], "category")),
        )
        for scheme, results in found.items():
            results.append(_score(scheme, table, y))
    for scheme, results in found.items():
        shuffled = [
            _score(scheme, table[:2000], np.random.default_rng(seed).permutation(y[:2000]))[0] for seed in range(30)
        ]
        gini, seconds = np.mean(results, axis=0)
        bench.report(
            scheme.__name__,
            cv_gini=gini,
            seconds=seconds,
            shuffled_gini=np.mean(shuffled),
            shuffled_se=np.std(shuffled, ddof=1) / 30**0.5,
        )
