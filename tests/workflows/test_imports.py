import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from harness import UserError
from tests.support import LINEAR, TREES, gini, make_table, noisy_truth

TABLE, NEW = make_table(), make_table(300, seed=1)
P, Q = noisy_truth(TABLE["y"]), noisy_truth(NEW["y"], seed=1)
OOF, TEST = pd.DataFrame({"id": TABLE["id"], "p": P}), pd.DataFrame({"id": NEW["id"], "p": Q})
SHAPES = {
    "shuffled ids": OOF.sample(frac=1, random_state=0),
    "ids as the index": OOF.sample(frac=1, random_state=0).set_index("id")["p"],
    "ids as an unnamed index": pd.Series(P, TABLE["id"].to_numpy()).sample(frac=1, random_state=0),
    "array": P,
    "two class columns": np.column_stack([1 - P, P]),
    "named class columns": pd.DataFrame({"p_1": P, "p_0": 1 - P}),
    "named after the target": OOF.rename(columns={"p": "y"}),
    "with labels": OOF.assign(y=TABLE["y"]),
    "logits": special.logit(P),
    "ranks": stats.rankdata(P),
    "scores": 300 + 550 * P,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_understood(shape, workspace):
    attempt = workspace.vet(SHAPES[shape])
    assert attempt.accepted and attempt.score_pooled == pytest.approx(gini(TABLE["y"], P), abs=1e-6)
    assert any("by position" in note for note in attempt.notes) != (
        "id" in shape or shape in ("with labels", "named after the target")
    )


def test_files_of_every_format(workspace, tmp_path):
    np.save(tmp_path / "a.npy", P)
    np.savetxt(tmp_path / "b.csv", P)
    OOF.to_csv(tmp_path / "c.csv", sep=";", decimal=",")
    OOF.to_parquet(tmp_path / "d.parquet")
    pd.Series(P).to_csv(tmp_path / "e.csv")
    scores = [attempt.score_pooled for attempt in workspace.vet(*sorted(tmp_path.glob("?.*")), dry_run=True)]
    assert scores == pytest.approx([gini(TABLE["y"], P)] * 5, abs=1e-6)


@pytest.mark.parametrize(
    ("oof", "test", "message"),
    [
        (OOF[2:], None, "lacks 2 id.*'r0-0'"),
        (pd.concat([OOF, TEST[:3]]), None, "has 3 id.*don't belong"),
        (pd.concat([OOF, OOF[:1]]), None, "repeats 1 id"),
        (OOF.assign(p=OOF["p"].mask(OOF.index < 4)), None, "no finite 'p' in 4 row"),
        (P[1:], None, "1,199 rows and no id"),
        (pd.Series(P).sample(frac=1, random_state=0), None, "index in shuffled order"),
        (OOF.assign(y=np.roll(TABLE["y"], 1)), None, "differs from the workspace's labels"),
        (OOF.assign(fold=OOF.index % 5), None, "other folds.*--allow-other-folds"),
        (OOF, TEST[1:], "lacks 1 id"),
        (OOF, special.logit(Q), "another scale"),
        (OOF, stats.rankdata(Q), "another scale"),
        (OOF, stats.rankdata(Q) / 300, "another scale"),
        (special.logit(P), Q, "another scale"),
    ],
)
def test_faulty_files_are_refused(oof, test, message, workspace):
    with pytest.raises(UserError, match=message):
        workspace.vet(oof, test_predictions=test)
    assert workspace.status().vetted == 0


def test_folds_are_checked_and_marked(new_workspace):
    ours = OOF.assign(fold=(new_workspace().folds()["fold"] + 1) % 5)
    for oof, marks in ((ours, []), (OOF, ["unknown folds"]), (OOF.assign(fold=OOF.index % 5), ["other folds"])):
        workspace = new_workspace()
        workspace.vet(oof, allow_other_folds=True)
        workspace.vet(TREES)
        assert workspace.status().members[0].marks == marks


def test_flipped_leaky_copied_and_empty_files(stacked):
    trees = stacked.predict(oof=True, candidate="trees")["y"].to_numpy()
    leak = noisy_truth(TABLE["y"], 6)
    for values, reason in (
        (1 - P, "flipped"),
        (leak, "suspected leak"),
        (noisy_truth(TABLE["y"], 3.2), "far above"),
        (trees**2, "duplicate of trees"),
        (np.full(1200, 0.3), "same value"),
        (noisy_truth(TABLE["y"], 0), "nothing was learned"),
    ):
        attempt = stacked.vet(values, name=reason)
        assert not attempt.accepted and reason in attempt.reason
    assert not {"flipped", "suspected leak", "far above"} & {member.name for member in stacked.curate().members}
    assert stacked.vet(leak, trust=True).accepted


def test_ranks_and_hard_labels_are_calibrated_for_log_loss(new_workspace):
    workspace = new_workspace(metric="logloss", test=NEW)
    assert workspace.vet((P > 0.4).astype(int), dry_run=True).accepted
    assert workspace.vet(stats.rankdata(P), test_predictions=stats.rankdata(Q)).accepted
    assert workspace.predict()["y"].mean() == pytest.approx(TABLE["y"].mean(), abs=0.02)


def test_a_folder_on_ids_and_labels_alone_gives_a_submission(new_workspace, tmp_path):
    workspace = new_workspace(TABLE[["id", "y"]])
    for seed, (oof, test) in enumerate(
        [("oof_lgb.csv", "test_lgb.csv"), ("xgb_oof.csv", "xgb_pred.csv"), ("nn/oof.csv", "nn/sub.csv")]
    ):
        (tmp_path / oof).parent.mkdir(exist_ok=True)
        OOF.assign(p=noisy_truth(TABLE["y"], seed=seed)).to_csv(tmp_path / oof, index=False)
        TEST.assign(p=noisy_truth(NEW["y"], seed=seed + 9)).sample(frac=1, random_state=seed).to_csv(
            tmp_path / test, index=False
        )
    assert [attempt.accepted for attempt in workspace.vet(tmp_path)] == [True] * 3
    assert gini(NEW["y"], workspace.predict().set_index("id").loc[NEW["id"], "y"]) > 0.7
    with pytest.raises(UserError, match="no feature columns"):
        workspace.vet(TREES)


def test_several_models_in_one_file(workspace):
    oof, test = (OOF.assign(other=noisy_truth(TABLE["y"], seed=5)), TEST.assign(other=noisy_truth(NEW["y"], seed=6)))
    assert [attempt.candidate for attempt in workspace.vet(oof, test_predictions=test[["other", "p", "id"]][::-1])] == [
        "p",
        "other",
    ]
    assert workspace.predict(candidate="other")["y"].to_numpy() == pytest.approx(test["other"], abs=1e-6)


def test_a_member_that_cannot_predict_is_named(workspace, tmp_path):
    workspace.vet(LINEAR)
    workspace.vet(OOF, name="theirs")
    with pytest.raises(UserError, match="theirs came without test predictions.*harness remove theirs"):
        workspace.predict()
    workspace.remove("theirs")
    assert workspace.vet(OOF, name="theirs", test_predictions=TEST).accepted and len(workspace.predict()) == 300
    for command in (
        lambda: workspace.predict(TABLE),
        lambda: workspace.export(tmp_path / "model"),
        lambda: workspace.evaluate(NEW),
    ):
        with pytest.raises(UserError, match="theirs-2 was imported"):
            command()


def test_class_columns_are_matched_by_name(new_workspace):
    table = make_table(task="multiclass")
    workspace = new_workspace(table)
    own = workspace.vet(TREES, dry_run=True)
    oof = workspace.predict(oof=True, candidate="trees")
    shuffled = oof[["mid", "id", "low", "fold", "high"]].rename(
        columns={name: f"p_{name}" for name in ("low", "mid", "high")}
    )
    assert workspace.vet(shuffled).score == pytest.approx(own.score)
    with pytest.raises(UserError, match="which class"):
        workspace.vet(oof.rename(columns={"low": "x", "mid": "z", "high": "q"}))


def test_rows_too_early_for_a_prediction_may_be_absent(new_workspace):
    workspace = new_workspace(TABLE.assign(t=TABLE.index), time="t")
    assert workspace.vet(OOF[200:]).score == workspace.vet(np.where(TABLE.index < 200, np.nan, P), dry_run=True).score
