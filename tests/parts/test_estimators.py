"""scikit-learn and its ecosystem against what the same estimators give outside."""

import category_encoders
import numpy as np
import pandas as pd
import pytest
import sklearn
import skrub
from catboost import CatBoostClassifier
from imblearn import ensemble as imbalanced
from imblearn import over_sampling
from imblearn import pipeline as sampling
from lightgbm import LGBMClassifier
from scipy.special import expit, softmax
from sklearn import compose, ensemble, feature_selection, multiclass, naive_bayes, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators
from xgboost import XGBClassifier

from harness import Candidate, CandidateFailed, Metric, UserError, encoders, models
from harness.parts.estimators import Input, input_of, walk
from tests.support import LINEAR, gini, make_table, out_of_fold, write_candidate

pytestmark = pytest.mark.filterwarnings("ignore")


def small(task):
    """Positive numbers that float32 holds exactly, and labels that are no class numbers."""
    table = make_table(300, task=task).dropna().reset_index(drop=True)
    numbers = (table[["a", "b", "c"]] * 8).round() / 4 + 10
    return numbers.assign(y=table["y"].map({0: "stay", 1: "leave"}) if task == "binary" else table["y"])


@pytest.fixture(scope="module")
def cases(new_workspace):
    return {task: (new_workspace(small(task), folds=2), small(task)) for task in ("binary", "multiclass", "regression")}


def outside(estimator, workspace, X, y, positive=None, **metadata):
    """Fold 0's rows, and the estimator's own predictions of them."""
    held = workspace.folds()["fold"].to_numpy() == 0
    fitted = estimator.fit(X[~held], y[~held], **{name: values[~held] for name, values in metadata.items()})
    if not hasattr(fitted, "classes_"):
        return held, np.ravel(fitted.predict(X[held]))[:, None]
    if hasattr(fitted, "predict_proba"):
        values = fitted.predict_proba(X[held])
    else:
        scores = fitted.decision_function(X[held])
        values = softmax(scores, axis=1) if scores.ndim > 1 else np.column_stack([expit(-scores), expit(scores)])
    return held, values if positive is None else values[:, [list(fitted.classes_).index(positive)]]


def every_estimator():
    inner = {"classifier": LogisticRegression(), "regressor": Ridge()}
    for kind, base in inner.items():
        for name, estimator_class in all_estimators(kind):
            needs = estimator_class.__init__.__code__.co_varnames
            settings = {"estimators": [("one", base), ("two", clone(base))]} if "estimators" in needs else {}
            if "estimator" in needs and not name.startswith(("Ada", "Bagging", "RANSAC")):
                settings["estimator"] = base
            settings |= {"n_estimators": 5} if "n_estimators" in needs else {}
            settings |= {"random_state": 0} if "random_state" in needs else {}
            settings |= {"n_components": 1} if name.startswith(("PLS", "CCA")) else {}
            for task in ("regression",) if kind == "regressor" else ("binary", "multiclass"):
                yield pytest.param(task, estimator_class, settings, id=f"{name}-{task}")


@pytest.mark.parametrize(("task", "estimator_class", "settings"), list(every_estimator()))
def test_every_estimator_gives_its_own_numbers_or_fails_as_it_does_outside(cases, task, estimator_class, settings):
    (workspace, table), estimator = cases[task], estimator_class(**settings)
    X = table[["a", "b", "c"]]
    if input_of(estimator) is Input.SCALED:  # as the manual says
        training = X[workspace.folds()["fold"] != 0]
        X = (X.astype("float32") - training.mean().astype("float32")) / training.std(ddof=0).astype("float32")
    y = (table["y"] == "leave").astype(int) if task == "binary" else table["y"]
    try:
        held, expected = outside(
            clone(estimator), workspace, X.astype(float).to_numpy(), y.to_numpy(), 1 if task == "binary" else None
        )
        assert np.isfinite(expected).all()
    except Exception:
        with pytest.raises((UserError, CandidateFailed)):
            out_of_fold(workspace, estimator)
    else:
        assert out_of_fold(workspace, estimator, [0])[held] == pytest.approx(expected, rel=1e-4, abs=1e-4)


