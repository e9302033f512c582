"""The three boosters against their own libraries: the same numbers for the same rows and settings, or a refusal."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit, softmax

from harness import Candidate, UserError, encoders, models
from tests.support import gini, make_table, out_of_fold

ROUNDS = 8
TASKS = {"binary": {}, "multiclass": {}, "regression": {}, "counts": {"task": "regression", "metric": "poisson"}}
LEAVES_CITY_OUT, SPARSE = {"drop": ["city"]}, {"encoders": [encoders.OneHot()]}


@pytest.fixture(scope="module")
def cases(new_workspace):
    made = {}
    for task, options in TASKS.items():
        table = make_table(900, task=task)[["city", "a", "b", "c", "y"]]
        table["b"] = table["b"].mask(table.index % 4 == 0, 0.0)  # zeros, beside c's missing values
        made[task] = new_workspace(table, folds=2, **options), table
    return made


def library_predicts(model, settings, table, rows, held, sparse):
    """The library's own estimator, on columns that pandas prepares."""
    X = table[["a", "b", "c"]].astype("float32")
    if sparse:
        cities = table["city"][rows].str.lower().value_counts().sort_index().sort_values(ascending=False, kind="stable")
        X = X.assign(
            other=0.0, **{f"city{n}": 1.0 * (table["city"].str.lower() == city) for n, city in enumerate(cities.index)}
        )
    is_amount = table["y"].dtype.kind == "f" or table["y"].nunique() > 3
    y = table["y"] if is_amount else table["y"].astype("category").cat.codes
    classifier, regressor, quiet = {
        models.LightGBM: (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor, {"verbosity": -1, "n_jobs": 1}),
        models.XGBoost: (xgboost.XGBClassifier, xgboost.XGBRegressor, {"n_jobs": 1}),
        models.CatBoost: (
            catboost.CatBoostClassifier,
            catboost.CatBoostRegressor,
            {"verbose": 0, "allow_writing_files": False},
        ),
    }[model]
    estimator = (regressor if is_amount else classifier)(n_estimators=ROUNDS, **quiet | settings).fit(X[rows], y[rows])
    return estimator.predict(X[held]) if is_amount else estimator.predict_proba(X[held])


def compare(cases, task, model, settings, sparse=False, theirs=None, after=lambda values: values):
    workspace, table = cases[task]
    held = workspace.folds()["fold"].to_numpy() == 0
    common = (
        {"random_state": 3, "learning_rate": 0.2}
        if not {"eta", "shrinkage_rate"} & settings.keys()
        else {"random_state": 3}
    )
    candidate = Candidate(
        model(library_defaults=True, n_estimators=ROUNDS, **common | settings), **SPARSE if sparse else LEAVES_CITY_OUT
    )
    ours = out_of_fold(workspace, candidate, [0])[held]
    expected = np.asarray(after(library_predicts(model, common | (theirs or settings), table, ~held, held, sparse)))
    expected = expected.reshape(len(expected), -1)[:, -ours.shape[1] :]
    if task == "counts":
        expected = np.maximum(expected, table["y"].mean() / 1000)
    assert ours == pytest.approx(expected, rel=2e-4, abs=2e-5)


def shares(values):
    return values / values.sum(axis=1, keepdims=True)


AMOUNTS = {
    models.LightGBM: [
        {"objective": name}
        for name in ["regression", "regression_l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie"]
    ],
    models.XGBoost: [
        *(
            {"objective": f"reg:{name}"}
            for name in ["squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror", "gamma", "tweedie"]
        ),
        {"objective": "count:poisson"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.7},
    ],
    models.CatBoost: [
        {"loss_function": name}
        for name in [
            "RMSE",
            "MAE",
            "MAPE",
            "Poisson",
            "Quantile:alpha=0.7",
            "Lq:q=3",
            "Huber:delta=1",
            "Expectile:alpha=0.3",
            "LogCosh",
            "Tweedie:variance_power=1.3",
        ]
    ],
}
CLASSES = {
    "binary": [
        (models.LightGBM, {"objective": "binary", "sigmoid": 2}),
        (models.LightGBM, {"objective": "cross_entropy"}),
        (models.XGBoost, {"objective": "binary:logistic"}),
        (models.XGBoost, {"objective": "reg:logistic"}),
        (models.CatBoost, {"loss_function": "Logloss"}),
        (models.CatBoost, {"loss_function": "CrossEntropy"}),
        (models.CatBoost, {"loss_function": "MultiClass"}),
        (models.CatBoost, {"loss_function": "Focal:focal_alpha=0.4;focal_gamma=2"}),
    ],
    "multiclass": [
        (models.LightGBM, {"objective": "multiclass"}),
        (models.LightGBM, {"objective": "multiclassova"}),
        (models.XGBoost, {"objective": "multi:softprob"}),
        (models.XGBoost, {"objective": "multi:softmax"}),
        (models.CatBoost, {"loss_function": "MultiClass"}),
    ],
}


