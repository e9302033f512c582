"""Members whose columns have changed or been dropped, and `refit`."""

import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from harness import Blend, Candidate, CandidateFailed, Neutralized, UserError, Workspace, encoders, models
from harness.session.stacks import Stacks
from tests.support import LINEAR, TREES, configure, gini, json_lines, make_table, noisy_truth, run, runs_of

TABLE, TEST = make_table(), make_table(1000, seed=1)
FEW_TREES = models.LightGBM(n_estimators=30, learning_rate=0.15)


@pytest.fixture
def on_files(new_workspace, tmp_path):
    TABLE.to_csv(tmp_path / "train.csv", index=False)
    TEST.to_csv(tmp_path / "test.csv", index=False)
    return new_workspace(tmp_path / "train.csv", id="id", test=tmp_path / "test.csv", folder=tmp_path)


@pytest.fixture
def two_members(on_files):
    on_files.vet(LINEAR, TREES)
    return on_files


def recode(workspace, sign=-1):
    for name, table in (("train", TABLE), ("test", TEST)):
        table.assign(a=sign * table["a"]).to_csv(workspace.root / f"{name}.csv", index=False)


def drop_a(workspace):
    configure(workspace, drop=["a"])


def delete_a(workspace):
    TABLE.drop(columns="a").to_csv(workspace.root / "train.csv", index=False)


def a_as_words(workspace):
    TABLE.assign(a=np.where(TABLE["a"] > 0, "high", "low")).to_csv(workspace.root / "train.csv", index=False)


def names(status):
    return [member.name for member in status.members]


@pytest.mark.parametrize("change", [recode, drop_a, delete_a, a_as_words])
def test_status_says_so_and_nothing_predicts(change, two_members, tmp_path):
    assert not two_members.status().stale
    change(two_members)
    status = two_members.status()
    assert status.stale == {"linear": ["a"], "trees": ["a"]} and "harness refit" in status.notes[-1]
    for command in (
        two_members.predict,
        lambda: two_members.predict(oof=True),
        lambda: two_members.predict(candidate="trees"),
        lambda: two_members.evaluate(TEST),
        lambda: two_members.export(tmp_path / "model"),
    ):
        with pytest.raises(UserError, match="'a' changed or was dropped.*trees.*harness refit"):
            command()
    assert not (tmp_path / "model").exists()


def test_one_command_brings_the_members_up_to_date(two_members):
    before = two_members.predict()
    recode(two_members)
    assert "harness refit" in run(two_members.root, "predict", "-o", "out.csv", status=2).stderr
    (status,) = json_lines(run(two_members.root, "refit", "--json"))
    assert [member["name"] for member in status["members"]] == ["linear", "trees"] and not status["stale"]
    assert [one["candidate"] for one in status["candidates"]] == ["linear", "trees"]
    assert gini(TEST["y"], two_members.predict()["y"]) == pytest.approx(gini(TEST["y"], before["y"]), abs=0.02)
    pd.testing.assert_frame_equal(two_members.predict(TEST, version=2), before)
    assert two_members.vet(TREES).repeated and names(two_members.curate())
    assert two_members.refit().notes == ["The members are up to date."]


def test_putting_the_column_back_ends_it(two_members):
    before = two_members.predict()
    recode(two_members)
    assert two_members.status().stale
    recode(two_members, sign=1)
    pd.testing.assert_frame_equal(two_members.predict(), before)


@pytest.mark.filterwarnings("error:The members")
def test_only_a_column_that_was_read_counts(on_files):
    on_files.vet(Candidate(FEW_TREES, drop=["a"]))
    before = on_files.predict()
    TABLE.assign(a="no number", new=1).to_parquet(on_files.root / "other.parquet")
    configure(on_files, train="other.parquet", missing=["Oslo"])
    pd.testing.assert_frame_equal(on_files.predict(), before)


def test_without_the_training_file_it_predicts_unless_a_column_is_dropped(two_members):
    before = two_members.predict()
    (two_members.root / "train.csv").unlink()
    pd.testing.assert_frame_equal(two_members.predict(), before)
    assert not two_members.status().notes
    drop_a(two_members)
    with pytest.raises(UserError, match="'a' changed or was dropped"):
        two_members.predict()


def test_a_training_file_with_other_rows_is_named_and_cannot_be_refitted_on(two_members):
    before = two_members.predict()
    TABLE[::-1].to_csv(two_members.root / "train.csv", index=False)
    with pytest.warns(UserWarning, match="can't be checked"):
        pd.testing.assert_frame_equal(two_members.predict(), before)
    with pytest.raises(UserError, match="changed since this stack began"):
        two_members.refit()


