"""Workspaces that commit 25c02de wrote, with what it predicted from them."""

import json
import tarfile
import warnings
from pathlib import Path

import optuna
import pandas as pd
import pytest

from harness import Blend, Candidate, UserError, Workspace, models
from harness.config import read_config
from harness.session import Session
from harness.storage import records
from harness.storage.ledger import Ledger
from harness.storage.studies import study_storage
from tests.support import LINEAR, configure, mlflow_client


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Workspace(folder), pd.read_csv(folder / "expected.csv")


def assert_predicts(workspace, expected):
    for name in expected.columns.drop("score", errors="ignore"):
        found = (
            workspace.predict(version=workspace.status().version)
            if name == "stack"
            else workspace.predict(candidate=name)
        )
        assert found["y"].to_numpy() == pytest.approx(expected[name], abs=1e-6), name


def test_every_kind_of_stored_state_opens_whole(tmp_path):
    workspace, expected = unpacked("format_1", tmp_path)
    assert workspace.status().version == 3 and workspace.status().vetted == 11
    assert_predicts(workspace, expected)
    assert workspace.vet(LINEAR).stack_before == pytest.approx(workspace.status().stack.score, abs=0.02)
    assert workspace.curate().members


def test_cells_are_read_as_format_1_read_them(tmp_path):
    workspace, expected = unpacked("format_1_spellings", tmp_path)
    assert_predicts(workspace, expected)
    assert workspace.evaluate(tmp_path / "test.csv").score == pytest.approx(expected["score"][0])


def test_its_settings_are_frozen_once_it_has_been_used(tmp_path):
    workspace, expected = unpacked("format_1_spellings", tmp_path)
    workspace.predict()
    configure(workspace, missing=["1067"], day_first=False)
    assert_predicts(workspace, expected)


def test_old_and_new_members_each_read_their_own_way(tmp_path):
    workspace, expected = unpacked("format_1_spellings", tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The member")  # no column has changed
        workspace.vet(Candidate(models.Linear(C=1.0), keep=["postcode"]), name="new", dry_run=True)
    assert_predicts(workspace, expected)
    assert workspace.predict(candidate="new")["y"].corr(expected["stack"]) > 0.3


def test_init_again_keeps_its_stack(tmp_path):
    workspace, expected = unpacked("format_1_spellings", tmp_path)
    before = (tmp_path / "harness.toml").read_text()
    Workspace.init(tmp_path / "train.csv", "y", path=tmp_path)
    assert (tmp_path / "harness.toml").read_text() == before
    assert_predicts(workspace, expected)


def test_candidates_that_it_trained_wrongly_are_named_and_the_rest_predict_the_same(tmp_path):
    workspace, expected = unpacked("format_1_faults", tmp_path)
    assert_predicts(workspace, expected)
    faults = {
        "tweedie": "objective 'tweedie' on the wrong scale",
        "poisson": "objective 'Poisson' on the wrong scale",
        "misplaced": "monotone_constraints on other columns",
        "ignored": "ignored its missing",
        "wrapped": "ColumnTransformer an encoded matrix",
    }
    for name, fault in faults.items():
        with pytest.raises(UserError, match=f"^{name} was trained .*{fault}.*harness write {name}"):
            workspace.predict(candidate=name)


def test_the_steps_that_it_names_renew_a_candidate(tmp_path):
    workspace, expected = unpacked("format_1_faults", tmp_path)
    with pytest.raises(UserError, match="harness write tweedie.*harness remove tweedie"):
        workspace.predict(candidate="tweedie")
    assert workspace.vet(workspace.write("tweedie")).accepted
    assert workspace.predict()["y"].mean() == pytest.approx(expected["gamma"].mean(), rel=0.2)


@pytest.fixture
def used(tmp_path):
    """With tuning, blends, imports, a look at the holdout, and every kind of change to the stack."""
    return unpacked("format_1_history", tmp_path)


def assert_versions_predict(workspace, expected):
    for name, values in expected.items():
        assert workspace.predict(version=int(name[1:]))["y"].to_numpy() == pytest.approx(values, abs=1e-6), name


def test_a_used_workspace_opens_whole(used):
    workspace, expected = used
    then, now = json.loads((workspace.root / "status.json").read_text()), workspace.status().flat()
    assert {key: now[key] for key in then} == then and then["holdout_looks"] == 1
    assert_versions_predict(workspace, expected)
    (study,) = optuna.get_all_study_summaries(study_storage(workspace.root, read_config(workspace.root)))
    assert study.n_trials == 3 and workspace.report().exists()


def test_it_takes_every_kind_of_new_work(used):
    workspace, expected = used
    assert workspace.vet(Candidate(models.XGBoost(), inputs=["mix"], offset="linear"), name="second").score > 0.5
    assert workspace.tune(workspace.write("trees_tuned"), trials=2).trials == 2
    assert workspace.vet(Blend({"mix": 0.5, "second": 0.5})).verdict and workspace.discard("leak").members
    assert workspace.curate().members and len(workspace.predict()) == 20
    assert_versions_predict(workspace, expected)


def test_its_members_go_stale_and_are_refitted_with_the_strength_that_they_had(used):
    workspace, expected = used
    score = workspace.status().score
    assert [member.name for member in workspace.refit().members] == ["linear", "mix", "imported"]
    assert workspace.status().score == pytest.approx(score, abs=0.02)
    with Session(workspace.root) as session:
        assert session.artifacts.node_state(session.ledger.history().named("neutral"))["strength"] == 0.25
    workspace.revert(len(expected.columns))
    configure(workspace, drop=["b"])
    assert workspace.status().stale == {"linear": ["b"], "mix": ["b"]} and not workspace.refit().stale
    assert_versions_predict(workspace, expected)


def test_its_experiment_is_found_after_a_rename(used):
    workspace, expected = used
    mlflow_client(workspace).rename_experiment("1", "Mine")
    assert_versions_predict(workspace, expected)
    assert workspace.vet(LINEAR, dry_run=True).stack_version == len(expected.columns)


def test_a_record_is_written_as_it_is_read_and_a_later_one_is_refused(used):
    history = Ledger(used[0].root, read_config(used[0].root)).history()
    for stack in history.stacks:
        assert records.stack_from(json.loads(json.dumps(records.to_record(stack)))) == stack
    with pytest.raises(UserError, match="Upgrade harness"):
        records.stack_from(records.to_record(history.stack) | {"record_version": records.VERSION + 1})
