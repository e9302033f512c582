import os
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from harness import Blend, Candidate, CandidateFailed, Neutralized, UserError, Workspace, models
from harness.recipes.loading import load_all
from harness.session import Session
from tests.support import LINEAR, TREES, gini, make_table, mlflow_client, run, runs_of, write_candidate

TABLE = make_table()


class Misbehaving(ClassifierMixin, BaseEstimator):
    def __init__(self, how="raise"):
        self.how = how

    def fit(self, X, y):
        {
            "raise": lambda: 1 / 0,
            "crash": lambda: os.kill(os.getpid(), 9),
            "hang": lambda: time.sleep(600),
            "memory": lambda: bytearray(2**60),
        }[self.how]()

    def predict_proba(self, X):
        raise NotImplementedError


def test_figures_follow_from_the_exported_predictions(stacked):
    linear, trees = (stacked.predict(oof=True, candidate=name) for name in ("linear", "trees"))
    first, verdict = stacked.predict(oof=True, version=1), stacked.status().attempts[1]

    def cv_gini(oof):
        return np.mean([gini(TABLE["y"][rows.index], rows["y"]) for _, rows in oof.groupby("fold")])

    assert list(trees) == ["id", "y", "fold"]
    assert verdict.score == pytest.approx(cv_gini(trees))
    assert verdict.spearman["linear"] == pytest.approx(stats.spearmanr(linear["y"], trees["y"]).statistic, abs=1e-5)
    assert verdict.spearman_stack == pytest.approx(stats.spearmanr(first["y"], trees["y"]).statistic, abs=1e-5)
    assert stacked.status().score == pytest.approx(cv_gini(stacked.predict(oof=True)), abs=1e-5)


def test_a_pipeline_gets_raw_columns_and_new_rows_get_the_mean_of_its_folds(workspace):
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["city"]), ("passthrough", ["a"])), LogisticRegression()
    )
    workspace.vet(pipeline, name="mine")
    expected = cross_val_predict(pipeline, TABLE, TABLE["y"], cv=workspace.splitter(), method="predict_proba")[:, 1]
    assert workspace.predict(oof=True, candidate="mine")["y"].to_numpy() == pytest.approx(expected, abs=1e-6)
    new = make_table(300, seed=1)
    folds = [
        pipeline.fit(TABLE.loc[rows], TABLE["y"][rows]).predict_proba(new)[:, 1]
        for rows, _ in workspace.splitter().split()
    ]
    assert workspace.predict(candidate="mine")["y"].to_numpy() == pytest.approx(np.mean(folds, axis=0), abs=1e-6)


def test_plain_estimators_are_given_numbers(workspace):
    assert min(attempt.score for attempt in workspace.vet(KNeighborsClassifier(15), LinearSVC())) > 0.4


def test_the_stack_is_its_members_logits_weighted(stacked, tmp_path):
    stack, new = stacked.status().stack, make_table(300, seed=1)
    logits = [
        member.weight * stats.logistic.ppf(stacked.predict(candidate=member.name)["y"]) for member in stack.members
    ]
    assert stacked.predict()["y"].to_numpy() == pytest.approx(stats.logistic.cdf(sum(logits) + stack.intercept[0]))
    new.to_csv(tmp_path / "new.csv", index=False)
    pd.testing.assert_frame_equal(stacked.predict(), stacked.predict(tmp_path / "new.csv"))
    assert stacked.evaluate(new).score == pytest.approx(gini(new["y"], stacked.predict()["y"]))
    with pytest.raises(UserError, match="lack 1 column.*'city'"):
        stacked.predict(new.drop(columns="city"))
    with pytest.raises(UserError, match="overwrite an input"):
        stacked.predict_to(tmp_path / "new.csv", tmp_path / "new.csv")


def test_a_code_predicts_the_same_however_it_is_read(new_workspace):
    table = TABLE.assign(city=pd.factorize(TABLE["city"])[0])
    workspace = new_workspace(table, categorical=["city"])
    workspace.vet(LINEAR)
    found = [workspace.predict(table[:20].astype({"city": dtype}))["y"].tolist() for dtype in (int, float, "str")]
    assert found[0] == found[1] == found[2] != workspace.predict(table[:20].assign(city=99))["y"].tolist()


def test_the_case_of_words_changes_nothing(stacked, new_workspace):
    shouted = TABLE.assign(city=TABLE["city"].mask(TABLE.index % 2 == 0, TABLE["city"].str.upper()))
    pd.testing.assert_frame_equal(stacked.predict(shouted), stacked.predict(TABLE))
    assert new_workspace(shouted).vet(LINEAR).score == stacked.status().attempts[0].score


