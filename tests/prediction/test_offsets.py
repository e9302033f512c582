"""Candidates that learn what another leaves."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.neighbors import KNeighborsClassifier

from harness import Candidate, UserError, models, resamplers
from harness.core.target import Labels, Task
from harness.training.offsets import Offsetting
from tests.support import make_table, noisy_truth

TABLE = make_table()
BOOSTERS = [models.LightGBM, models.XGBoost, models.CatBoost]


@pytest.mark.parametrize(("loss", "power"), [("squared", 0), ("poisson", 1), ("tweedie", 1.5)])
def test_a_glm_on_the_remainder_is_the_glm_with_that_offset(loss, power):
    rng = np.random.default_rng(0)
    x, known = rng.normal(size=(2, 3000))
    offset, weight = 500 * np.exp(0.5 * known), rng.uniform(0.5, 2, 3000)
    y = 500.0 * rng.poisson(np.exp(0.5 * known + 0.3 * x))
    task = Task(loss, floor=0.5 * bool(power))

    def mean(point):
        return offset * np.exp(point[0] + point[1] * x) if power else offset + point[0] + point[1] * x

    def score(point):
        pull = weight * (y - mean(point)) * mean(point) ** (1 - power if power else 0)
        return [pull.mean(), (pull * x).mean()]

    offsetting = Offsetting(task, offset.mean())
    left = offsetting.remainder(Labels(task, y, weight), offset[:, None])
    glm = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12).fit(
        x[:, None], left.y, left.weight
    )
    found = offsetting.restored(glm.predict(x[:, None])[:, None], offset[:, None])[:, 0]
    assert found == pytest.approx(mean(optimize.fsolve(score, [0, 0])), rel=1e-5, abs=1e-3)


def test_weighing_by_the_offsets_error_recovers_the_logit_that_it_leaves():
    rng, task = np.random.default_rng(0), Task("binary", ("0", "1"))
    x, known = rng.normal(size=(2, 200_000))
    y = (rng.random(len(x)) < special.expit(2 * known - 3 + 0.7 * x + 0.2)).astype(np.int8)
    left = Offsetting(task, 0.1).remainder(Labels(task, y), special.expit(2 * known - 3)[:, None])
    fit = LogisticRegression().fit(x[:, None], left.y, left.weight)
    assert [fit.intercept_[0], fit.coef_[0, 0]] == pytest.approx([0.2, 0.7], abs=0.03)


def test_lightgbm_starts_from_the_offset_as_it_does_from_an_init_score(new_workspace):
    table, known = TABLE[["a", "b", "y"]], noisy_truth(TABLE["y"], 1.2)
    workspace = new_workspace(table)
    workspace.vet(known, name="known")
    workspace.vet(Candidate(models.LightGBM(n_estimators=15, library_defaults=True), offset="known"), name="boosted")
    found = workspace.predict(oof=True, candidate="boosted")["y"].to_numpy()
    start, columns = special.logit(known.astype(np.float32).astype(float)), table[["a", "b"]].to_numpy(np.float32)
    for rows, held in workspace.splitter().split():
        data = lightgbm.Dataset(columns[rows], table["y"][rows], init_score=start[rows])
        booster = lightgbm.train({"objective": "binary", "verbosity": -1}, data, 15)
        assert found[held] == pytest.approx(
            special.expit(start[held] + booster.predict(columns[held], raw_score=True)), abs=1e-5
        )


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize(
    ("task", "metric"),
    [("binary", "logloss"), ("multiclass", "logloss"), ("regression", "rmsle"), ("counts", "poisson")],
)
def test_boosters_add_to_the_offset_under_every_task(booster, task, metric, new_workspace):
    workspace, new = new_workspace(make_table(2000, task=task), metric=metric, folds=3), make_table(3000, 1, task)
    linear = models.Logistic if metric == "logloss" else models.Linear
    workspace.vet(Candidate(linear(C=1.0), name="first"))
    still = booster(n_estimators=1, learning_rate=1e-6)
    workspace.vet(Candidate(still, offset="first", name="still"), dry_run=True)
    first, same = (workspace.predict(new, candidate=name).iloc[:, 1:] for name in ("first", "still"))
    # For amounts a booster also mends the level, which is nearly right already.
    assert same.to_numpy() == pytest.approx(first.to_numpy(), rel=1e-3 if metric == "logloss" else 0.03)
    attempt = workspace.vet(Candidate(booster(max_rounds=60), keep=["b", "c"], offset="first", name="second"))
    result = workspace.evaluate(new, candidate="second")
    assert attempt.accepted and result.lead > 3 * result.lead_se


@pytest.mark.parametrize(
    "candidate",
    [
        Candidate(models.ExtraTrees(n_estimators=30), keep=["b", "c"]),
        Candidate(models.LightGBM(n_estimators=40, objective="regression"), keep=["b", "c"]),
        Candidate(models.LightGBM(n_estimators=40), resampler=resamplers.Sandwich(), keep=["b", "c"]),
        Candidate(models.ExtraTrees(n_estimators=30), resampler=resamplers.Downsample(), keep=["b", "c"]),
    ],
    ids=["forest", "other objective", "sandwich", "resampled forest"],
)
def test_other_models_and_resamplers_keep_the_level_and_add_to_it(candidate, stacked):
    stacked.vet(candidate.with_params({"offset": "linear"}), name="second", dry_run=True)
    new = make_table(4000, 1)
    assert stacked.evaluate(new, candidate="second").lead > 0.1
    assert stacked.predict(new, candidate="second")["y"].mean() == pytest.approx(TABLE["y"].mean(), abs=0.02)


def test_twice_the_exposure_is_still_twice_the_claims(new_workspace):
    table, rng = make_table(3000), np.random.default_rng(0)
    table["years"] = rng.uniform(0.1, 2, 3000)
    table["y"] = rng.poisson(table["years"] * np.exp(0.5 * table["a"] + 0.5 * table["b"] - 1))
    workspace = new_workspace(table, exposure="years")
    workspace.vet(Candidate(models.Linear(), keep=["a"], name="first"))
    workspace.vet(Candidate(models.Linear(), keep=["b"], offset="first", name="second"))
    rows = table.iloc[[0, 0]].assign(years=[1, 2], a=1.0, b=1.0)
    assert workspace.predict(rows, candidate="second")["y"].tolist() == pytest.approx([1, 2], rel=0.12)


def test_a_class_that_a_fold_lacks_does_no_harm(new_workspace):
    table = make_table(task="multiclass")
    table.loc[0, "y"] = "alone"
    workspace = new_workspace(table)
    workspace.vet(Candidate(models.Logistic(C=1.0), name="first"))
    assert workspace.vet(Candidate(models.XGBoost(), offset="first")).accepted
    assert workspace.predict(make_table(100, 1))["alone"].max() < 0.05


def test_what_cannot_take_an_offset_says_what_to_use(stacked, new_workspace):
    with pytest.raises(UserError, match="needs row weights.*inputs="):
        stacked.vet(Candidate(KNeighborsClassifier(), offset="linear"))
    stacked.vet(pd.Series(stats.rankdata(noisy_truth(TABLE["y"])), name="ranks"), dry_run=True)
    with pytest.raises(UserError, match="ranks or scores.*inputs="):
        stacked.vet(Candidate(models.LightGBM(), offset="ranks"))
    with pytest.raises(UserError, match="needs a booster.*inputs="):
        new_workspace(make_table(task="multiclass")).vet(Candidate(models.ExtraTrees(), offset="logistic_base"))


def test_an_objective_that_takes_no_residuals_is_refused(new_workspace):
    with pytest.raises(UserError, match="fits the residuals.*inputs="):
        candidate = Candidate(models.XGBoost(objective="reg:gamma"), offset="linear_base")
        new_workspace(make_table(task="regression")).vet(candidate)


def test_any_regressor_takes_the_residuals(new_workspace):
    table = make_table(task="regression").assign(y=lambda rows: 3 * rows["a"] - 2 * rows["b"] + 1e9)
    workspace = new_workspace(table)
    workspace.vet(Candidate(LinearRegression(), keep=["a"], name="first"))
    assert workspace.vet(Candidate(LinearRegression(), keep=["b"], offset="first")).score < 0.2
