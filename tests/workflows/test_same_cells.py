"""A row gets one prediction, however it is saved and whatever comes with it."""

import json
import urllib.request
from decimal import Decimal

import mlflow.pyfunc
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from harness import Blend, Candidate, UserError, Workspace, encoders, models
from harness.workflows import predict as predicting
from tests.support import LINEAR, TREES, configure, free_port, gini, make_table, noisy_truth, serving

pytestmark = pytest.mark.filterwarnings("ignore::harness.UnfamiliarRows")
LONG = 1234567890123456780


def every_kind(rows, seed):
    """Each column bears on the label, so that misreading any one moves the prediction."""
    rng = np.random.default_rng(seed)
    picks = rng.integers(4, size=(6, rows))
    days, price, seconds = (
        rng.integers(730, size=rows),
        rng.integers(1, 9999, rows) / 1000,
        rng.normal(size=rows).round(2),
    )
    table = pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "price": price,
            "count": pd.array(picks[0], "Int64"),
            "stamp": 1.7e9 + seconds,
            "flag": picks[1] > 1,
            "city": np.array(["café", "Zürich", "€ zone", "a, b; c"])[picks[2]],
            "postcode": np.array(["01067", "1067", "00001", "12E3"])[picks[3]],
            "version": np.array(["3.1", "3.10", "1", "1,000"])[picks[4]],
            "long": pd.array(LONG + picks[5], "Int64"),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    table["y"] = (picks.sum(axis=0) + price / 3 + seconds + days / 200 + rng.normal(size=rows)).round(4)
    for name in ("price", "count", "city", "long", "day"):
        table[name] = table[name].mask(rng.random(rows) < 0.05)
    return table


def german(table, path, **options):
    table.to_csv(path, sep=";", decimal=",", date_format="%d/%m/%Y", index=False, **options)


def plain(table, path, **options):
    table.to_csv(path, index=False, **options)


SAVES = {
    "plain.csv": plain,
    "german.csv": german,
    "windows.csv": lambda table, path: german(table, path, encoding="cp1252", lineterminator="\r\n"),
    "unicode.txt": lambda table, path: plain(table, path, sep="\t", encoding="utf-16", date_format="%d %b %Y"),
    "american.csv.gz": lambda table, path: plain(table, path, date_format="%m/%d/%Y", quoting=1, encoding="utf-8-sig"),
    "shouting.csv": lambda table, path: plain(
        table.rename(columns=str.upper).iloc[:, ::-1], path, sep="|", na_rep="NULL"
    ),
    "titled.csv": lambda table, path: path.write_text(
        "Export, 2024\n\n" + table.to_csv(index=False) + "\n,,\n", "utf-8"
    ),
    "typed.parquet": lambda table, path: table.to_parquet(path),
    "sheet.xlsx": lambda table, path: table.astype({name: "str" for name in table if name == "long"}).to_excel(
        path, index=False
    ),
}


def saved(table, name, folder):
    SAVES[name](table, folder / name)
    return folder / name


def first_digit(table):
    return table.assign(north=table["postcode"].str.startswith("0"), length=table["version"].str.len())


TRAIN, NEW = every_kind(600, 0), every_kind(120, 1)
RIDGE = Candidate(models.Linear(C=1.0), name="ridge")


@pytest.fixture(scope="module")
def shipped(new_workspace, tmp_path_factory):
    """A workspace trained on a German CSV file, its export, and its predictions of NEW."""
    folder = tmp_path_factory.mktemp("shipped")
    workspace = new_workspace(saved(TRAIN, "german.csv", folder), id="id", categorical=["version"], folds=2)
    trees = Candidate(TREES.model, [encoders.Target(kind="all"), encoders.Native()], features=first_digit, name="trees")
    for candidate in (RIDGE, trees):
        workspace.vet(candidate, dry_run=True)
    workspace.vet(Blend({"ridge": 0.5, "trees": 0.5}))
    workspace.export(folder / "model")
    expected = workspace.predict(NEW)["y"].to_numpy()
    assert np.corrcoef(expected, NEW["y"])[0, 1] > 0.85
    return workspace, folder, expected