def name_of(value):
    return value.__name__ if isinstance(value, type) else str(value) if isinstance(value, dict) else None


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("task", ["regression", "counts"])
@pytest.mark.parametrize(
    ("model", "settings"), [(model, one) for model, all in AMOUNTS.items() for one in all], ids=name_of
)
def test_objectives_for_amounts(cases, model, settings, task, sparse):
    if task == "counts" and "gamma" in str(settings):
        with pytest.raises(UserError, match="refuses these settings.*label"):
            compare(cases, task, model, settings, sparse)
    else:
        compare(cases, task, model, settings, sparse)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("task", "model", "settings"), [(task, *one) for task, all in CLASSES.items() for one in all], ids=name_of
)
def test_objectives_for_classes(cases, task, model, settings, sparse):
    compare(cases, task, model, settings, sparse, after=shares)


@pytest.mark.parametrize(
    ("task", "model", "settings", "theirs", "after"),
    [
        ("binary", models.XGBoost, {"objective": "binary:logitraw"}, None, lambda values: values[:, 1]),
        ("regression", models.XGBoost, {"objective": "reg:normal"}, None, lambda values: values[:, 0]),
        ("binary", models.LightGBM, {"objective": "regression"}, None, lambda values: values[:, 1].clip(0, 1)),
        (
            "binary",
            models.LightGBM,
            {"objective": "multiclass"},
            {"objective": "multiclass", "num_class": 2},
            lambda values: values[:, -1],
        ),
        ("multiclass", models.CatBoost, {"loss_function": "MultiClassOneVsAll"}, None, shares),
        ("regression", models.CatBoost, {"loss_function": "LogLinQuantile"}, None, np.exp),
        ("regression", models.CatBoost, {"loss_function": "RMSEWithUncertainty"}, None, lambda values: values[:, 0]),
    ],
    ids=name_of,
)
def test_scores_on_another_scale_are_put_on_the_tasks(cases, task, model, settings, theirs, after):
    compare(cases, task, model, settings, theirs=theirs, after=after)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", AMOUNTS, ids=name_of)
def test_every_known_objective_is_in_range_or_refused(cases, model, task):
    workspace, table = cases[task]
    for name in model.OBJECTIVES:
        try:
            oof = out_of_fold(workspace, Candidate(model(objective=name, n_estimators=3)), [0])
        except UserError as error:
            assert model.__name__ in str(error) and (name in str(error) or "refuses" in str(error))
        else:
            assert np.nanmin(oof) >= (0 if task != "regression" else -np.inf)
            assert np.nanmax(oof) <= (1 if task in CLASSES else 10 * table["y"].max()), name


def squared(y_true, raw):
    return raw - y_true, np.ones(len(raw))


def poisson(y_true, raw):
    return np.exp(raw) - y_true, np.exp(raw + 0.7)


def logistic(y_true, raw):
    return expit(raw) - y_true, expit(raw) * (1 - expit(raw))


def multinomial(y_true, raw):
    p = softmax(raw, axis=1)
    return p - np.eye(3)[y_true.astype(int)], 2 * p * (1 - p)


OWN = [
    ("regression", squared),
    ("counts", squared),
    ("counts", poisson),
    ("binary", logistic),
    ("multiclass", multinomial),
]


@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
@pytest.mark.parametrize("model", [models.LightGBM, models.XGBoost], ids=name_of)
@pytest.mark.parametrize(("task", "function"), OWN)
def test_own_objectives_equal_the_estimators(cases, task, function, model):
    of_raw = {poisson: np.exp}
    if model is models.LightGBM:  # its classifier gives raw scores then
        of_raw |= {logistic: expit, multinomial: lambda raw: softmax(raw, axis=1)}
    compare(cases, task, model, {"objective": function}, after=of_raw.get(function, lambda values: values))


class Derivatives:
    def __init__(self, function):
        self.function = function

    def calc_ders_range(self, approxes, targets, weights):
        first, second = self.function(np.array([*targets]), np.array([*approxes]))
        return list(zip(-first, -second))


