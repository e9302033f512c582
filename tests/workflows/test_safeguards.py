"""What `init` does to protect the verdicts, and what outputs may not touch."""

import numpy as np
import pandas as pd
import pytest

from harness import Candidate, UserError, Workspace, models
from harness.config import read_config
from tests.support import LINEAR, configure, gini, make_table, run

TABLE = make_table()
RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.arange(1200) // 3, "D")
MEMORIZER = Candidate(models.ExtraTrees(n_estimators=30, min_samples_leaf=1))


def thrice():
    copies = pd.concat([make_table(500)] * 3).sample(frac=1, random_state=0).reset_index(drop=True)
    return copies.assign(id=[f"c{row}" for row in range(1500)]), copies["id"]


def test_copies_share_a_fold_and_the_holdout(new_workspace):
    table, original = thrice()
    workspace = new_workspace(table.assign(row=np.arange(1500)), holdout=0.2)
    assert "1,000 rows (67%) are exact copies" in str(workspace.understood)
    assert (workspace.folds().groupby(original)["fold"].nunique() == 1).all()
    score = workspace.vet(MEMORIZER).score
    new = make_table(3000, 1)
    assert 0.2 < score < gini(new["y"], workspace.predict(new)["y"]) + 0.05
    assert workspace.evaluate().score < 0.85


def test_a_setting_splits_them(new_workspace):
    assert new_workspace(thrice()[0], split_copies=True).vet(MEMORIZER).score > 0.93


