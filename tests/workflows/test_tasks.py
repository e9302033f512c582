"""Groups, time, holdouts, weights, exposure, amounts and classes, through whole commands."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsClassifier

from harness import Candidate, UserError, encoders, models, resamplers
from tests.support import LINEAR, TREES, make_table, runs_of, write_candidate

TABLE = make_table()
RIDGE = Candidate(models.Linear(), name="ridge")


def test_a_label_that_is_constant_within_groups_is_not_learnt(new_workspace):
    rng, group = np.random.default_rng(0), np.arange(3000) // 6
    table = pd.DataFrame(
        {
            "g": group,
            "twin": [f"c{one}" for one in group],
            "x": rng.random(500)[group],
            "y": rng.integers(2, size=500)[group],
        }
    )
    assert new_workspace(table.drop(columns="g"), split_copies=True).vet("lightgbm_target").score > 0.9
    for attempt in new_workspace(table, group="g").vet(
        "lightgbm_base", "lightgbm_target", "logistic_base", "extra_trees", "lightgbm_crosses"
    ):
        assert abs(attempt.score) < 0.15 and not attempt.accepted


def test_with_time_later_labels_change_no_earlier_prediction(new_workspace):
    table = TABLE.assign(t=np.random.default_rng(0).permutation(1200) // 4)
    candidate, found = Candidate(models.LightGBM(), [encoders.Target()], name="trees"), []
    for labels in (table["y"], table["y"].mask(table["t"] >= 200, 1 - table["y"])):
        workspace = new_workspace(table.assign(y=labels), time="t")
        workspace.vet(candidate, dry_run=True)
        found.append(workspace.predict(oof=True, candidate="trees")["y"])
    assert found[0].isna().tolist() == (table["t"] < 50).tolist()
    pd.testing.assert_series_equal(found[0][table["t"] < 250], found[1][table["t"] < 250])
    assert not found[0].equals(found[1])


def test_with_time_new_rows_come_from_a_refit_on_all_but_the_latest(new_workspace):
    table = TABLE.assign(t=np.arange(1200), y=TABLE["a"] + np.arange(1200) / 100)
    workspace = new_workspace(table, time="t", holdout=0.25)
    workspace.vet(DummyRegressor(), name="mean", dry_run=True)
    assert workspace.folds()["fold"][900:].eq(-2).all()
    assert workspace.predict(table[:1], candidate="mean")["y"][0] == pytest.approx(table["y"][:900].mean())


def test_the_holdout_is_unseen_and_every_look_is_recorded(new_workspace):
    workspace = new_workspace(holdout=0.25)
    sealed = workspace.folds()["fold"] == -2
    attempt = workspace.vet(TREES)
    spoilt = new_workspace(
        TABLE.assign(a=TABLE["a"].mask(sealed, 99), city=TABLE["city"].mask(sealed, "Aaa")), holdout=0.25
    )
    assert spoilt.vet(TREES).fold_scores == attempt.fold_scores
    assert len(workspace.predict(oof=True)) == 900 and not runs_of(workspace, "look")
    assert workspace.evaluate().score == pytest.approx(workspace.evaluate(TABLE[sealed]).score)
    assert (
        workspace.evaluate().holdout_looks == workspace.status().holdout_looks == len(runs_of(workspace, "look")) == 3
    )


@pytest.mark.parametrize("options", [{"fold_column": "f"}, {"environment": "f", "leave_environment_out": True}])
def test_folds_can_come_from_a_column(options, new_workspace):
    workspace = new_workspace(TABLE.assign(f=TABLE.index % 3 * 5 + 5), **options)
    assert workspace.folds()["fold"].tolist() == list(TABLE.index % 3) and len(workspace.vet(LINEAR).fold_scores) == 3


@pytest.mark.parametrize(
    "model",
    [
        models.LightGBM(),
        models.XGBoost(),
        models.CatBoost(n_estimators=60),
        models.Logistic(),
        models.RGF(),
        models.ExtraTrees(),
        models.EmbeddingNetwork(),
    ],
    ids=lambda model: model.label,
)
def test_weights_reach_the_model_and_the_metric(model, new_workspace):
    light = TABLE.index % 3 > 0  # the majority, whose labels are upside down
    table = TABLE.assign(y=TABLE["y"].mask(light, 1 - TABLE["y"]), w=np.where(light, 0.02 * (TABLE.index % 2), 5))
    workspace = new_workspace(table, weight="w", folds=2)
    attempt = workspace.vet(Candidate(model, [encoders.Target()]))
    oof = workspace.predict(oof=True, candidate=attempt.candidate)["y"]
    assert attempt.score_pooled == pytest.approx(
        2 * metrics.roc_auc_score(table["y"], oof, sample_weight=table["w"]) - 1
    )
    assert attempt.score > 0.2  # unweighted, the model would learn the opposite


def test_a_model_without_weights_says_so(new_workspace):
    with pytest.raises(UserError, match="KNeighborsClassifier can't take row weights"):
        new_workspace(TABLE.assign(w=1 + TABLE.index % 2), weight="w").vet(KNeighborsClassifier())


def test_twice_the_exposure_is_twice_the_claims_after_export_too(new_workspace, tmp_path):
    table, rng = make_table(4000), np.random.default_rng(0)
    table["years"] = rng.uniform(0.1, 2, 4000)
    table["y"] = rng.poisson(table["years"] * np.exp(0.5 * table["a"] - 1))
    workspace = new_workspace(table, exposure="years")
    assert workspace.vet(RIDGE, TREES)[0].metric == "poisson"
    pair = table.iloc[[0, 0]].assign(years=[1, 2], a=0.0)
    workspace.export(tmp_path / "model")
    for one, two in (workspace.predict(pair)["y"], mlflow.pyfunc.load_model(tmp_path / "model").predict(pair)["y"]):
        assert two == pytest.approx(2 * one) and one == pytest.approx(np.exp(-1), rel=0.25)


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("rmse", metrics.root_mean_squared_error),
        ("rmsle", metrics.root_mean_squared_log_error),
        ("mae", metrics.mean_absolute_error),
        ("tweedie", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5)),
    ],
)
def test_amounts_through_every_command(metric, reference, new_workspace):
    workspace, new = (new_workspace(make_table(task="regression"), metric=metric), make_table(2000, 1, "regression"))
    first, second = workspace.vet(RIDGE, Candidate(models.LightGBM()))
    assert first.accepted and second.accepted and 0 < second.error_correlation < 1
    assert workspace.curate().assessment.adjusted == pytest.approx(workspace.status().score, rel=0.05)
    result = workspace.evaluate(new)
    assert result.score == pytest.approx(reference(new["y"], workspace.predict(new)["y"]))
    assert result.lead > -2 * result.lead_se


def test_classes_line_up_when_one_is_missing_from_a_fold(new_workspace):
    table = make_table(task="multiclass")
    table.loc[0, "y"] = "alone"
    workspace, new = new_workspace(table), make_table(1000, 1, "multiclass")
    weighted = Candidate(models.XGBoost(), [encoders.Target()], resamplers.ClassWeights(ratio=0.1))
    assert all(attempt.verdict for attempt in workspace.vet(LINEAR, TREES, weighted))
    predicted = workspace.predict(new).set_index("id")
    assert list(predicted) == ["alone", "high", "low", "mid"] and predicted.sum(axis=1).to_numpy() == pytest.approx(1)
    assert predicted["alone"].mean() < 0.01 and (predicted.idxmax(axis=1).to_numpy() == new["y"]).mean() > 0.55
    assert workspace.evaluate(new).score == pytest.approx(metrics.log_loss(new["y"], predicted, labels=list(predicted)))


def test_all_passes_over_what_does_not_apply(new_workspace):
    workspace = new_workspace(make_table(task="regression"))
    for path in (workspace.root / "candidates").glob("*.py"):
        if path.stem not in ("linear_base", "logistic_base", "lightgbm_sandwich", "ffm"):
            path.unlink()
    write_candidate(workspace, "helper", "x = 1")
    write_candidate(workspace, "mix", "candidate = Blend({'logistic_base': 1})")
    outcomes = list(workspace.vet_each(all=True))
    assert [attempt.outcome for attempt, _ in outcomes] == ["accepted", *["skipped"] * 4]
    assert not any(error for _, error in outcomes)