@pytest.fixture(scope="module")
def server(shipped):
    address = f"http://127.0.0.1:{(port := free_port())}"

    def ask(body, kind="application/json"):
        request = urllib.request.Request(f"{address}/invocations", body.encode(), {"Content-Type": kind})
        with urllib.request.urlopen(request) as answer:
            return pd.DataFrame(json.load(answer)["predictions"])

    command = ["mlflow", "models", "serve", "-m", "model", "--env-manager", "local", "-h", "127.0.0.1", "-p", port]
    with serving(command, f"{address}/ping", shipped[1]):
        yield ask


def as_json(table):
    """Long codes go as text: JSON readers take a column of numbers and nulls for floats."""
    return table.astype({"long": "str"}).to_json(orient="records", date_format="iso", double_precision=5)


@settings(max_examples=8)
@given(rows=st.lists(st.integers(0, len(NEW) - 1), min_size=1, max_size=12), chunk=st.sampled_from([1, 5, 100_000]))
def test_a_row_is_the_same_alone_in_any_batch_at_any_chunk_size_from_any_source(shipped, server, rows, chunk):
    workspace, folder, expected = shipped
    batch = NEW.iloc[rows]
    files = [saved(batch, name, folder) for name in ("plain.csv", "windows.csv", "typed.parquet")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predicting, "CHUNK_ROWS", chunk)
        outputs = [workspace.predict(source) for source in (*files, batch, pl.from_pandas(batch))]
    outputs.append(server(f'{{"dataframe_records": {as_json(batch)}}}'))
    outputs.append(server(batch.to_csv(index=False), "text/csv"))
    for output in outputs:
        assert output["y"].to_numpy() == pytest.approx(expected[rows], abs=1e-6)
        assert output["id"].tolist() == batch["id"].tolist()


def test_a_served_model_takes_any_letter_case_and_every_json_form(shipped, server):
    batch, expected = NEW[:3], shipped[2][:3]
    records = json.loads(as_json(batch))
    columns = {name: [row[name] for row in records] for name in batch}
    for output in (
        server(batch.rename(columns=str.upper).to_csv(index=False), "text/csv"),
        server(
            json.dumps({"dataframe_records": [{name.title(): cell for name, cell in row.items()} for row in records]})
        ),
        server(
            json.dumps({"dataframe_split": {"columns": list(batch), "data": [list(row.values()) for row in records]}})
        ),
        server(json.dumps({"instances": records})),
        server(json.dumps({"inputs": columns})),
    ):
        assert output["y"].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_an_exported_model_reads_text_in_the_stored_spelling(shipped):
    workspace, folder, _ = shipped
    model = mlflow.pyfunc.load_model(folder / "model")
    meant = workspace.predict(NEW[:1].assign(price=1234.0, day=pd.Timestamp("2024-02-01")))["y"][0]
    mixed = NEW[:2].assign(price=["1.234", "2.5"], day=["01/02/2024", "02/13/2024"])
    assert model.predict(mixed[:1])["y"][0] == pytest.approx(meant)
    with pytest.warns(UserWarning, match="'01/02/2024' were read day first, though others are written month first"):
        assert model.predict(mixed)["y"][0] == pytest.approx(meant)
    assert model.predict(pl.from_pandas(NEW))["y"].to_numpy() == pytest.approx(shipped[2])


def test_typed_decimals_never_pass_through_text(shipped, tmp_path):
    workspace, _, _ = shipped
    NEW[:1].assign(price=Decimal("5.123")).to_parquet(tmp_path / "new.parquet")
    assert workspace.predict(tmp_path / "new.parquet").equals(workspace.predict(NEW[:1].assign(price=5.123)))