@pytest.mark.parametrize("model", AMOUNTS, ids=name_of)
@pytest.mark.parametrize(("task", "function"), OWN[:-1])
def test_own_objectives_in_the_native_form_get_a_pilot_and_the_right_level(cases, task, function, model):
    workspace, table = cases[task]
    native = Derivatives(function) if model is models.CatBoost else lambda raw, data: function(data.get_label(), raw)
    oof = out_of_fold(workspace, Candidate(model(objective=native, learning_rate=0.2, max_rounds=60)))
    assert oof.mean() == pytest.approx(table["y"].mean(), rel=0.15) and np.corrcoef(oof[:, 0], table["y"])[0, 1] > 0.2


PARAMETERS = {
    models.LightGBM: [
        {"num_leaves": 5, "min_child_samples": 3, "reg_alpha": 1, "reg_lambda": 3, "min_split_gain": 0.1},
        {"subsample": 0.6, "subsample_freq": 1, "colsample_bytree": 0.7},
        {"max_depth": 2, "max_bin": 15, "path_smooth": 2, "extra_trees": True},
        {"boosting_type": "dart"},
        {"boosting_type": "goss"},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        {"linear_tree": True, "force_row_wise": True},
        {"zero_as_missing": True},
    ],
    models.XGBoost: [
        {"max_depth": 2, "reg_alpha": 1, "reg_lambda": 3, "gamma": 0.1, "min_child_weight": 4, "max_delta_step": 1},
        {"subsample": 0.6, "colsample_bytree": 0.7, "nthread": 1},
        {"grow_policy": "lossguide", "max_leaves": 5, "max_bin": 16},
        {"tree_method": "exact", "max_depth": 3},
        {"tree_method": "approx", "max_depth": 3},
        {"booster": "dart", "rate_drop": 0.2, "max_depth": 3},
        {"booster": "gblinear", "updater": "coord_descent"},
        {"num_parallel_tree": 2, "base_score": 0.4, "max_depth": 3},
        {"missing": 0.0, "max_depth": 3},
    ],
    models.CatBoost: [
        {"max_depth": 3, "reg_lambda": 7, "colsample_bylevel": 0.7, "max_bin": 20},
        {"bootstrap_type": "Bernoulli", "subsample": 0.6, "random_strength": 3},
        {"grow_policy": "Lossguide", "num_leaves": 5, "min_child_samples": 9},
        {"boosting_type": "Ordered", "nan_mode": "Max", "verbose": 0},
    ],
}
EVERY_PARAMETER = [(model, one) for model, all in PARAMETERS.items() for one in all]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(("model", "settings"), EVERY_PARAMETER, ids=name_of)
def test_common_parameters(cases, model, settings, task):
    compare(cases, task, model, settings)
    # Sampled columns and linear leaves follow how the table is stored, and only our dense columns have a `missing`.
    if not {"linear_tree", "missing", "updater", "colsample_bylevel", "colsample_bytree"} & settings.keys():
        compare(cases, task, model, settings, sparse=True)


@pytest.mark.parametrize(("model", "settings"), EVERY_PARAMETER, ids=name_of)
def test_no_parameter_collides_with_our_defaults(cases, model, settings):
    workspace, table = cases["binary"]
    rounds = {"n_estimators": 60} if "dart" in str(settings) else {"max_rounds": 100}
    assert gini(table["y"], out_of_fold(workspace, Candidate(model(**settings, **rounds)))) > 0.2


@pytest.mark.parametrize(
    ("model", "settings", "theirs"),
    [
        (models.LightGBM, {"monotone_constraints": {"b": -1}}, {"monotone_constraints": [0, -1, 0]}),
        (models.LightGBM, {"mc": "1,0,-1"}, {"monotone_constraints": [1, 0, -1]}),
        (models.LightGBM, {"interaction_constraints": [["a"], ["b", 2]]}, {"interaction_constraints": [[0], [1, 2]]}),
        (models.LightGBM, {"feature_contri": {"a": 0.1}}, {"feature_contri": [0.1, 1, 1]}),
        (models.LightGBM, {"max_bin_by_feature": {"c": 4}}, {"max_bin_by_feature": [255, 255, 4]}),
        (models.XGBoost, {"monotone_constraints": {"b": -1}}, None),
        (models.XGBoost, {"monotone_constraints": "(1,0,-1)"}, None),
        (models.XGBoost, {"interaction_constraints": [["a"], ["b", "c"]]}, None),
        (models.XGBoost, {"feature_weights": [9, 1, 1], "colsample_bynode": 0.5}, None),
        (models.CatBoost, {"monotone_constraints": {"b": -1}}, None),
        (models.CatBoost, {"monotone_constraints": "a:1,c:-1"}, None),
        (models.CatBoost, {"feature_weights": {"a": 0.1}}, None),
        (models.CatBoost, {"ignored_features": ["a"]}, None),
        (
            models.CatBoost,
            {"per_float_feature_quantization": ["c:border_count=2"]},
            {"per_float_feature_quantization": ["2:border_count=2"]},
        ),
    ],
    ids=name_of,
)
def test_settings_by_column(cases, model, settings, theirs):
    compare(cases, "regression", model, settings, theirs=theirs)


