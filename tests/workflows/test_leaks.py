"""Leaks in users' code, and ending a bad experiment."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier

from harness import Blend, Candidate, UserError, encoders, models
from tests.support import LINEAR, TREES, configure, curated_from, json_lines, make_table, noisy_truth, run, runs_of
from tests.workflows.test_search import search_until

TABLE = make_table()
MEANS = TABLE.groupby("a")["y"].mean().to_dict()  # nearly every row has its own
TOO_GOOD = noisy_truth(TABLE["y"], 2.9)  # far above the members, and short of near perfect


def leak(name="leak", strength=1.0):
    def with_means(rows):
        return rows.assign(mean=rows["a"].map(MEANS))

    return Candidate(models.Logistic(C=strength), features=with_means, name=name)


def names(status):
    return sorted(member.name for member in status.members)


def test_target_means_of_the_whole_table_are_held_back_until_trusted(stacked):
    attempt = stacked.vet(leak())
    assert attempt.outcome == "held back" and "target means" in attempt.reason and "--trust" in attempt.reason
    assert "leak" not in names(stacked.curate())
    with pytest.raises(UserError, match="rests on leak, which is held back"):
        stacked.vet(Candidate(models.Logistic(C=1.0), inputs=["leak"]))
    assert stacked.vet(leak(), trust=True, dry_run=True).accepted
    assert stacked.vet(leak()).accepted


def test_an_estimator_that_was_fitted_beforehand_is_held_back(stacked):
    frozen = FrozenEstimator(DecisionTreeClassifier().fit(TABLE[["a", "b"]], TABLE["y"]))
    assert stacked.vet(Candidate(models.Sklearn(frozen, raw=True), keep=["a", "b"])).held_back


def test_a_leak_that_was_held_back_does_not_raise_the_bar(stacked):
    assert all(attempt.held_back for attempt in stacked.vet(leak(), leak("again", 2.0), TOO_GOOD))


@pytest.mark.parametrize(
    "end",
    [lambda ws: ws.remove("leak"), lambda ws: ws.revert(2), lambda ws: ws.discard("leak")],
    ids=["remove", "revert", "discard"],
)
def test_nor_does_one_that_has_left_the_stack_or_its_near_copy(end, stacked):
    assert stacked.vet(leak(), trust=True).accepted
    assert not stacked.vet(leak("near copy", 1.1), dry_run=True).held_back
    end(stacked)
    assert stacked.vet(TOO_GOOD).held_back and stacked.vet(leak("next", 3.0)).held_back


def test_nor_does_a_leaky_column_once_it_is_dropped(new_workspace):
    workspace = new_workspace(TABLE.assign(paid=noisy_truth(TABLE["y"], 4)))
    workspace.vet(LINEAR, TREES)
    configure(workspace, drop=["paid"])
    workspace.refit()
    assert workspace.vet(TOO_GOOD).held_back


def test_our_own_parts_may_jump(new_workspace):
    rng = np.random.default_rng(0)
    left, right = rng.integers(6, size=(2, 2000))
    table = pd.DataFrame({"l": left.astype(str), "r": right.astype(str), "y": (left + right) % 2 | (left == 0)})
    workspace = new_workspace(table, categorical=["l", "r"], split_copies=True)
    plain, crossed = workspace.vet(LINEAR, Candidate(models.Logistic(C=1.0), [encoders.Crosses()]))
    assert plain.score < 0.5 and crossed.score > 0.995 and crossed.accepted


def test_an_honest_feature_of_the_users_passes(stacked):
    assert stacked.vet(Candidate(models.Logistic(), features=lambda rows: rows.assign(bc=rows.b * rows.c))).accepted


def test_a_discarded_candidate_stays_out_until_it_is_vetted_again(stacked):
    before = stacked.predict()
    stacked.vet(leak(), trust=True)
    stacked.revert(2)
    (status,) = json_lines(run(stacked.root, "discard", "leak", "--json"))
    assert status["version"] == 4 and [one["candidate"] for one in status["candidates"]] == ["linear", "trees"]
    assert runs_of(stacked, "candidate")[-1].data.tags["verdict"] == "discarded"
    pd.testing.assert_frame_equal(stacked.predict(), before)
    assert curated_from(stacked.curate()) == ["linear", "trees"]
    with pytest.raises(UserError, match="holds 'leak', which has been discarded"):
        stacked.revert(3)
    assert len(stacked.predict(version=3)) == 300
    assert stacked.vet(leak()).held_back
    assert stacked.vet(leak(), trust=True).candidate == "leak" and "leak" in names(stacked.status())


def test_discarding_takes_members_advisers_and_what_is_built_on_them(stacked):
    stacked.vet("xgboost_base", Blend({"trees": 0.5, "linear": 0.5}, name="mix"))
    stacked.curate(max_members=1)
    status = stacked.discard("trees", "xgboost_base")
    assert [one.candidate for one in status.attempts] == ["linear"] and "'mix'" in status.notes[1]
    assert set(names(status)) <= {"linear"} and names(stacked.curate()) == ["linear"]


def test_a_misspelt_name_discards_nothing(stacked):
    with pytest.raises(UserError, match="Did you mean 'trees'"):
        stacked.discard("linear", "tress")
    assert stacked.status().vetted == 2


def test_search_does_not_propose_again_what_was_discarded(workspace):
    first = search_until(workspace, 1).attempts[0]
    workspace.discard(first.candidate)
    assert first.key not in [attempt.key for attempt in search_until(workspace, 3).attempts]


def test_a_dry_run_joins_only_when_asked(workspace):
    workspace.vet(LINEAR)
    workspace.vet(TREES, dry_run=True)
    status = workspace.curate()
    assert names(status) == ["linear"] and "'trees'" in status.notes[0] and "--with-dry-runs" in status.notes[0]
    (status,) = json_lines(run(workspace.root, "curate", "--with-dry-runs", "--json"))
    assert "trees" in [member["name"] for member in status["members"]]
    assert curated_from(workspace.curate()) == ["linear", "trees"]


def test_a_dry_run_of_what_was_vetted_keeps_it_in_the_pool(stacked):
    stacked.vet("logistic_base")
    stacked.vet("logistic_base", dry_run=True)
    assert len(stacked.curate().stack.curation.pool) == 3


@pytest.mark.parametrize("columns", [TABLE.columns, TABLE.columns.drop("id")], ids=["by id", "by labels"])
def test_scoring_the_training_file_is_in_sample_and_a_look_at_the_holdout(columns, new_workspace):
    workspace = new_workspace(TABLE[columns], holdout=0.25)
    workspace.vet(TREES)
    result = workspace.evaluate(TABLE[columns])
    assert (result.in_sample, result.holdout_looks) == (900, 1) and "in-sample" in result.notes[0]
    assert workspace.evaluate(TABLE[columns][workspace.folds()["fold"] >= 0]).holdout_looks is None
    other = workspace.evaluate(make_table(seed=1).assign(id=TABLE["id"]))
    assert (other.in_sample, other.notes, workspace.status().holdout_looks) == (0, [], 1)