def test_no_later_setting_changes_a_prediction(new_workspace, tmp_path):
    workspace = new_workspace(saved(TRAIN, "german.csv", tmp_path), id="id", folds=2)
    workspace.vet(RIDGE)
    workspace.vet(TREES, dry_run=True)
    rows = NEW[:50].assign(day="01/02/2024", price="1.234")
    before = [workspace.predict(rows), workspace.predict(rows, candidate="trees")]
    configure(workspace, missing=["1", "café"], decimal=".", day_first=False, categorical=["count"])
    workspace.disk(free=True)  # so that the one that is no member is fitted again
    assert workspace.predict(rows).equals(before[0]) and workspace.predict(rows, candidate="trees").equals(before[1])


@pytest.fixture(scope="module", params=[40, 14_000], ids=["a few rows", "over 1 MiB"])
def reference(request, new_workspace):
    train, test = every_kind(request.param, 2), every_kind(request.param, 3)
    options = {"id": "id", "categorical": ["version"], "folds": 2}
    workspace = new_workspace(train, **options)
    workspace.vet(RIDGE, dry_run=True)
    return (
        train,
        test,
        options,
        *(workspace.predict(rows, oof=rows is None, candidate="ridge") for rows in (None, test)),
    )


@pytest.mark.parametrize(("train_as", "test_as"), list(zip(SAVES, [*list(SAVES)[4:], *list(SAVES)[:4]])))
def test_training_test_and_oof_files_may_each_be_saved_any_way(train_as, test_as, reference, new_workspace, tmp_path):
    train, test, options, oof, expected = reference
    workspace = new_workspace(saved(train, train_as, tmp_path), test=saved(test, test_as, tmp_path), **options)
    own = workspace.vet(RIDGE, dry_run=True)
    found = workspace.predict(candidate="ridge")
    assert found.iloc[:, 0].tolist() == test["id"].tolist()
    assert found.iloc[:, 1].to_numpy() == pytest.approx(expected["y"], abs=1e-3)  # the order of columns moves a fit
    brought = oof.rename(columns={"y": "p"}).assign(y=train["y"]).sample(frac=1, random_state=0)
    (tmp_path / "oof").mkdir()
    assert workspace.vet(saved(brought, test_as, tmp_path / "oof")).score == pytest.approx(own.score, rel=1e-4)


POLISH = make_table().replace({"Oslo": "Łódź", "Bern": "Poznań", "São Paulo": "Gdańsk"})


def test_a_test_file_in_another_encoding_is_named_and_settled(new_workspace, tmp_path):
    workspace = new_workspace(POLISH)
    workspace.vet(LINEAR)
    POLISH.to_csv(tmp_path / "new.csv", index=False, encoding="iso-8859-2")
    with pytest.raises(UserError, match="seems to be iso-8859-2.*'Łódź'|seems to be iso-8859-2.*--encoding iso-8859-2"):
        workspace.predict(tmp_path / "new.csv")
    assert workspace.predict(tmp_path / "new.csv", encoding="iso-8859-2").equals(workspace.predict(POLISH))


def test_a_training_file_in_another_encoding_is_named(tmp_path):
    POLISH.to_csv(tmp_path / "train.csv", index=False, encoding="iso-8859-2")
    with pytest.raises(UserError, match="training table was read as Windows-1252.*--encoding iso-8859-2"):
        Workspace.init(tmp_path / "train.csv", "y", test=POLISH, path=tmp_path)


def test_users_code_gets_a_code_as_it_was_written(new_workspace, tmp_path):
    north = np.random.default_rng(0).random(600) < 0.5
    table = pd.DataFrame(
        {"postcode": [f"{1000 + row + 20000 * (not up):05}" for row, up in enumerate(north)], "y": north}
    )
    table.assign(version="1").to_csv(tmp_path / "train.csv", index=False)
    workspace = new_workspace(tmp_path / "train.csv", categorical=["version"])
    assert workspace.vet(Candidate(LINEAR.model, features=first_digit, keep=["north"]), trust=True).score == 1
    assert gini(north, workspace.predict(pd.read_csv(tmp_path / "train.csv"))["y"]) == 1  # pandas drops the zeros


