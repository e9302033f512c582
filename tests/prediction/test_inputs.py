"""Candidates that take other candidates' predictions as columns."""

import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from optuna.distributions import IntDistribution
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from harness import Blend, Candidate, Neutralized, UserError, Workspace, encoders, models, resamplers
from tests.support import LINEAR, TREES, json_lines, make_table, noisy_truth, run, runs_of, write_candidate

TABLE = make_table()
FEW_TREES = models.LightGBM(n_estimators=25, learning_rate=0.15)
FOLDS = {
    "five": {},
    "two": {"folds": 2},
    "three": {"folds": 3},
    "twelve": {"folds": 12},
    "groups": {"group": "g"},
    "time": {"time": "t"},
    "environments": {"environment": "e", "leave_environment_out": True, "holdout": 0.2},
}


def with_structure(table):
    rows = np.arange(len(table))
    return table.assign(g=rows // 3, t=rows // 4, e=rows % 4)


def interacting(rows, seed):
    """The label follows the product of two sums, each of which also has an effect of its own."""
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(2, 6, rows))
    u, v = left.sum(axis=0) / 6**0.5, right.sum(axis=0) / 6**0.5
    columns = {f"u{place}": one for place, one in enumerate(left)} | {f"v{n}": one for n, one in enumerate(right)}
    return pd.DataFrame(columns | {"y": (rng.random(rows) < expit(u + v + 1.8 * u * v)).astype(int)})


def test_where_members_interact_the_gain_holds_on_new_rows(new_workspace):
    workspace, new = new_workspace(interacting(4000, 0)), interacting(10_000, 1)
    workspace.vet([Candidate(models.Logistic(C=1.0), keep=[f"{side}*"], name=side) for side in "uv"])
    before = workspace.evaluate(new).score
    attempt = workspace.vet(Candidate(models.LightGBM(), keep=[], inputs=["u", "v"]))
    assert attempt.accepted and attempt.gain > 0.1
    assert workspace.evaluate(new).score - before == pytest.approx(attempt.gain, abs=3 * attempt.gain_se)


def test_folds_equal_nested_cross_validation_by_hand(new_workspace):
    table = make_table(600, task="regression")[["a", "b", "y"]]
    workspace = new_workspace(table)
    workspace.vet(Candidate(LinearRegression(), keep=["a"], name="first"))
    workspace.vet(Candidate(LinearRegression(), keep=["b"], inputs=["first"], name="second"), dry_run=True)
    fold, expected = workspace.folds()["fold"], pd.Series(np.nan, table.index)

    def first(training, rows):
        return LinearRegression().fit(table[training][["a"]], table["y"][training]).predict(table[rows][["a"]])

    for outer in range(5):
        columns = table[["b"]].assign(first=np.nan)
        for inner in range(5):
            columns.loc[fold == inner, "first"] = first(~fold.isin([outer, inner]), fold == inner)
        second = LinearRegression().fit(columns[fold != outer], table["y"][fold != outer])
        expected[fold == outer] = second.predict(columns[fold == outer])
    assert workspace.predict(oof=True, candidate="second")["y"].to_numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("folds", [2, 3, 5, 12])
def test_no_level_sees_the_labels_of_the_fold_that_it_predicts(folds, new_workspace):
    """The models draw nothing at random, so a fold's predictions can only change through what they are fitted on."""
    table = make_table(600, task="regression")[["a", "b", "y"]].assign(f=np.arange(600) % folds)
    found = []
    for labels in (table["y"], table["y"].mask(table["f"] == 0, table["y"] + 50 * table["a"].abs())):
        workspace = new_workspace(table.assign(y=labels), fold_column="f", task="regression")
        workspace.vet(
            Candidate(LinearRegression(), keep=["a"], name="first"),
            Neutralized("first", columns=["a"], strength=0.5, name="neutral"),
            Candidate(LinearRegression(), keep=["b"], inputs=["neutral"], name="second"),
            Blend({"first": 0.3, "second": 0.7}, name="mix"),
            Candidate(LinearRegression(), offset="mix", inputs=["second"], name="third"),
            dry_run=True,
        )
        found.append([workspace.predict(oof=True, candidate=name)["y"] for name in ("neutral", "second", "third")])
    for before, after in zip(*found):
        assert after[table["f"] == 0].to_numpy() == pytest.approx(before[table["f"] == 0], rel=1e-5)
        assert (after - before)[table["f"] == 1].abs().mean() > 0.5