@pytest.mark.parametrize(
    "parts", [[], [encoders.OneHot()], [encoders.Target(), encoders.RankGauss()]], ids=["codes", "sparse", "ranks"]
)
@pytest.mark.parametrize("given", [{"b": 1}, [0, 0, 1, 0]], ids=["name", "place"])
@pytest.mark.parametrize("model", [*AMOUNTS, models.ExtraTrees], ids=name_of)
def test_a_constraint_holds_on_its_own_column_through_the_encoders(cases, model, given, parts):
    workspace, table = cases["regression"]
    setting = "monotonic_cst" if model is models.ExtraTrees else "monotone_constraints"
    name = workspace.vet(Candidate(model(n_estimators=25, **{setting: given}), parts), dry_run=True).candidate
    sweep = pd.DataFrame({"city": "Oslo", "a": 0.0, "b": np.linspace(-2, 2, 40), "c": -1.0})  # the truth falls
    assert np.diff(workspace.predict(sweep, candidate=name)["y"]).min() > -1e-6


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (models.LightGBM, {"categorical_feature": ["code"]}),
        (models.XGBoost, {"feature_types": ["q", "c"]}),
        (models.CatBoost, {"cat_features": [1]}),
    ],
    ids=name_of,
)
def test_a_number_declared_a_category_is_split_as_one(model, settings, new_workspace):
    rng = np.random.default_rng(0)
    code = rng.integers(12, size=3000)
    workspace = new_workspace(
        pd.DataFrame({"a": rng.random(3000), "code": code, "y": (code % 2) + rng.random(3000)}), folds=2
    )
    stumps = {"n_estimators": 2, "max_depth": 1, "learning_rate": 1.0, "library_defaults": True}
    if model is models.XGBoost:
        stumps["max_cat_to_onehot"] = 4  # by default it splits off one level at a time
    plain, declared = (
        np.corrcoef(out_of_fold(workspace, model(**stumps, **more))[:, 0], code % 2)[0, 1] for more in ({}, settings)
    )
    assert plain < 0.6 and declared > 0.9


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (models.XGBoost(objective="rank:pairwise"), "'rank:pairwise' gives no amounts"),
        (models.LightGBM(objective="tweedy"), "Did you mean 'tweedie'"),
        (models.XGBoost(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "2 values a row"),
        (models.LightGBM(objective=lambda y, raw: (y - raw, np.ones(len(y)))), "Check its sign"),
        (models.LightGBM(boosting="dart"), "Give n_estimators"),
        (models.LightGBM(eta=0.1, learning_rate=0.2), "eta and learning_rate are one parameter"),
        (models.LightGBM(raw_score=True), "Leave predict_raw_score out"),
        (models.XGBoost(max_dept=3), "Did you mean 'max_depth'"),
        (models.XGBoost(booster="gblinear", max_depth=3), "no use of max_depth"),
        (models.XGBoost(feature_weights=[1, 2, 3, 4], library_defaults=True), "colsample_bytree"),
        (models.CatBoost(od_wait=5), "Leave od_wait out"),
        (models.CatBoost(depth=40), "CatBoost refuses"),
        (models.LightGBM(monotone_constraints=[0, 1]), "2 values, and the candidate has 4 columns"),
        (models.LightGBM(monotone_constraints={"aa": 1}), "Did you mean 'a'"),
        (models.XGBoost(monotone_constraints={"city": 1}), "doesn't simply rise with 'city'"),
        (Candidate(models.XGBoost(monotone_constraints={"a": 1}), [encoders.Bins("a")]), "'bins\\(a\\)"),
        (Candidate(models.CatBoost(monotone_constraints={"a": 1}), [encoders.Crosses()]), "city × a"),
        (
            Candidate(models.LightGBM(interaction_constraints=[["a"], ["b"]]), [encoders.Crosses(["a", "b"])]),
            "no group",
        ),
        (Candidate(models.LightGBM(monotone_constraints=[1, 0]), keep=["b", "a"]), "Use names"),
        (models.LightGBM(categorical_feature=["a"]), "whole numbers"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(cases, candidate, message):
    with pytest.raises(UserError, match=message):
        out_of_fold(cases["regression"][0], candidate)


def test_a_new_setting_replaces_its_alias():
    assert models.LightGBM(eta=0.1, num_round=5).replace(learning_rate=0.2).given == {
        "n_estimators": 5,
        "learning_rate": 0.2,
    }


def test_xgboost_tells_zero_from_missing_beside_a_sparse_encoder(new_workspace):
    table = make_table().assign(a=lambda table: np.where(table["y"], 0, np.nan))
    table.loc[::10, "a"] = 1
    candidate = Candidate(models.XGBoost(n_estimators=30), [encoders.OneHot()], keep=["a", "city"])
    assert new_workspace(table).vet(candidate).score > 0.95


@pytest.mark.parametrize("metric", ["rmse", "mae", "poisson", "tweedie"])
def test_no_result_depends_on_the_targets_unit(metric, new_workspace):
    table, units = make_table(900, task="regression"), (1, 1e-6, 1e7)
    workspaces = [new_workspace(table.assign(y=table["y"] * unit), metric=metric, folds=2) for unit in units]
    rounds = {"n_estimators": 20, "learning_rate": 0.2}
    for model in (
        *(model(**rounds) for model in AMOUNTS),
        models.ExtraTrees(n_estimators=10),
        models.Linear(),
        models.RGF(max_leaf=30),
    ):
        usual, *others = (out_of_fold(workspace, model) / unit for workspace, unit in zip(workspaces, units))
        errors = [np.abs(oof[:, 0] - table["y"]).mean() for oof in (usual, *others)]
        assert errors[1:] == pytest.approx([errors[0]] * 2, rel=0.04), model  # each table has seeds of its own


@pytest.mark.parametrize(
    ("model", "name"),
    [(models.LightGBM, "class_weight"), (models.CatBoost, "class_weights"), (models.ExtraTrees, "class_weight")],
    ids=name_of,
)
@pytest.mark.parametrize("labels", [(1, 2), ("stay", "leave"), (1, 0)])
def test_class_weights_go_by_the_tables_labels(model, name, labels, new_workspace):
    table = make_table()
    workspace = new_workspace(table.assign(y=table["y"].map(dict(enumerate(labels)))), positive=labels[1], folds=2)
    oof = out_of_fold(workspace, model(n_estimators=40, **{name: {labels[0]: 1, labels[1]: 20}}))
    assert oof.mean() > table["y"].mean() + 0.15


@pytest.mark.parametrize(("backend", "gpu"), [("torch", False), ("tensorflow", True)])
def test_a_keras_backend_that_cannot_do_it_is_named(backend, gpu, workspace, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    for candidate in (models.EmbeddingNetwork(gpu=gpu), Candidate(models.Logistic(), [encoders.Autoencoder(gpu=gpu)])):
        with pytest.raises(UserError, match=f"KERAS_BACKEND={backend}"):
            workspace.vet(candidate)


def gamma(y_true, raw):
    return 1 - y_true * np.exp(-raw), y_true * np.exp(-raw)


def weighted_squared(y_true, raw, w):
    return squared(y_true, raw) if w is None else ((raw - y_true) * w, w)


@pytest.mark.parametrize("function", [gamma, squared, weighted_squared])
@pytest.mark.parametrize("rounds", [30, None])
def test_an_own_objective_learns_labels_that_are_far_from_zero(new_workspace, function, rounds):
    table = make_table(900, task="regression")
    table["y"] += 5000
    model = models.LightGBM(objective=function, n_estimators=rounds, learning_rate=0.1)
    oof = out_of_fold(new_workspace(table, folds=2), Candidate(model))[:, 0]
    assert np.mean((oof - table["y"]) ** 2) < 0.9 * table["y"].var()


def test_an_own_objective_of_several_classes_starts_from_their_shares(cases):
    workspace, table = cases["multiclass"]
    oof = out_of_fold(workspace, Candidate(models.LightGBM(objective=multinomial, n_estimators=1, learning_rate=1e-3)))
    assert oof.mean(axis=0) == pytest.approx(table["y"].value_counts(normalize=True).sort_index().to_numpy(), abs=0.005)