def test_a_run_holds_the_whole_attempt(stacked):
    stacked.vet("logistic_base")
    member, rejected = runs_of(stacked, "candidate")[1:]
    assert (member.data.tags["verdict"], rejected.data.tags["verdict"]) == ("accepted", "rejected")
    assert member.data.params["model.n_estimators"] == "40" and "version.lightgbm" in member.data.params
    assert {"score", "gain", "gain_se", "spearman.linear", "seconds"} <= set(member.data.metrics)
    client = mlflow_client(stacked)
    assert len(client.get_metric_history(member.info.run_id, "fold_score")) == 5
    kept, light = ({file.path for file in client.list_artifacts(one.info.run_id)} for one in (member, rejected))
    assert {"candidate.py", "oof.npy", "verdict.svg"} <= light and kept - light == {"models.pkl"}
    assert [one.info.run_name for one in runs_of(stacked, "stack")] == ["stack v1", "stack v2"]


def test_nothing_is_trained_twice_and_a_dry_run_changes_nothing(workspace):
    dry = workspace.vet(TREES, dry_run=True)
    assert dry.accepted and dry.fit_seconds > 0 and workspace.status().version == 0
    wet = workspace.vet(TREES)
    assert wet.accepted and wet.fit_seconds == 0 and wet.score == dry.score
    assert workspace.vet(TREES).repeated and workspace.status().version == 1


def test_edits_are_never_missed_and_members_stay_frozen(workspace):
    helper = workspace.root / "candidates" / "helpers.py"
    source = "import helpers\ncandidate = Candidate(models.Logistic(C=1.0), features=helpers.add)"
    write_candidate(
        workspace, "xgboost", "import xgboost\nxgboost.DMatrix\n" + source
    )  # it must not shadow the library
    helper.write_text("POWER = 0\ndef add(t): return t.assign(x=(t.b * t.c) ** POWER)")
    first, before = workspace.vet("xgboost"), workspace.predict()
    helper.write_text("POWER = 1\ndef add(t): return t.assign(x=(t.b * t.c) ** POWER)")
    pd.testing.assert_frame_equal(workspace.predict(), before)
    second = workspace.vet("xgboost")
    assert second.candidate == "xgboost-2" and second.score > first.score + 0.1
    helper.write_text("# a comment\n" + helper.read_text())
    assert workspace.vet("xgboost").repeated
    helper.unlink()
    run(workspace.root, "predict", "-o", "out.csv")


def test_notebook_code_trains_and_predicts_after_a_restart(new_workspace):
    cell = """
from harness import Metric
from sklearn.linear_model import LogisticRegression
class Mine(LogisticRegression):
    def fit(self, X, y): return super().fit(X * SCALE, y)
def brier(y, p): return ((y - p) ** 2).mean()
metric = Metric(brier, greater_is_better=False)
"""
    names = {"__name__": "__main__", "SCALE": 1}
    exec(cell, names)
    workspace = new_workspace(metric=names["metric"], test=make_table(50, 1))
    first = workspace.vet(names["Mine"]())
    assert first.metric == "brier" and first.accepted
    better = workspace.vet(TREES)
    assert better.score < first.score and better.gain > 0
    names["SCALE"] = 2
    assert workspace.vet(names["Mine"](), dry_run=True).key != first.key
    run(workspace.root, "predict", "-o", "out.csv")
    assert pd.read_csv(workspace.root / "out.csv")["y"].to_numpy() == pytest.approx(workspace.predict()["y"])


@pytest.mark.parametrize(
    "function", [lambda t: t.assign(x=pd.qcut(t["a"], 4, labels=False)), lambda t: t.fillna({"c": t["c"].mean()})]
)
def test_a_feature_that_depends_on_other_rows_is_refused(function, workspace):
    with pytest.raises(UserError, match="depends on the other rows.*fitted transformer"):
        workspace.vet(Candidate(models.Logistic(C=1.0), features=function))


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "ZeroDivisionError"), ("crash", "SIGKILL"), ("hang", "time limit"), ("memory", "MemoryError")],
)
def test_a_misbehaving_candidate_fails_alone(how, cause, workspace):
    failed, other = Workspace(workspace.root, time_limit=6 if how == "hang" else None).vet(Misbehaving(how), LINEAR)
    assert failed.outcome == "failed" and cause in failed.reason and other.accepted
    assert [one.info.status for one in runs_of(workspace, "candidate")] == ["FAILED", "FINISHED"]
    assert [member.name for member in workspace.status().members] == ["linear"]