def test_with_time_later_rows_change_no_earlier_prediction(new_workspace):
    table, found = with_structure(TABLE).drop(columns=["g", "e"]), []
    for labels in (table["y"], table["y"].mask(table["t"] >= 200, 1 - table["y"])):
        workspace = new_workspace(table.assign(y=labels), time="t")
        second = Candidate(models.LightGBM(), inputs=["linear"], offset="linear", name="second")
        workspace.vet(LINEAR, second, Neutralized("linear", columns=["a"], strength=0.5), dry_run=True)
        found.append([workspace.predict(oof=True, candidate=name)["y"] for name in ("second", "neutralized")])
    for before, after in zip(*found):
        pd.testing.assert_series_equal(before[table["t"] < 250], after[table["t"] < 250])
        assert not before.equals(after)


@pytest.mark.parametrize("kind", FOLDS)
def test_under_every_kind_of_fold_new_rows_are_predicted(kind, new_workspace):
    unused = {"g", "t", "e"} - set(FOLDS[kind].values())
    workspace = new_workspace(with_structure(TABLE).drop(columns=list(unused)), **FOLDS[kind])
    second = Candidate(FEW_TREES, keep=["b", "c"], inputs=["linear"], name="second")
    _, attempt = workspace.vet(LINEAR, second)
    new = with_structure(make_table(2000, 1))
    assert attempt.accepted and workspace.evaluate(new, unfamiliar="ignore").members["second"] > 0.6


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("multiclass", {}),
        ("regression", {"metric": "rmsle"}),
        ("counts", {"exposure": "w"}),
        ("binary", {"weight": "w"}),
    ],
)
def test_under_every_task_it_is_kept_and_exported_with_its_inputs(task, options, new_workspace, tmp_path):
    def table(rows, seed):
        return make_table(rows, seed, task).assign(w=1 + np.arange(rows) % 2 / 10)

    workspace, new = new_workspace(table(1500, 0), **options), table(1000, 1)
    model = "Logistic" if task in ("binary", "multiclass") else "Linear"
    write_candidate(workspace, "first", f"candidate = Candidate(models.{model}(C=1.0))")
    attempt = workspace.vet(Candidate(FEW_TREES, keep=["b", "c"], inputs=["first"], name="second"))
    assert attempt.accepted and [member.name for member in workspace.status().members] == ["second"]
    assert workspace.evaluate(new, candidate="second").lead > 0
    expected = workspace.predict(new)
    workspace.disk(free=True)
    shutil.rmtree(workspace.root / "data")  # so that nothing could be fitted again
    workspace.export(tmp_path / "model")
    pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(tmp_path / "model").predict(new), expected)


def test_inputs_reach_encoders_constraints_resamplers_and_users_code(stacked):
    candidate = Candidate(
        models.LightGBM(n_estimators=20, monotone_constraints={"prediction(linear)": 1}),
        [encoders.RankGauss("prediction(trees)")],
        resamplers.Downsample(bags=2),
        features=lambda table: table.assign(bc=table["b"] * table["c"]),
        keep=["bc", "prediction(trees)"],
        inputs=["linear", "trees"],
    )
    attempt = stacked.vet(candidate, name="mine", dry_run=True)
    new = make_table(500, 1)
    together = stacked.predict(new, candidate="mine")["y"]
    assert attempt.score > 0.6 and together.mean() == pytest.approx(TABLE["y"].mean(), abs=0.04)
    assert stacked.predict(new[7:8], candidate="mine")["y"][0] == pytest.approx(together[7])