def test_copies_join_the_groups_that_they_span(new_workspace):
    table, original = thrice()
    customer = np.where(table.index < 100, table.index // 2, table.index)
    folds = new_workspace(table.assign(customer=customer), group="customer").folds()["fold"]
    assert folds.groupby(original).nunique().max() == folds.groupby(customer).nunique().max() == 1


@pytest.mark.parametrize("label", ["noisy", "exact"])
def test_a_narrow_table_repeats_rows_by_chance(label, new_workspace):
    rng = np.random.default_rng(1)
    zone, age, sex = rng.integers(30, size=4000), rng.integers(40, size=4000), rng.integers(2, size=4000)
    y = (zone + age + (20 * rng.normal(size=4000) if label == "noisy" else 0)) > 45
    table = pd.DataFrame({"zone": zone, "density": zone**2, "age": age, "sex": sex, "y": y})
    assert table.duplicated().mean() > 0.3 and "copies" not in str(new_workspace(table).understood)


@pytest.mark.parametrize(
    ("columns", "test_columns", "note"),
    [
        ({"customer_id": np.arange(1200) // 4}, None, "'customer_id' looks like a group.*--group customer_id"),
        ({"who": [f"p{y}{row // 10}" for row, y in enumerate(TABLE["y"])]}, None, "share their label.*--group who"),
        ({"who": [f"p{row // 4}" for row in range(1200)]}, {"who": "new"}, "100% of the test rows.*--group who"),
        ({"day": DAYS}, None, "in order of 'day'.*--time day"),
        ({"t": RNG.integers(100, size=1200)}, {"t": 100}, "test rows come after .* 't'.*--time t"),
        ({"a": TABLE["a"].mask(TABLE.index < 9, -999)}, None, "-999 stands apart in 'a'.*--missing -999"),
        ({"n": np.where(TABLE.index < 99, -1, RNG.integers(9, size=1200))}, None, "--missing -1"),
        ({"paid": TABLE["y"] * RNG.gamma(2, 500, 1200) * (TABLE.index > 99)}, None, "'paid' alone nearly.*--drop paid"),
        ({"state": np.where(TABLE["y"] & (TABLE.index > 50), "closed", TABLE["city"])}, None, "--drop state"),
        ({"end": DAYS[RNG.permutation(1200)].where(TABLE.index > 99, "9999-12-31")}, None, "--missing 9999-12-31"),
        ({"on": DAYS.strftime("%Y%m%d").astype(int)}, None, "in order of 'on'"),
        ({"mass": [f"{row % 90} kg" for row in range(1200)]}, None, "'mass' is a category, as its numbers have a unit"),
    ],
)
def test_what_could_spoil_the_verdicts_is_named_with_its_option(columns, test_columns, note, tmp_path):
    test = test_columns and make_table(100, 1).assign(**test_columns)
    understood = Workspace.init(TABLE.assign(**columns), "y", id="id", test=test, path=tmp_path).understood
    assert pd.Series(understood.notes, dtype="str").str.contains(note).sum() == 1, understood.notes


def test_claim_amounts_among_the_features_of_a_frequency_model(new_workspace):
    counts = RNG.poisson(0.06, 1200)
    table = TABLE.assign(y=counts, years=RNG.uniform(0.1, 1, 1200), paid=counts * RNG.gamma(1, 900, 1200))
    assert "'paid' alone nearly gives the target" in str(new_workspace(table, exposure="years").understood)


def test_an_ordinary_table_gets_no_note(new_workspace):
    shuffled = RNG.permutation(1200)
    table = TABLE.assign(day=DAYS[shuffled], shop_id=shuffled // 4, change=RNG.integers(-1, 9, 1200) - 3)
    assert new_workspace(table[:900], test=table[900:]).understood.notes == []


@pytest.fixture
def edited(new_workspace, tmp_path):
    """A workspace whose file the user has worked on."""
    TABLE.assign(row=np.arange(1200), code=np.arange(1200) % 7).to_csv(tmp_path / "train.csv", index=False)
    options = {"id": "id", "drop": ["b"], "missing": ["-1"], "categorical": ["c"], "folds": 3, "metric": "auc"}
    workspace = new_workspace(tmp_path / "train.csv", folder=tmp_path, **options)
    workspace.vet(LINEAR)
    file = tmp_path / "harness.toml"
    text = (
        file.read_text().replace('["b", "row"]', '["b"]  # b is late').replace('code = "number"', 'code = "category"')
    )
    file.write_text("# My own note.\n" + text.replace("margin = 1.0", "margin = 2.0"))
    return workspace


@pytest.mark.parametrize("new", [False, True])
def test_init_again_loses_no_setting(edited, new):
    before = read_config(edited.root)
    Workspace.init(edited.root / "train.csv", "y", path=edited.root, new=new, missing=["-2"])
    after = read_config(edited.root)
    changed = {name for name, value in vars(before).items() if getattr(after, name) != value}
    assert changed == {"missing", "columns"} | ({"experiment"} if new else set())
    assert after.missing == ("-1", "-2") and after.columns == before.columns | {"row": "number"}
    assert all(note in (edited.root / "harness.toml").read_text() for note in ("# My own note.", "# b is late"))
    assert edited.status().version == (0 if new else 1)


def test_a_new_stack_drops_only_the_settings_that_no_longer_fit(edited):
    other = make_table(task="regression").drop(columns="id").rename(columns={"y": "price"})
    understood = Workspace.init(other, "price", path=edited.root, new=True).understood
    config = understood.config
    assert (config.task, config.metric, config.id, config.drop, config.folds) == ("regression", "rmse", None, ("b",), 3)
    assert "`id` is no longer set" in str(understood) and read_config(edited.root) == config


def test_a_file_with_no_header_says_so(tmp_path):
    TABLE[["a", "b", "y"]].to_csv(tmp_path / "train.csv", header=False, index=False)
    with pytest.raises(UserError, match="no header has columns named 0, 1"):
        Workspace.init(tmp_path / "train.csv", "y", path=tmp_path)
    assert len(Workspace.init(tmp_path / "train.csv", "2", path=tmp_path).folds()) == 1200


def test_training_and_test_sheets_of_one_workbook(new_workspace, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        TABLE.to_excel(writer, sheet_name="Train", index=False)
        make_table(50, 1).to_excel(writer, sheet_name="Test", index=False)
    with pytest.raises(UserError, match="--test-sheet"):
        new_workspace(book, id="id", test=book, sheet="Train")
    workspace = new_workspace(book, id="id", test=book, sheet="Train", test_sheet="Test")
    workspace.vet(LINEAR)
    assert (len(workspace.predict()), len(workspace.predict(book, sheet="Train"))) == (50, 1200)


@pytest.mark.parametrize(
    "name",
    [
        "optuna.log",
        "candidates/rgf.py",
        "candidates/new.csv",
        "mlflow.db",
        "harness.1.toml",
        "mlruns/x.csv",
        "link.csv",
    ],
)
def test_outputs_never_replace_a_workspaces_own_files(stacked, name):
    (stacked.root / "link.csv").symlink_to(stacked.root / read_config(stacked.root).train)
    for write in (stacked.predict_to, stacked.folds, stacked.report, stacked.export):
        with pytest.raises(UserError, match="would overwrite"):
            write(stacked.root / name)


def test_outputs_spare_a_metric_and_an_earlier_stacks_table(stacked):
    old_table = stacked.root / read_config(stacked.root).train
    Workspace.init(make_table(600, 5), "y", path=stacked.root, new=True)
    (stacked.root / "mine.csv").touch()
    configure(stacked, metric="mine.csv:score")
    for path in (old_table, stacked.root / "mine.csv"):
        with pytest.raises(UserError, match="would overwrite"):
            stacked.predict_to(path)


def test_a_report_is_html_and_predictions_may_go_to_standard_output(stacked):
    with pytest.raises(UserError, match="Name a .html file"):
        stacked.report(stacked.root / "report.pdf")
    lines = run(stacked.root, "predict", "-o", "/dev/stdout").stdout.splitlines()
    assert lines[0] == "id,y" and len(lines) == 301


@pytest.mark.parametrize(
    ("written", "message"), [("%d%m%Y", "order in time is unclear"), ("%b-%y", "unclear"), ("%y-%m-%d", "four-digit")]
)
def test_a_time_column_whose_order_is_in_doubt_is_refused(written, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Workspace.init(TABLE.assign(day=DAYS.strftime(written)), "y", time="day", path=tmp_path)


def test_the_last_stacks_target_is_no_feature_of_the_next(stacked):
    assert "y" not in Workspace.init(target="a", path=stacked.root, new=True).understood.config.columns