def test_a_dropped_column_reaches_no_new_version(two_members):
    drop_a(two_members)
    with pytest.warns(UserWarning, match="trained on 'a'.*harness refit"):
        assert two_members.vet(noisy_truth(TABLE["y"], 1.2), test_predictions=noisy_truth(TEST["y"], 1.2)).accepted
    assert (two_members.remove("linear").version, two_members.revert(2).version) == (4, 5)
    for version in (3, 4, 5):
        with pytest.raises(UserError, match="'a' changed.*up to date.$"):
            two_members.predict(version=version)


def test_curate_leaves_stale_members_out(two_members):
    two_members.vet(Candidate(FEW_TREES, drop=["a"], name="without"))
    drop_a(two_members)
    status = two_members.curate()
    assert names(status) == ["without"] and not status.stack.advisers and "linear is left out: 'a'" in status.notes[0]
    assert "harness revert" in status.notes[-1]
    assert len(two_members.predict(TEST.drop(columns="a"))) == len(TEST)


def test_a_whole_tree_is_refitted_without_a_dropped_column(on_files, tmp_path):
    first = Candidate(models.Logistic(C=1.0), [encoders.Splines(["a", "b"])], keep=["a", "b", "city"], name="first")
    on_files.vet(first, TREES, Neutralized("trees", columns=["a", "b"], strength=0.1), dry_run=True)
    on_files.vet(Blend({"first": 0.9, "neutralized": 0.1}, name="mix"))
    on_files.vet(Candidate(FEW_TREES, keep=["b", "c"], inputs=["first"], offset="mix", name="second"))
    drop_a(on_files)
    assert on_files.status().stale == {"mix": ["a"], "second": ["a"]}
    assert names(on_files.refit()) == ["mix", "second"]
    on_files.export(tmp_path / "model")
    found = mlflow.pyfunc.load_model(tmp_path / "model").predict(TEST.drop(columns="a"))
    assert gini(TEST["y"], found["y"]) > 0.5


def test_a_member_that_needs_the_dropped_column_is_named_and_left_out(on_files):
    on_files.vet(
        Candidate(models.Logistic(C=1.0), keep=["a"], name="only"),
        Candidate(FEW_TREES, keep=["b", "c"], name="other"),
        Candidate(models.Logistic(C=1.0), features=lambda rows: rows.assign(cube=rows["a"] ** 3), name="coded"),
    )
    drop_a(on_files)
    kept = on_files.status().members[1].run_id
    status = on_files.refit()
    assert [member.run_id for member in status.members] == [kept]
    assert [note.split()[0] for note in status.notes] == ["only", "coded"] and "without 'a'" in status.notes[1]


def test_any_other_failure_leaves_the_stack_as_it_was(on_files):
    def needs_high_values(rows):
        return rows.assign(ratio=1 / float(bool(rows["a"].min() > -100)))

    on_files.vet(LINEAR, Candidate(FEW_TREES, features=needs_high_values, name="fussy"))
    TABLE.assign(a=TABLE["a"] - 1000).to_csv(on_files.root / "train.csv", index=False)
    with pytest.raises(CandidateFailed, match="fussy can't be trained again: ZeroDivisionError.*as it was"):
        on_files.refit()
    status = on_files.status()
    assert status.version == 2 and [one.run_id for one in status.attempts] == [one.run_id for one in status.members]


def test_imports_stay_and_what_was_vetted_since_is_used(two_members):
    two_members.vet(noisy_truth(TABLE["y"], 1.2), test_predictions=noisy_truth(TEST["y"], 1.2))
    recode(two_members)
    with pytest.warns(UserWarning, match="harness refit"):
        assert two_members.vet(TREES, dry_run=True).candidate == "trees-2"
    assert names(two_members.refit()) == ["linear", "trees-2", "imported"]
    assert len(runs_of(two_members, "candidate")) == 5 and two_members.status(adjusted=True).assessment.adjusted > 0.7


def test_a_refit_can_be_reverted(two_members):
    before, attempts = two_members.predict(), two_members.status().attempts
    drop_a(two_members)
    two_members.refit()
    configure(two_members, drop=[])
    assert two_members.revert(2).attempts == attempts
    pd.testing.assert_frame_equal(two_members.predict(), before)