TABLE = make_table(900)[["city", "a", "b", "y"]].assign(w=np.random.default_rng(0).uniform(0.2, 3, 900))
COLUMNS = compose.make_column_transformer((preprocessing.StandardScaler(), ["a"]), (preprocessing.OneHotEncoder(), [0]))
PIPELINE = make_pipeline(COLUMNS, LogisticRegression())
TREES = {"n_estimators": 10, "random_state": 0}
ON_THE_TABLE = {
    "pipeline": PIPELINE,
    "search": GridSearchCV(PIPELINE, {"logisticregression__C": [0.01, 1]}, cv=2, scoring="roc_auc"),
    "calibrated": CalibratedClassifierCV(PIPELINE, cv=2),
    "stacking": ensemble.StackingClassifier([("one", PIPELINE)], LogisticRegression(), cv=2),
    "voting": ensemble.VotingClassifier([("one", PIPELINE), ("two", clone(PIPELINE))], voting="soft"),
    "one against the rest": multiclass.OneVsRestClassifier(PIPELINE),
    "category_encoders": make_pipeline(category_encoders.TargetEncoder(), LogisticRegression()),
    "skrub": make_pipeline(skrub.TableVectorizer(), LogisticRegression()),
    "SMOTENC": sampling.make_pipeline(over_sampling.SMOTENC(["city"], random_state=0), COLUMNS, LogisticRegression()),
    "CatBoost": CatBoostClassifier(cat_features=["city"], verbose=0, allow_writing_files=False, **TREES),
    "LightGBM": LGBMClassifier(monotone_constraints=[0, 0, -1], verbosity=-1, **TREES),
    "XGBoost": XGBClassifier(enable_categorical=True, monotone_constraints={"b": -1}, **TREES),
    "HistGradientBoosting": ensemble.HistGradientBoostingClassifier(max_iter=10, monotonic_cst={"b": -1}),
}


@pytest.fixture(scope="module")
def plain(new_workspace):
    return new_workspace(TABLE.drop(columns="w"), folds=2)


@pytest.fixture(scope="module")
def weighted(new_workspace):
    return new_workspace(TABLE, folds=2, weight="w")


@pytest.mark.parametrize("name", ON_THE_TABLE)
def test_wrappers_and_other_libraries_get_the_table(plain, name):
    X = TABLE[["city", "a", "b"]].astype({"city": "category" if "Boost" in name or name == "LightGBM" else "str"})
    ours = out_of_fold(plain, ON_THE_TABLE[name], [0])
    held, expected = outside(
        sklearn.clone(ON_THE_TABLE[name]) if name != "CatBoost" else ON_THE_TABLE[name].copy(), plain, X, TABLE["y"], 1
    )
    assert ours[held] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["pipeline", "calibrated", "stacking", "voting", "one against the rest", "search"])
def test_weights_reach_the_model_inside_any_wrapper(weighted, name):
    training = weighted.folds()["fold"] != 0
    estimator = clone(ON_THE_TABLE[name])
    with sklearn.config_context(enable_metadata_routing=True):
        for part in walk(estimator):
            if isinstance(part, LogisticRegression | preprocessing.StandardScaler):
                part.set_fit_request(sample_weight=isinstance(part, LogisticRegression))
        if name == "search":
            estimator.scoring = sklearn.metrics.get_scorer("roc_auc").set_score_request(sample_weight=True)
        weights = (TABLE["w"] / TABLE["w"][training].mean()).to_numpy()
        held, expected = outside(estimator, weighted, TABLE[["city", "a", "b"]], TABLE["y"], 1, sample_weight=weights)
    assert out_of_fold(weighted, ON_THE_TABLE[name], [0])[held] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=2),
        GridSearchCV(CatBoostClassifier(verbose=0), {"iterations": [30]}, cv=2),
        ensemble.AdaBoostClassifier(),
        ensemble.BaggingClassifier(KNeighborsClassifier()),
        ensemble.StackingClassifier([("one", LogisticRegression())], cv=2),
        multiclass.OneVsRestClassifier(LogisticRegression()),
        feature_selection.RFE(LogisticRegression()),
        make_pipeline(PCA(), CalibratedClassifierCV(DecisionTreeClassifier(max_depth=3), cv=2)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_move_every_usual_wrapper(estimator, new_workspace):
    workspace = new_workspace(TABLE.assign(w=np.where(TABLE["y"], 9, 1)), folds=2, weight="w")
    assert out_of_fold(workspace, estimator).mean() > TABLE["y"].mean() + 0.15


@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(KNeighborsClassifier()),
        sampling.make_pipeline(over_sampling.SMOTE(), LogisticRegression()),
    ],
)
def test_weights_are_never_dropped_in_silence(weighted, estimator):
    with pytest.raises(UserError, match="can't take row weights"):
        out_of_fold(weighted, estimator)