def test_one_failing_candidate_raises(workspace):
    with pytest.raises(CandidateFailed, match="ZeroDivisionError"):
        workspace.vet(Misbehaving())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("candidate = Candidate(models.LightGBM(num_leafs=4))", "Did you mean 'num_leaf"),
        ("candidate = Candidate(models.XGBoost(max_dept=4))", "Did you mean 'max_depth'"),
        ("candidate = Candidate(models.CatBoost(dept=4))", "Did you mean 'depth'"),
        ("candidate = Candidate(models.ExtraTrees(max_dept=4))", "Did you mean 'max_depth'"),
        ("candidate = Candidate(models.RGF(max_leafs=4))", "bad.py, line 2.*Did you mean 'max_leaf'"),
        ("candidate = Candidate(models.Logistic(), [encoders.OneHot('citty')])", "Did you mean 'city'"),
        ("candidate = Candidate(models.Logistic(), drop=['citty'])", "Did you mean 'city'"),
        ("candidate = (", "bad.py, line 2: SyntaxError"),
        ("def f(t):\n import rgf_sandwich\ncandidate = Candidate(models.RGF(), features=f)", "at the top of the file"),
        ("x = 1", "defines no `candidate`"),
        ("candidate = Blend({'bad': 1})", "made of itself"),
    ],
)
def test_a_mistake_in_a_candidate_changes_nothing(source, message, workspace):
    write_candidate(workspace, "bad", source)
    with pytest.raises(UserError, match=message):
        workspace.vet("bad")
    assert not runs_of(workspace, "candidate")


def test_base_candidates_find_nothing_in_twenty_shuffles(new_workspace, tmp_path):
    rng, found = np.random.default_rng(0), {}
    for shuffle in range(20):
        table = make_table(400).assign(y=rng.permutation(TABLE["y"][:400].to_numpy()))
        with Session(Workspace.init(table, "y", id="id", folds=3, path=tmp_path / str(shuffle)).root) as session:
            for named in load_all(session.root)[:5]:
                if named.name != "linear_base":
                    oof = session.workshop.cross_validation(named.recipe).predictions().oof
                    found.setdefault(named.name, []).append(
                        np.mean([gini(table["y"][rows], oof[rows]) for _, rows in session.tables.data.folds.split()])
                    )
    assert len(found) == 4
    for name, scores in found.items():
        assert abs(np.mean(scores)) < 3 * stats.sem(scores), name


def test_a_blend_of_rejected_candidates_survives_freeing_the_disk(workspace):
    write_candidate(workspace, "left", "candidate = Candidate(models.LightGBM(n_estimators=30))")
    write_candidate(workspace, "right", "candidate = Candidate(models.Logistic(C=1.0))")
    blend = workspace.vet(Blend({"left": 1.4, "right": -0.4}), name="mix")
    assert blend.accepted and [member.name for member in workspace.status().members] == ["mix"]
    left, right = (workspace.predict(oof=True, candidate=name)["y"] for name in ("left", "right"))
    assert f"touched {(1.4 * left - 0.4 * right <= 0).sum()} row" in blend.notes[0]
    expected = (
        1.4 * workspace.predict(candidate="left")["y"] - 0.4 * workspace.predict(candidate="right")["y"]
    ).to_numpy()
    assert workspace.disk(free=True)["cache"] == 0
    for path in (workspace.root / "data").glob("train*"):
        path.unlink()  # so that nothing could be fitted again
    assert workspace.predict(candidate="mix")["y"].to_numpy() == pytest.approx(expected.clip(0, 1), abs=2e-6)


def test_a_rejected_candidate_is_fitted_again_on_need(stacked):
    stacked.vet("logistic_base")
    before = stacked.predict(candidate="logistic_base")
    shutil.rmtree(stacked.root / ".harness")
    pd.testing.assert_frame_equal(stacked.predict(candidate="logistic_base"), before)


def environments(rows, seed, slopes):
    """`shortcut` helps in each environment by another slope, so a model's reliance on it doesn't carry over."""
    table, rng = make_table(rows, seed), np.random.default_rng([seed, 2])
    region = np.arange(rows) % len(slopes)
    return table.assign(region=region, shortcut=np.take(slopes, region) * (table["y"] - 0.5) + rng.normal(size=rows))


@pytest.mark.parametrize("how", [{"columns": ["shortcut"]}, {"subtract": "shortcut"}])
@pytest.mark.parametrize(("slopes", "helps"), [([4, 0, 0, 0, 0], True), ([1] * 5, False)])
def test_neutralization_is_chosen_on_unseen_environments(how, slopes, helps, new_workspace):
    workspace = new_workspace(environments(4500, 0, slopes), environment="region")
    base = workspace.vet(Candidate(models.Logistic(C=1.0)), name="base")
    assert set(base.environments) == set("01234") and base.worst_environment == min(
        base.environments, key=base.environments.get
    )
    workspace.vet(Candidate(models.Logistic(C=1.0), keep=["shortcut"]), name="shortcut", dry_run=True)
    attempt = workspace.vet(Neutralized("base", **how), name="neutral", dry_run=True)
    assert ("Neutralization helps" if helps else "doesn't help") in attempt.notes[0]
    unseen = environments(3000, 1, [0]).assign(region=9)
    plain, neutral = (workspace.evaluate(unseen, candidate=name) for name in ("base", "neutral"))
    assert list(plain.environments) == ["9"]
    assert neutral.score > plain.score + 0.01 if helps else neutral.score == pytest.approx(plain.score)
    assert workspace.predict(unseen[:1], candidate="neutral")["y"][0] == pytest.approx(
        workspace.predict(unseen, candidate="neutral")["y"][0]
    )
