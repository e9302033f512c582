"""New rows that don't look like the training rows."""

import warnings

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from harness import UnfamiliarRows, UserError, Workspace
from harness.workflows import predict as predicting
from tests.support import TREES, configure, make_table, run


def table(rows, seed):
    rng = np.random.default_rng([seed, 5])
    return make_table(rows, seed).assign(
        bonus=rng.integers(50, 150, rows),
        income=rng.lognormal(10, 0.6, rows).round(),
        shop=[f"s{code}" for code in rng.zipf(1.3, rows)],
        code=rng.choice(["1", "01", "2"], rows),
        day=pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D"),
    )


NEW = table(400, 1)
FIRST = NEW.index < 30


@pytest.fixture(scope="module")
def trained(new_workspace):
    workspace = new_workspace(table(1200, 0))
    workspace.vet(TREES)
    return workspace


@pytest.mark.parametrize("seed", range(1, 6))
def test_rows_like_the_training_rows_raise_no_warning(trained, seed):
    with warnings.catch_warnings(action="error", category=UnfamiliarRows):
        assert len(trained.predict(table(2000, seed))) == 2000
        assert len(trained.predict(table(1, seed))) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bonus": np.nan}, "'bonus', 400 of 400 row.* no value"),
        ({"city": NEW["city"].mask(FIRST)}, "'city', 30 of 400 row.* no value"),
        ({"bonus": NEW["bonus"].mask(FIRST, -999)}, "'bonus', 30 of 400 .* far outside .* 50 to 149 .*row 1, '-999'"),
        ({"income": NEW["income"].mask(FIRST, -999)}, "'income', 30 of 400 .* far outside"),
        ({"income": NEW["income"] * 100}, "'income', 400 of 400 .* far outside"),
        ({"income": NEW["income"] / 1000}, "'income', 400 of 400 .* outside the training range"),
        ({"bonus": "100%"}, "'bonus', 400 of 400 .* percent sign"),
        ({"day": pd.Timestamp("1970-01-01")}, "'day', 400 of 400 .* far outside .* 2023-01-01 to"),
        ({"city": NEW["city"].mask(FIRST, "Atlantis")}, "'city', 30 of 400 .* didn't have, against 0.0%"),
        ({"shop": "x" + NEW["shop"]}, "'shop', 400 of 400 .* didn't have, against 2\\d"),
        ({"code": NEW["code"].astype(int)}, "'code', .* several codes"),
    ],
)
def test_each_kind_is_named_with_its_column_and_count(trained, changes, message, monkeypatch):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 170)
    for command in (trained.predict, trained.evaluate):
        with pytest.warns(UnfamiliarRows, match=message):
            command(NEW.assign(**changes))


def test_a_refusal_writes_nothing(trained, tmp_path):
    NEW.assign(bonus=-999).to_csv(tmp_path / "new.csv", index=False)
    arguments = ("predict", tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert "'bonus', 400 of 400" in run(trained.root, *arguments, "--unfamiliar", "refuse", status=2).stderr
    assert not (tmp_path / "out.csv").exists()
    assert run(trained.root, *arguments).stderr.startswith("Warning: new.csv has rows unlike")


def test_the_flag_names_each_rows_columns(trained):
    rows = NEW[:3].assign(bonus=[-999, 100, np.nan], city=["Atlantis", "Oslo", "Oslo"], shop="unseen")
    flags = trained.predict(rows, unfamiliar="ignore", flag_unfamiliar=True)["unfamiliar"]
    assert flags.tolist() == ["city; bonus", "", "bonus"]


def test_an_exported_model_keeps_the_settings_and_takes_others(stacked, tmp_path):
    configure(stacked, unfamiliar="refuse")
    Workspace(stacked.root).export(tmp_path / "model")
    model, row = mlflow.pyfunc.load_model(tmp_path / "model"), NEW[:1].assign(a=np.nan)
    with pytest.raises(Exception, match="'a', 1 of 1 row"):  # the model has its own copy of UserError
        model.predict(row)
    with pytest.warns(UserWarning, match="'a', 1 of 1 row"):
        assert model.predict(row, {"unfamiliar": "warn", "flag_unfamiliar": True})["unfamiliar"][0] == "a"


def test_an_unusable_cell_is_named_with_its_row(trained, monkeypatch):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 100)
    with pytest.raises(UserError, match="'lots' in data row 251"):
        trained.predict(NEW.assign(bonus=NEW["bonus"].astype("str").mask(NEW.index == 250, "lots")))
    with pytest.raises(UserError, match="Did you mean 'unfamiliar'"):
        trained.predict(NEW, unfamilar="warn")


def test_exposure_in_another_unit_and_times_without_their_zone(new_workspace):
    at = pd.date_range("2023-01-01", periods=1200, freq="h", tz="Asia/Tokyo")
    rows = make_table(task="counts").assign(years=np.linspace(0.1, 1, 1200), at=at)
    workspace = new_workspace(rows, exposure="years")
    workspace.vet(TREES)
    with pytest.warns(UnfamiliarRows, match="(?s)'at', 1,200 of 1,200 .* no zone.*'years', 1,200 of 1,200 .* far"):
        workspace.predict(rows.assign(years=rows["years"] * 365, at=at.tz_localize(None)))
