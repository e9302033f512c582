import numpy as np
import pandas as pd
import pytest

from harness import Candidate, UserError, Workspace, models
from tests.support import LINEAR, TREES, configure, make_table

TABLE = make_table()


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (1, 2), (-1, 1), (0.0, 1.0), ("No ", "YES")])
def test_any_spelling_of_labels_scores_the_same(labels, new_workspace, stacked, tmp_path):
    y = TABLE["y"].map(dict(enumerate(labels)))
    y = y.mask(TABLE.index % 2 == 0, y.str.lower().str.strip()) if labels[0] == "No " else y
    TABLE.assign(y=y).to_csv(tmp_path / "train.csv", index=False)
    workspace = new_workspace(tmp_path / "train.csv", id="id", missing=["-1"])
    assert "positive class" in str(workspace.understood)
    assert workspace.vet(LINEAR).score == stacked.status().attempts[0].score


def test_positive_overrides(new_workspace):
    workspace = new_workspace(TABLE.assign(y=TABLE["y"].map({0: "stay", 1: "leave"})), positive="Stay")
    workspace.vet(LINEAR)
    assert workspace.predict(oof=True)["y"].mean() == pytest.approx(1 - TABLE["y"].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(y=TABLE["y"].mask(TABLE.index < 7)), {}, "7 row.* no label"),
        (TABLE.assign(y=1), {}, "at least two classes"),
        (TABLE.assign(y=(TABLE.index < 3) * 1), {}, "only 3 rows of class '1'"),
        (TABLE[:0], {}, "no rows"),
        (TABLE, {"target": "citty"}, "Did you mean 'city'"),
        (TABLE, {"drop": ["cty"]}, "Did you mean 'city'"),
        (TABLE, {"id": "city"}, "repeats 8 id"),
        (TABLE, {"metric": "rmse", "task": "binary"}, "doesn't apply"),
        (TABLE, {"metric": "ginni"}, "Did you mean 'gini'"),
        (TABLE, {"metric": np.mean}, "which way the metric points"),
        (TABLE, {"weight": "a"}, "must be positive"),
        (TABLE, {"fold": 3}, "Did you mean 'folds'"),
        (TABLE, {"time": "a", "group": "city"}, "can't both hold"),
        (TABLE.assign(f=TABLE.index % 3), {"fold_column": "f", "group": "city"}, "split groups"),
        (TABLE, {"target": "a", "task": "multiclass"}, "--task regression"),
        (TABLE, {"tracking_uri": "http://me:secret@127.0.0.1:1"}, "holds a password"),
    ],
)
def test_mistakes_are_named_and_change_nothing(table, options, message, tmp_path):
    with pytest.raises(UserError, match=message) as raised:
        Workspace.init(table, path=tmp_path, **{"target": "y"} | options)
    assert not list(tmp_path.iterdir()) and "secret" not in str(raised.value)


def test_leaks_and_columns_with_a_job_are_never_features(new_workspace):
    extra = {
        "copy": TABLE["y"].map({0: "n", 1: "j"}),
        "row": np.arange(1200),
        "w": 1.5,
        "g": np.arange(1200) // 3,
        "flat": 0,
    }
    understood = new_workspace(TABLE.assign(**extra), weight="w", group="g").understood
    assert list(understood.config.columns) == ["a", "b", "c", "city", "flat"]
    assert all(text in str(understood) for text in ("'copy' is left out", "'row' is left out", "'flat' is constant"))


def test_awkward_names_ids_and_levels_work_with_every_booster(new_workspace, tmp_path):
    ids = ["00123", "123", "9007199254740993", "NA", "=1+1", "o'brien", *TABLE["id"][6:]]
    names = {"a": 'größe [m²], "net"', "b": "<script>", "c": "$(x) ../y"}
    table = TABLE.assign(id=ids, city=TABLE["city"].replace({"Oslo": "NA", "Bern": "None"})).rename(columns=names)
    table.to_csv(tmp_path / "t.csv", index=False)
    workspace = new_workspace(tmp_path / "t.csv", id="id", test=tmp_path / "t.csv")
    boosters = [Candidate(model(n_estimators=20)) for model in (models.LightGBM, models.XGBoost, models.CatBoost)]
    assert min(attempt.score for attempt in workspace.vet(boosters, name="../it's $(x)")) > 0.4
    assert workspace.predict()["id"].tolist() == workspace.predict(oof=True)["id"].tolist() == ids
    assert workspace.predict()["y"].tolist() == workspace.predict(pd.read_csv(tmp_path / "t.csv"))["y"].tolist()
    assert workspace.write("../it's $(x)").parent == workspace.root / "candidates"


def test_dates_are_used_as_dates(new_workspace):
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(1500, size=1200), "D")
    workspace = new_workspace(pd.DataFrame({"day": day.strftime("%d/%m/%Y"), "y": day.day_of_week >= 5}))
    assert workspace.vet(TREES).score > 0.99
    saturday, tuesday = workspace.predict(pd.DataFrame({"day": ["06/01/2024", "02/01/2024"]}))["y"]
    assert saturday > 0.9 > 0.1 > tuesday


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"margn": 2}, "harness.toml: .*'margn'. Did you mean 'margin'"),
        ({"margin": "big"}, "`margin` must be a number"),
        ({"columns": {"a": "float"}}, "`columns.a`"),
        ({"format": 99}, "format 99.*Upgrade"),
        ({"seed": 5}, "'seed' changed"),
        ({"metric": "auc"}, "'metric' changed"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_its_key(settings, message, stacked):
    configure(stacked, **settings)
    with pytest.raises(UserError, match=message):
        stacked.vet(TREES)


def test_a_changed_training_file(new_workspace, tmp_path):
    path = tmp_path / "train.csv"
    TABLE.to_csv(path, index=False)
    workspace = new_workspace(path, id="id")
    first = workspace.vet(LINEAR)
    TABLE.assign(bc=TABLE["b"] * TABLE["c"]).to_csv(path, index=False)
    second = workspace.vet(LINEAR)
    assert (
        second.accepted and second.candidate == "linear-2" and second.stack_before == pytest.approx(first.stack_after)
    )
    TABLE.assign(a=-TABLE["a"]).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="trained on 'a'"):
        workspace.vet(TREES)
    for changed in (TABLE[::-1], TABLE.assign(y=1 - TABLE["y"]), TABLE[1:]):
        changed.to_csv(path, index=False)
        with pytest.raises(UserError, match="changed since this stack began.*init --new"):
            workspace.vet(TREES)
    with pytest.raises(UserError, match="Add --new"):
        Workspace.init(path, "y", path=workspace.root)
    assert Workspace.init(path=workspace.root, new=True).vet(TREES).stack_before is None
    (workspace.root / "harness.1.toml").replace(workspace.root / "harness.toml")
    assert len(workspace.predict(TABLE, version=1)) == 1200


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_huge_copy_of_the_target_is_left_out(new_workspace):
    table = make_table(300, task="regression")
    workspace = new_workspace(table.assign(copy=table["y"] * 1e200))
    assert "copy" not in workspace.understood.config.columns