def test_a_refit_that_loses_a_race_starts_again(two_members, monkeypatch):
    commit, raced = Stacks.commit, []

    def beaten(self, *arguments, **fields):
        if not raced:
            raced.append(True)
            Workspace(two_members.root).remove("linear")
        return commit(self, *arguments, **fields)

    recode(two_members)
    monkeypatch.setattr(Stacks, "commit", beaten)
    status = two_members.refit()
    assert (status.version, names(status), status.stale, status.vetted) == (4, ["trees"], {}, 2)


def test_status_loads_no_table_while_nothing_changes(two_members):
    script = "import sys, harness; assert harness.Workspace().status().members; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=two_members.root, check=True)


def test_an_unreadable_column_does_not_hide_a_change_in_another(on_files):
    on_files.vet(Candidate(FEW_TREES, drop=["b"], name="trees"))
    TABLE.assign(a=-TABLE["a"], b="no number").to_csv(on_files.root / "train.csv", index=False)
    assert on_files.status().stale == {"trees": ["a"]}


def test_moving_a_changed_training_file_away_leaves_a_warning(two_members):
    recode(two_members)
    assert two_members.status().stale
    (two_members.root / "train.csv").unlink()
    for _ in range(2):
        with pytest.warns(UserWarning, match="When last seen, its 'a' had changed"):
            two_members.predict()


@pytest.mark.parametrize("constraints", [[0, -1, 0, 0], {"a": 1, "b": -1}], ids=["by place", "by name"])
def test_a_constraint_stays_on_its_column(constraints, on_files):
    on_files.vet(models.LightGBM(n_estimators=40, monotone_constraints=constraints))
    for added in ("first", "second"):
        TABLE.drop(columns="a").assign(**{added: TABLE["a"]}).to_csv(on_files.root / "train.csv", index=False)
        assert f"New columns are read too: {added!r}." in on_files.refit().notes
        low, high = (on_files.predict(TEST.assign(b=b, **{added: TEST["a"]}))["y"] for b in (-1, 1))
        assert (high <= low).all() and (high < low).any()


def test_an_estimator_that_picks_by_place_is_never_moved_to_other_columns(on_files):
    on_files.vet(make_pipeline(make_column_transformer(("passthrough", [0, 1])), LogisticRegression()))
    drop_a(on_files)
    with pytest.raises(UserError, match="by their place.*harness write.*No member would be left"):
        on_files.refit()
    assert on_files.status().version == 1


@pytest.mark.parametrize("features", [None, lambda rows: rows.assign(bc=rows["b"] * rows["c"])])
def test_a_candidates_own_drop_outlasts_the_columns_absence(features, on_files):
    on_files.vet(Candidate(FEW_TREES, drop=["a"], features=features))
    drop_a(on_files)
    assert on_files.refit().version == (2 if features else 1)
    configure(on_files, drop=[])
    on_files.refit()
    assert on_files.predict(TEST.assign(a=0.0)).equals(on_files.predict(TEST))


def test_a_new_column_that_copies_the_target_stops_the_refit(two_members):
    TABLE.assign(paid=TABLE["y"]).to_csv(two_members.root / "train.csv", index=False)
    with pytest.raises(UserError, match="'paid'.*copies the target"):
        two_members.refit()
    assert two_members.status().version == 2 and two_members.refit(trust=True).score == 1


@pytest.mark.parametrize("is_vetted_first", [False, True])
def test_code_that_has_come_to_leak_stops_the_refit(is_vetted_first, on_files):
    lookup = on_files.root / "lookup.csv"

    def looked_up(rows):
        return rows.assign(mean=rows["a"].map(pd.read_csv(str(lookup), index_col="a")["y"]))

    means, candidate = TABLE.groupby("a")["y"].mean(), Candidate(models.Logistic(C=1.0), features=looked_up)
    (0 * means + means.index).to_csv(lookup, header=["y"])
    on_files.vet(candidate)
    means.to_csv(lookup)
    assert not is_vetted_first or on_files.vet(candidate).held_back
    with pytest.raises(UserError, match="as it was, since logistic is held back.*--trust"):
        on_files.refit()
    assert on_files.status().version == 1 and on_files.refit(trust=True).score > 0.99


def test_a_stale_non_member_points_to_its_successor(on_files):
    on_files.vet(LINEAR, dry_run=True)
    recode(on_files)
    with pytest.raises(UserError, match="harness write linear"):
        on_files.predict(candidate="linear")
    on_files.vet(on_files.write("linear"), dry_run=True)
    with pytest.raises(UserError, match="Use linear-2"):
        on_files.predict(candidate="linear")
