"""Workspaces that commit 25c02de wrote, with what it predicted from them."""

import tarfile
import warnings
from pathlib import Path

import pandas as pd
import pytest

from harness import Candidate, UserError, Workspace, models
from tests.support import LINEAR, configure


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