def test_it_is_trained_again_only_when_an_input_changes(workspace):
    write_candidate(workspace, "first", "candidate = Candidate(models.Logistic(C=1.0))")
    write_candidate(workspace, "second", "candidate = Candidate(models.LightGBM(n_estimators=9), inputs=['first'])")
    first, second = json_lines(run(workspace.root, "vet", "second", "--json"))
    assert (first["dry_run"], second["accepted"], second["inputs"]) == (True, True, [first["run_id"]])
    assert runs_of(workspace, "candidate")[1].data.params["inputs"] == "['first']"
    before = workspace.predict(version=1)
    assert workspace.vet("second").repeated
    write_candidate(workspace, "first", "candidate = Candidate(models.Logistic(C=0.001))")
    again = workspace.vet("second", dry_run=True)
    assert again.candidate == "second-2" and "first stands for first-2" in again.notes[0]
    pd.testing.assert_frame_equal(workspace.predict(), before)


def test_nested_fits_are_made_once_for_all_folds_and_candidates(stacked):
    def nested_fits():
        return [path for path in stacked.root.glob(".harness/cache/*/fit-*") if len(path.name) > 20]

    for leaves in (4, 8):
        stacked.vet(Candidate(models.LightGBM(n_estimators=5, num_leaves=leaves), inputs=["linear"]), dry_run=True)
        assert len(nested_fits()) == 10


def test_it_can_be_tuned_over_its_inputs_and_written_back(stacked):
    space = {"model__num_leaves": IntDistribution(3, 9), "inputs": [["linear"], ["linear", "trees"]]}
    tuning = stacked.tune(Candidate(FEW_TREES, keep=[], inputs=["linear"], space=space), trials=4)
    source = tuning.file.read_text()
    assert "keep=[]" in source and "inputs=['linear'" in source and tuning.winner.fit_seconds == 0


def test_an_import_as_an_input_is_marked_and_needs_a_clear_gain(workspace):
    test = make_table(300, seed=1)
    workspace.vet(noisy_truth(TABLE["y"], 1.2), name="theirs", test_predictions=noisy_truth(test["y"], 1.2))
    attempt = workspace.vet(Candidate(FEW_TREES, inputs=["theirs"], name="second"))
    assert attempt.accepted and attempt.margin == 4 and "inputs not nested" in attempt.marks
    assert workspace.predict(candidate="second")["y"].corr(pd.Series(noisy_truth(test["y"], 1.2))) > 0.4
    with pytest.raises(UserError, match="theirs was imported"):
        workspace.predict(test, candidate="second")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": ["linaer"]}, "Did you mean 'linear'"),
        ({"offset": "lightgbm_bsae"}, "Did you mean 'lightgbm_base'"),
        ({"inputs": [TREES]}, "take names of candidates"),
        ({"offset": "linear", "keep": []}, "nothing to train on"),
        ({"inputs": ["loop"]}, "made of itself"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(settings, message, stacked):
    write_candidate(stacked, "loop", "candidate = Candidate(models.LightGBM(), inputs=['back'])")
    write_candidate(stacked, "back", "candidate = Candidate(models.LightGBM(), offset='loop')")
    with pytest.raises(UserError, match=message):
        stacked.vet(Candidate(FEW_TREES, **settings))
    assert len(runs_of(stacked, "candidate")) == 2


def test_too_many_levels_are_refused(stacked):
    below = "linear"
    for level in range(3):
        below = stacked.vet(Candidate(models.Logistic(C=1.0), inputs=[below]), name=f"level{level}").candidate
    with pytest.raises(UserError, match="too many levels"):
        stacked.vet(Candidate(models.Logistic(C=1.0), inputs=[below]))


@pytest.mark.parametrize(
    ("task", "offset"), [("binary", "lightgbm_from_logistic"), ("regression", "lightgbm_from_linear")]
)
def test_the_starters_train_what_they_need(task, offset, new_workspace):
    workspace = new_workspace(make_table(task=task))
    attempts = Workspace(workspace.root).vet(offset, "lightgbm_second_level")
    assert [one.needed for one in attempts] == [True, False, True, True, False] and attempts[1].accepted
    assert attempts[-1].ranking > 0.6