@pytest.mark.parametrize("labels", [("3.1", "3.10", "3.2"), ("001", "01", "1"), ("1", "1,000", "x")])
def test_classes_that_differ_stay_apart(labels, new_workspace, tmp_path):
    table = make_table(task="multiclass")
    table.replace(dict(zip(("low", "mid", "high"), labels))).to_csv(tmp_path / "train.csv", index=False)
    workspace = new_workspace(tmp_path / "train.csv", id="id")
    workspace.vet(LINEAR)
    shares = workspace.predict(table)[list(labels)].mean().to_numpy()
    assert shares == pytest.approx(table["y"].value_counts(normalize=True)[["low", "mid", "high"]], abs=0.01)


@pytest.mark.parametrize(
    "candidate",
    [
        TREES,
        models.XGBoost(n_estimators=40),
        models.CatBoost(n_estimators=40),
        models.ExtraTrees(n_estimators=20),
        RIDGE,
        Ridge(),
    ],
    ids=["LightGBM", "XGBoost", "CatBoost", "ExtraTrees", "Linear", "Ridge"],
)
def test_an_offset_in_a_feature_or_the_target_costs_nothing(candidate, new_workspace):
    table = make_table(task="regression")
    near, far = (new_workspace(table.assign(a=table["a"] + by, y=table["y"] + by), folds=2) for by in (0, 1.7e9))
    assert far.vet(candidate).score == pytest.approx(near.vet(candidate).score, rel=0.03)
    new = make_table(200, 1, "regression")
    moved = far.predict(new.assign(a=new["a"] + 1.7e9))["y"] - 1.7e9
    assert np.corrcoef(moved, near.predict(new)["y"])[0, 1] > 0.97 and moved.mean() == pytest.approx(
        new["y"].mean(), abs=1
    )


def test_times_within_a_minute_can_be_told_apart(new_workspace):
    seconds = np.random.default_rng(0).uniform(0, 60, 600)
    table = pd.DataFrame({"at": pd.Timestamp("2024-05-01 10:00") + pd.to_timedelta(seconds, "s"), "y": seconds > 20})
    assert new_workspace(table).vet(TREES).score > 0.98


def test_a_number_is_one_level_in_single_and_double_precision(new_workspace):
    table = make_table().assign(a=lambda table: table["a"].round(1))
    workspace = new_workspace(table.astype({"a": "float32"}))
    workspace.vet(Candidate(LINEAR.model, [encoders.Target("a")], keep=["a"]))
    assert workspace.predict(table).equals(workspace.predict(table.astype({"a": "float32"})))


def test_awkward_dtypes_and_nested_columns_in_a_training_frame(new_workspace):
    table = make_table()
    lists, structs = [[row] for row in range(1200)], [{"k": row % 3} for row in range(1200)]
    awkward = table.assign(a=pd.cut(table["a"], 12), b=pd.arrays.SparseArray(table["b"]), tags=lists, extra=structs)
    for source in (awkward, pl.from_pandas(table.assign(tags=lists, extra=structs))):
        workspace = new_workspace(source, id="id")
        assert all(f"{name!r} is left out: it holds lists" in str(workspace.understood) for name in ("tags", "extra"))
        workspace.disk(free=True)  # the saved copy is read from here on
        assert workspace.vet(TREES).score > 0.5 and gini(table["y"], workspace.predict(source)["y"]) > 0.5
        assert workspace.vet(pl.Series("theirs", noisy_truth(table["y"]))).candidate == "theirs"


@pytest.mark.parametrize("written", ["%d/%m/%y", "%d-%b-%y"])
def test_two_digit_years_of_birth_stay_in_one_century(written, new_workspace):
    born = pd.Series(pd.date_range("1945-01-01", "1998-12-31", periods=600).normalize())
    workspace = new_workspace(pd.DataFrame({"born": born.dt.strftime(written), "y": born.dt.year < 1960}))
    assert workspace.vet(LINEAR).score > 0.99
    spelt = ["15/06/50", "1950-06-15", "19500615", "15JUN1950:00:00:00"]
    assert workspace.predict(pd.DataFrame({"born": spelt}))["y"].nunique() == 1