def test_groups_reach_a_splitter_that_asks_for_them(new_workspace):
    workspace = new_workspace(TABLE.assign(g=TABLE.index // 3), group="g", folds=2)
    search = GridSearchCV(LogisticRegression(), {"alpha": [0.1, 1]}, cv=GroupKFold(2))
    assert gini(TABLE["y"], out_of_fold(workspace, search)) > 0.4


@pytest.mark.parametrize(
    "candidate",
    [
        CatBoostClassifier(verbose=0, **TREES),
        make_pipeline(preprocessing.StandardScaler(), CatBoostClassifier(verbose=0, **TREES)),
        ensemble.StackingClassifier([("one", LogisticRegression()), ("two", naive_bayes.GaussianNB())], cv=2),
        sampling.make_pipeline(over_sampling.SMOTE(), LogisticRegression()),
        imbalanced.BalancedRandomForestClassifier(**TREES),
        Candidate(LINEAR.model, [category_encoders.TargetEncoder()]),
        Candidate(LINEAR.model, [category_encoders.WOEEncoder(), preprocessing.QuantileTransformer(n_quantiles=50)]),
        Candidate(LINEAR.model, [skrub.TableVectorizer()]),
        Candidate(LINEAR.model, [skrub.MinHashEncoder(n_components=4)]),
        Candidate(
            models.Sklearn(
                make_pipeline(
                    compose.make_column_transformer(("passthrough", ["a", "target(city)"])), LogisticRegression()
                ),
                raw=True,
            ),
            [encoders.Target()],
        ),
    ],
    ids=lambda candidate: repr(candidate)[:40],
)
def test_what_works_outside_trains_and_predicts(candidate, workspace, tmp_path):
    workspace.vet(candidate)
    assert gini(make_table(300, 1)["y"], workspace.predict()["y"]) > 0.35 and not list(
        workspace.root.glob("catboost_info")
    )


@pytest.mark.parametrize(
    "estimator",
    [
        naive_bayes.MultinomialNB(),
        make_pipeline(feature_selection.SelectKBest(feature_selection.chi2, k=1), LogisticRegression()),
    ],
)
def test_counts_stay_counts(estimator, new_workspace):
    rng = np.random.default_rng(0)
    table = TABLE[["y"]].assign(a=rng.poisson(2 + 3 * TABLE["y"]), b=rng.poisson(5 - 2 * TABLE["y"]))
    workspace = new_workspace(table, folds=2)
    held, expected = outside(clone(estimator), workspace, table[["a", "b"]], table["y"], 1)
    assert out_of_fold(workspace, estimator)[held] == pytest.approx(expected, abs=1e-6)


def test_text_and_dates_reach_transformers_that_take_one_column(new_workspace):
    notes = [f"{'late' if label else 'paid'} again {row}" if row % 9 else None for row, label in enumerate(TABLE["y"])]
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.index + 1000 * TABLE["y"], "D")
    workspace = new_workspace(TABLE[["y"]].assign(note=notes, day=days), folds=2)
    for candidate in (
        Candidate(LINEAR.model, [encoders.Transformer(TfidfVectorizer(), "note")], keep=["note"]),
        Candidate(make_pipeline(TfidfVectorizer(), LogisticRegression()), keep=["note"]),
        Candidate(LINEAR.model, [encoders.Transformer(skrub.DatetimeEncoder(), "day")], keep=["day"]),
    ):
        assert gini(TABLE["y"], out_of_fold(workspace, candidate)) > 0.95
    with pytest.raises(UserError, match="made 1 row"):
        out_of_fold(
            workspace,
            Candidate(LINEAR.model, [encoders.Transformer(preprocessing.FunctionTransformer(lambda X: [[1]]), "note")]),
        )


def test_a_setting_by_place_is_refused_behind_encoders(plain):
    with pytest.raises(UserError, match="'monotone_constraints' of LGBMClassifier would miss"):
        out_of_fold(plain, Candidate(ON_THE_TABLE["LightGBM"], [encoders.OneHot()]))


def test_set_config_reaches_the_fits_and_the_predictions_of_its_own_candidate_alone(workspace):
    first = compose.make_column_transformer((SimpleImputer(), ["a", "b"]), verbose_feature_names_out=False)
    needs_names = make_pipeline(first, compose.make_column_transformer(("passthrough", ["a"])), LogisticRegression())
    with sklearn.config_context(transform_output="pandas"):
        assert workspace.vet(needs_names).accepted
    assert len(workspace.predict()) == 300
    write_candidate(
        workspace,
        "loud",
        "import sklearn\nsklearn.set_config(transform_output='pandas')\ncandidate = models.Logistic()",
    )
    workspace.vet("loud")
    with pytest.raises(CandidateFailed, match="strings"):
        workspace.vet(needs_names)


class Centred(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = y.mean()
        y -= self.mean_
        X[:] = 0
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def test_no_candidate_can_change_anothers_rows(new_workspace):
    workspace, fresh = (new_workspace(small("regression"), cores=1, folds=2) for _ in range(2))
    expected = out_of_fold(fresh, Ridge())
    out_of_fold(workspace, Centred())
    assert np.array_equal(out_of_fold(workspace, Ridge()), expected)


class Share(ClassifierMixin, BaseEstimator):
    """Predicts how common one label is, as a single column."""

    def __init__(self, label=1):
        self.label = label

    def fit(self, X, y):
        self.share_ = np.mean(y == self.label)
        return self

    def predict_proba(self, X):
        return np.full(len(X), self.share_)


def test_estimators_and_their_settings_speak_of_the_tables_labels(cases):
    workspace, table = cases["binary"]
    share = (table["y"] == "leave").mean()
    assert out_of_fold(workspace, Share(1)).mean() == pytest.approx(share, abs=0.01)
    assert 1 - out_of_fold(workspace, Share("leave")).mean() == pytest.approx(share, abs=0.01)  # of the greater label
    for weights in ({"leave": 9, "stay": 1}, {1: 9, 0: 1}):
        assert out_of_fold(workspace, LogisticRegression(class_weight=weights)).mean() > share + 0.2
    assert out_of_fold(workspace, naive_bayes.GaussianNB(priors=[0.95, 0.05])).mean() > 0.8
    workspace, table = cases["multiclass"]
    assert out_of_fold(workspace, LogisticRegression(class_weight={"mid": 30})).mean(axis=0).argmax() == 2
    assert out_of_fold(workspace, XGBClassifier(**TREES)).shape == (len(table), 3)  # it takes class numbers only


GRADES = np.digitize(make_table(task="regression")["y"], [6, 9, 12, 16])
WORDS = np.array(["poor", "fair", "good", "great", "best"])
RANK = {word: place for place, word in enumerate(WORDS)}


def kappa_of_words(y_true, y_pred):
    return cohen_kappa_score(
        [RANK[word] for word in y_true],
        [RANK[word] for word in np.sort(WORDS)[y_pred.argmax(axis=1)]],
        weights="quadratic",
    )


@pytest.mark.parametrize(
    ("labels", "function", "as_written_for", "better"),
    [
        (GRADES + 3, lambda y, p: np.abs(y - p @ np.arange(3, 8)).mean(), GRADES + 3, False),
        (GRADES + 3, lambda y, p: np.abs(y - p @ np.arange(5)).mean(), GRADES, False),
        (WORDS[GRADES], kappa_of_words, WORDS[GRADES], True),
        (np.where(GRADES > 2, "claim", "none"), roc_auc_score, GRADES > 2, True),
        (
            np.where(GRADES > 2, "claim", "none"),
            lambda y, p: np.mean(((y == "claim") - p) ** 2),
            np.where(GRADES > 2, "claim", "none"),
            False,
        ),
        (1 + (GRADES > 2), lambda y, p: np.mean((y - p) ** 2), GRADES > 2, False),
    ],
)
def test_an_own_metric_gets_the_labels_that_it_was_written_for(labels, function, as_written_for, better, new_workspace):
    workspace = new_workspace(make_table().assign(y=labels), metric=Metric(function, better), folds=2)
    attempt = workspace.vet(LINEAR, dry_run=True)
    oof = workspace.predict(oof=True, candidate="linear").drop(columns=["id", "fold"]).to_numpy().squeeze()
    assert attempt.score_pooled == pytest.approx(function(as_written_for, oof), rel=1e-5)


def test_a_new_column_with_no_value_is_named(new_workspace):
    workspace = new_workspace(TABLE.assign(code=TABLE.index % 3), categorical=["code"])
    with pytest.raises(UserError, match="leaves 'size' missing in every row.*as text"):
        workspace.vet(
            Candidate(LINEAR.model, features=lambda table: table.assign(size=table["code"].map({0: 1, 1: 5})))
        )


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(
            sklearn.pipeline.Pipeline([("pick", "passthrough"), ("model", Ridge())]),
            {"pick": [compose.make_column_transformer(("passthrough", [1, 2]))]},
            cv=2,
        ),
        GridSearchCV(ensemble.HistGradientBoostingRegressor(max_iter=5), [{"monotonic_cst": [{"a": -1}]}], cv=2),
        make_pipeline(
            preprocessing.StandardScaler().set_output(transform="pandas"),
            preprocessing.FunctionTransformer(lambda table: table[["a", "b"]]),
            Ridge(),
        ),
    ],
)
def test_columns_that_a_grid_or_a_later_step_names_are_the_tables_own(cases, estimator):
    workspace, table = cases["regression"]
    held, expected = outside(clone(estimator), workspace, table.drop(columns="y"), table["y"])
    assert out_of_fold(workspace, Candidate(estimator), [0])[held] == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_a_selector_that_tells_integers_from_floats_is_refused(new_workspace):
    table = small("regression").assign(k=lambda table: table.index % 5)
    workspace = new_workspace(table, folds=2)

    def scaling(dtypes):
        selector = compose.make_column_selector(dtype_include=dtypes)
        return make_pipeline(compose.make_column_transformer((preprocessing.StandardScaler(), selector)), Ridge())

    for estimator in (scaling("float64"), make_pipeline(skrub.SelectCols(skrub.selectors.integer()), Ridge())):
        with pytest.raises(UserError, match="integers from floats to pick 'k'"):
            out_of_fold(workspace, Candidate(estimator))
    either = scaling(["int64", "float64"])
    held, expected = outside(clone(either), workspace, table.drop(columns="y"), table["y"])
    assert out_of_fold(workspace, Candidate(either), [0])[held] == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_a_constraint_on_a_column_that_an_encoder_renamed_is_refused(cases):
    model = ensemble.HistGradientBoostingRegressor(monotonic_cst={"a": -1})
    with pytest.raises(UserError, match="no encoded column, for monotonic_cst, named 'a'"):
        out_of_fold(cases["regression"][0], Candidate(model, [encoders.RankGauss(["a"])]))
