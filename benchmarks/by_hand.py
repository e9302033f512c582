"""The fair baseline: the loop that a competent user writes, with the same models and settings, logging to MLflow.

Usage: python by_hand.py TRAIN TEST|- TARGET RECIPES_JSON. It imports nothing of ours. Each recipe names a
library, its settings, an encoding and a resampler. Rounds are given, so it pays for no early stopping.
"""

import json
import os
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
CORES = os.cpu_count()


def encode(how, train, y, others):
    categories = [name for name in train if train[name].dtype == "category"]
    if how == "native":
        return [train, *others]
    if how == "counts":
        counts = {name: train[name].value_counts(sort=False).to_numpy(np.float32) for name in categories}
        return [
            table.assign(
                **{name: table[name].cat.codes for name in categories},
                **{f"{name}_n": counts[name][table[name].cat.codes] for name in categories},
            ).to_numpy(np.float32)
            for table in (train, *others)
        ]
    from sklearn import compose, impute, pipeline, preprocessing

    if how == "target":
        steps = [
            (
                preprocessing.TargetEncoder(target_type="binary", cv=StratifiedKFold(5, shuffle=True, random_state=0)),
                categories,
            )
        ]
        rest = "passthrough"
    else:
        steps = [(preprocessing.OneHotEncoder(handle_unknown="ignore", dtype=np.float32), categories)]
        rest = (
            pipeline.make_pipeline(impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
            if how == "linear"
            else "passthrough"
        )
    encoder = compose.make_column_transformer(*steps, remainder=rest)
    return [encoder.fit_transform(train, y), *map(encoder.transform, others)]


def estimator(library, settings):
    if library == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(**settings, n_jobs=CORES, verbosity=-1)
    if library == "XGBoost":
        from xgboost import XGBClassifier

        return XGBClassifier(**settings, n_jobs=CORES)
    if library == "CatBoost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(**settings, thread_count=CORES, verbose=False, allow_writing_files=False)
    if library == "ExtraTrees":
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier(**settings, n_jobs=CORES)
    return LogisticRegression(**settings)


def network(train, y, others):
    """The entity-embedding network as one writes it in Keras: built and compiled for each fold."""
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    categories = [name for name in train if train[name].dtype == "category"]
    numbers = train.drop(columns=categories)
    mean, spread = numbers.mean(), numbers.std()

    def inputs(table):
        scaled = ((table[numbers.columns] - mean) / spread).fillna(0).to_numpy(np.float32)
        return [scaled, *(table[name].cat.codes.to_numpy(np.int32) for name in categories)]

    given = [keras.Input((numbers.shape[1],)), *(keras.Input((), dtype="int32") for _ in categories)]
    sizes = [len(train[name].cat.categories) for name in categories]
    widths = [int(np.clip(np.sqrt(2 ** np.ceil(np.log2(size + 3))), 2, 10)) for size in sizes]
    vectors = [
        keras.layers.Embedding(size, width, embeddings_regularizer=keras.regularizers.L2(1e-3))(one)
        for size, width, one in zip(sizes, widths, given[1:])
    ]
    hidden = keras.layers.Dropout(0.3)(
        keras.layers.Dense(128, "relu")(keras.layers.Concatenate()([given[0], *vectors]))
    )
    model = keras.Model(
        given, keras.layers.Dense(1, "sigmoid", bias_initializer=keras.initializers.Constant(logit(y.mean())))(hidden)
    )
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, 10 * len(y) // 512)), "binary_crossentropy"
    )
    model.fit(inputs(train), y, batch_size=512, epochs=10, verbose=0)
    return [model.predict(inputs(table), batch_size=8192, verbose=0)[:, 0] for table in others]


def fit_fold(recipe, train, y, others, clock):
    if recipe["library"] == "EmbeddingNetwork":
        return network(train, y, others)
    train, *others = encode(recipe["encoding"], train, y, others)
    bags, shift = [slice(None)], 0.0
    if recipe.get("sandwich"):
        rare, common = np.flatnonzero(y == 1), np.random.default_rng(0).permutation(np.flatnonzero(y == 0))
        bags = [
            np.sort(np.append(part, rare)) for part in np.array_split(common, min(round(len(common) / len(rare)), 32))
        ]
        shift = np.log(len(bags))
    totals = [np.zeros(table.shape[0]) for table in others]
    for rows in bags:
        model = estimator(recipe["library"], recipe["settings"]).fit(train[rows], y[rows])
        for place, table in enumerate(others):
            started = time.perf_counter()
            totals[place] += expit(logit(model.predict_proba(table)[:, 1]) - shift) / len(bags)
            clock["test"] += (time.perf_counter() - started) * place
    return totals


def logits(columns):
    return logit(np.clip(np.column_stack(columns), 1e-6, 1 - 1e-6))


def main(train_file, test_file, target, recipes):
    import mlflow

    warnings.simplefilter("ignore")
    mlflow.set_tracking_uri("sqlite:///by_hand.db")
    train = pd.read_parquet(train_file)
    y, train = train.pop(target).to_numpy(), train.drop(columns="id", errors="ignore")
    train = train.astype({name: "category" for name in train if name.endswith("_cat") or train[name].dtype == "str"})
    test = [] if test_file == "-" else [pd.read_parquet(test_file)[train.columns].astype(train.dtypes.to_dict())]
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    members, member_tests, best, clock = [], [], 0.0, {"test": 0.0, "selector": 0.0}
    for name, recipe in json.loads(recipes).items():
        oof, tests = np.zeros(len(y)), []
        for rows, held in folds:
            oof[held], *predicted = fit_fold(recipe, train.iloc[rows], y[rows], [train.iloc[held], *test], clock)
            tests += predicted
        started = time.perf_counter()
        rho = max((spearmanr(member, oof).statistic for member in members), default=0)
        after = (
            2 * cross_val_score(LogisticRegression(), logits([*members, oof]), y, cv=folds, scoring="roc_auc").mean()
            - 1
        )
        score = float(np.mean([2 * roc_auc_score(y[held], oof[held]) - 1 for _, held in folds]))
        clock["selector"] += time.perf_counter() - started
        np.save(f"{name}.npy", oof)
        with mlflow.start_run(run_name=name):
            mlflow.log_params(recipe["settings"])
            mlflow.log_metrics({"score": score, "gain": after - best, "rho": rho})
            mlflow.log_artifact(f"{name}.npy")
        if after > best:
            best, members, member_tests = (
                after,
                [*members, oof],
                [*member_tests, np.mean(tests, axis=0) if test else None],
            )
        print(json.dumps({"candidate": name, "score": score}))
    if test:
        final = LogisticRegression().fit(logits(members), y).predict_proba(logits(member_tests))[:, 1]
        pd.DataFrame({target: final}).to_csv("by_hand.csv", index_label="id")
    print(json.dumps({"stack": best} | clock))


if __name__ == "__main__":
    main(*sys.argv[1:])
