"""Recipes that the harness and the hand-written script both run, with every setting spelt out."""

import json

from benchmarks.measure import HERE, harness, python

_ENCODERS = {
    "native": "[]",
    "counts": "[encoders.Ordinal(), encoders.Count(min_levels=0)]",
    "target": "[encoders.Target()]",
    "one_hot": "[encoders.OneHot()]",
    "linear": "[encoders.OneHot()]",
}
_LIGHTGBM = {
    "n_estimators": 150,
    "learning_rate": 0.06,
    "num_leaves": 16,
    "min_child_samples": 100,
    "colsample_bytree": 0.6,
    "subsample": 0.8,
    "subsample_freq": 1,
    "reg_lambda": 5.0,
}
_XGBOOST = {
    "n_estimators": 120,
    "learning_rate": 0.1,
    "max_depth": 4,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "min_child_weight": 5,
}


def recipe(library, encoding, settings, **more):
    return {"library": library, "encoding": encoding, "settings": settings, **more}


TEN = {
    "lightgbm": recipe("LightGBM", "native", _LIGHTGBM),
    "logistic": recipe("Logistic", "linear", {"C": 0.01}),
    "xgboost": recipe("XGBoost", "counts", _XGBOOST),
    "lightgbm_target": recipe("LightGBM", "target", _LIGHTGBM),
    "lightgbm_shallow": recipe("LightGBM", "counts", _LIGHTGBM | {"num_leaves": 4, "learning_rate": 0.15}),
    "catboost": recipe("CatBoost", "target", {"n_estimators": 120, "learning_rate": 0.15, "depth": 6}),
    "xgboost_deep": recipe("XGBoost", "target", _XGBOOST | {"max_depth": 7, "n_estimators": 60}),
    "lightgbm_random": recipe("LightGBM", "counts", _LIGHTGBM | {"extra_trees": True, "learning_rate": 0.12}),
    "lightgbm_wide": recipe("LightGBM", "counts", _LIGHTGBM | {"num_leaves": 48, "n_estimators": 80}),
    "xgboost_sandwich": recipe(
        "XGBoost", "counts", _XGBOOST | {"n_estimators": 30, "learning_rate": 0.25, "max_depth": 3}, sandwich=True
    ),
}


def write_candidates(folder, recipes):
    for name, one in recipes.items():
        settings = one["settings"] | (
            {"library_defaults": True} if "n_estimators" in one["settings"] and one["library"] != "ExtraTrees" else {}
        )
        resampler = "resamplers.Sandwich()" if one.get("sandwich") else None
        (folder / "candidates" / f"{name}.py").write_text(
            "from harness import Candidate, encoders, models, resamplers\n"
            f"candidate = Candidate(models.{one['library']}(**{settings!r}), {_ENCODERS[one['encoding']]}, {resampler})"
        )


def init(folder, train, test=None, target="target"):
    train.to_parquet(folder / "train.parquet", index=False)
    options = ["--id", "id"] * ("id" in train) + ["--categorical", "*_cat"] * any(
        name.endswith("_cat") for name in train
    )
    if test is not None:
        test.to_parquet(folder / "test.parquet", index=False)
        options += ["--test", "test.parquet"]
    return harness(folder, "init", "train.parquet", "--target", target, *options, memory=len(train) > 100_000)


def by_hand(folder, recipes, target="target", memory=False):
    test = "test.parquet" if (folder / "test.parquet").exists() else "-"
    return python(folder, HERE / "by_hand.py", "train.parquet", test, target, json.dumps(recipes), memory=memory)
