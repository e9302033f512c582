"""`Discover`: what it finds, what it must not find, and how its features are worked out and named."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from harness import Candidate, encoders, models
from harness.core.cache import Cache
from harness.core.target import Labels, Task
from harness.encoders import discovery
from harness.encoders.formulas import Calculator, combined, name_of, sources_of
from harness.encoders.pipeline import encode, findings, fit_encoders
from harness.encoders.screening import Screen, in_bins
from harness.parts.part import Context
from tests.support import gini, json_lines, make_table, run, runs_of, typed

ROWS = 4000
DISCOVER = [encoders.Discover()]
WITH_DISCOVER = Candidate(models.LightGBM(n_estimators=60, learning_rate=0.1), DISCOVER, name="found")


def loans(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    income = rng.lognormal(10, 1, rows).round()
    opened = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(3000, size=rows), "D")
    shop = rng.integers(60, size=rows)
    return pd.DataFrame(
        {
            "income": income,
            "debt": rng.lognormal(8.5, 1, rows).round(),
            "age": rng.uniform(18, 80, rows),
            "rate": rng.lognormal(0, 0.8, rows),
            "price": (rng.uniform(5, 500, rows)).round(2),
            "size": rng.normal(size=rows) + 3 * np.sin(shop),
            "shop": [f"shop {one}" for one in shop],
            "city": [f"city {one}" for one in rng.integers(12, size=rows)],
            "brand": [f"brand {one}" for one in rng.integers(12, size=rows)],
            "opened": opened,
            "closed": opened + pd.to_timedelta(rng.integers(60, size=rows), "D"),
        }
    )


def amounts(signal, noise=0.3, **beside):
    signal = np.asarray(signal, float)
    y = (signal - signal.mean()) / signal.std() + noise * np.random.default_rng(1).normal(size=len(signal))
    return Labels(Task("squared"), y, **beside)


def found(table, target, context=None):
    states = fit_encoders(DISCOVER, typed(table), target, context or Context(), 1)[0]
    strengths = findings(DISCOVER, states)
    return sorted(strengths, key=lambda name: -strengths[name])


def by_chance(*keys):
    codes = pd.factorize(pd.MultiIndex.from_arrays(keys))[0]
    return np.random.default_rng(2).normal(size=codes.max() + 1)[codes]


SIGNALS = {
    "debt / income": lambda t: np.sin(3 * np.log(t["debt"] / t["income"])),
    "debt * rate / income": lambda t: np.tanh(3 * (np.log(t["debt"] * t["rate"] / t["income"]) + 1.5)),
    "closed - opened": lambda t: (t["closed"] - t["opened"]).dt.days,
    "size - mean(size by shop)": lambda t: np.cos(2 * (t["size"] - t.groupby("shop")["size"].transform("mean"))),
    "target(brand × city)": lambda t: by_chance(t["brand"], t["city"]),
    "digit(price, 0.01)": lambda t: (t["price"] * 100).round() % 10 == 9,
}


@pytest.mark.parametrize("name", SIGNALS)
def test_finds_and_names_what_the_label_depends_on(name):
    table = loans()
    assert name in found(table, amounts(SIGNALS[name](table)))[:3]


def test_finds_a_triple_by_way_of_a_pair():
    table = loans(8000).assign(kind=np.random.default_rng(5).choice(list("abc"), 8000))
    signal = by_chance(table["brand"], table["city"]) + by_chance(table["brand"], table["city"], table["kind"])
    assert "target(brand × city × kind)" in found(table, amounts(signal))


def test_finds_a_ratio_among_many_columns():
    table = loans()
    noise = pd.DataFrame(np.random.default_rng(3).normal(size=(ROWS, 300))).add_prefix("x")
    assert found(pd.concat([noise, table], axis=1), amounts(table["debt"] > table["income"] / 4))[0] == "debt / income"


@pytest.mark.parametrize("seed", range(5))
def test_names_nothing_on_shuffled_labels(seed):
    y = (np.random.default_rng(seed).random(ROWS) < 0.2).astype(np.int8)
    assert found(loans(seed=seed + 10), Labels(Task("binary", ("0", "1")), y), Context(seed)) == []


def test_what_only_tells_groups_apart_is_found_only_without_groups():
    table, group = loans(400).iloc[np.repeat(np.arange(400), 10)].reset_index(drop=True), np.repeat(np.arange(400), 10)
    table = table[["income", "debt", "age", "city", "brand"]]
    assert found(table, amounts(by_chance(group)))
    assert found(table, amounts(by_chance(group), group=group)) == []


def test_a_pattern_that_changes_with_every_period_is_not_found():
    table, time = loans(), np.arange(ROWS)
    period = time * 5 // ROWS
    signal = by_chance(table["brand"], table["city"], period)
    assert "target(brand × city)" in found(table, amounts(signal, 0.1))
    assert found(table, amounts(signal, 0.1, time=time)) == []


def test_weights_decide_whose_pattern_counts():
    table, is_first = loans(), np.random.default_rng(4).random(ROWS) < 0.5
    signal = np.where(is_first, *(amounts(SIGNALS[name](table), 0).y for name in ("debt / income", "closed - opened")))
    for name, heavy in (("debt / income", is_first), ("closed - opened", ~is_first)):
        assert found(table, amounts(signal, weight=np.where(heavy, 1.99, 0.01)))[0] == name


def test_a_useless_features_strength_is_about_standard():
    rng = np.random.default_rng(0)
    residuals = rng.standard_t(4, size=(1, 3000))
    screen = Screen(residuals, np.ones_like(residuals), rng.integers(4, size=3000))
    strengths = [screen.strength(in_bins(rng.normal(size=3000))) for _ in range(1000)]
    assert np.mean(strengths) == pytest.approx(0, abs=0.15) and np.std(strengths) == pytest.approx(1, abs=0.15)


def test_a_formula_has_one_form_and_one_name_however_it_was_built():
    one = combined("product", combined("product", "weight", "height", -1), "height", 1)
    assert name_of(one) == "height * height / weight" and sources_of(one) == ("height", "weight")
    first, second = (combined("sum", combined("sum", a, b, 1), "c", -1) for a, b in ("ab", "ba"))
    assert first == second == combined("sum", combined("sum", "a", "c", -1), "b", 1)
    assert name_of(combined("product", first, "d", 1)) == "d * (a + b - c)"
    assert combined("sum", first, "c", 1) is None


def test_values_agree_with_pandas_and_new_rows_use_the_training_statistics():
    table, new = loans(500), loans(50, 1).assign(city=["Atlantis", *["city 3"] * 49])
    learnt = {}
    training, later = Calculator(typed(table), learnt), Calculator(typed(new), learnt)
    by_city = table.groupby("city")["age"]
    means = (by_city.sum() + table["age"].mean()) / (by_city.size() + 1)
    assert training.values(("mean", "age", "city")) == pytest.approx(table["city"].map(means))
    assert later.values(("mean", "age", "city"))[:2] == pytest.approx([table["age"].mean(), means["city 3"]])
    pairs = ("count", ("cross", "brand", "city"))
    assert training.values(pairs) == pytest.approx(table.groupby(["brand", "city"])["age"].transform("size"))
    assert later.values(pairs)[0] == 1
    written = table["price"].map("{:07.2f}".format)
    for place, sign in ((-2, -1), (-1, -2), (0, -4), (1, -5)):
        assert training.values(("digit", "price", place)).tolist() == written.str[sign].astype(int).tolist()
    ratio = Calculator(pd.DataFrame({"a": [1.0, 2.0, np.nan, 3.0], "b": [0.0, 4.0, 1.0, 1.0]}))
    assert ratio.column(combined("product", "a", "b", -1)) == pytest.approx([np.nan, 0.5, np.nan, 3], nan_ok=True)


def test_new_rows_get_the_training_rows_features_each_by_itself():
    table = loans()
    signal = sum(amounts(make(table), 0).y for make in SIGNALS.values())
    frame = typed(table)
    states, matrix = fit_encoders(DISCOVER, frame, amounts(signal), Context(), 1)
    again = encode(DISCOVER, states, frame).table()
    needs_no_labels = [not name.startswith("target(") for name in matrix.names]
    assert matrix.width > 20 and np.array_equal(again[:, needs_no_labels], matrix.table()[:, needs_no_labels], True)
    assert np.array_equal(encode(DISCOVER, states, frame[7:8]).table(), again[7:8], equal_nan=True)


def test_the_choice_is_shared_only_by_fits_on_the_same_rows_and_labels(tmp_path, monkeypatch):
    table, scouts, scout = loans(1000), [], discovery.Scout
    monkeypatch.setattr(discovery, "Scout", lambda *given: scouts.append(1) or scout(*given))
    ratio, days = (amounts(SIGNALS[name](table)) for name in ("debt / income", "closed - opened"))
    alone = found(table, ratio)
    assert [found(table, ratio, Context(store=Cache(tmp_path))) for _ in range(2)] == [alone] * 2 and len(scouts) == 2
    assert found(table, days, Context(store=Cache(tmp_path)))[0] == "closed - opened"
    assert "debt / income" not in found(table.assign(debt=1.0), ratio, Context(store=Cache(tmp_path)))


def test_the_verdict_mlflow_status_and_the_report_name_a_ratio(new_workspace):
    table = loans(2000).rename(columns={"debt": "<b>debt"})
    chance = expit(6 * np.log(table["<b>debt"] / table["income"] * 4))
    workspace = new_workspace(table.assign(y=np.random.default_rng(0).random(2000) < chance))
    attempt, name = workspace.vet(WITH_DISCOVER), "<b>debt / income"
    assert attempt.accepted and attempt.discovered[0] == name
    assert runs_of(workspace, "candidate")[0].data.tags["discovered"].startswith(name)
    assert json_lines(run(workspace.root, "status", "--json"))[0]["discovered"][0] == name
    assert f"found    {name}" in run(workspace.root, "vet", workspace.write("found")).stdout
    assert "<td>&lt;b&gt;debt / income</td>" in workspace.report().read_text()
    workspace.remove("found")
    assert workspace.vet(WITH_DISCOVER).discovered == attempt.discovered


@pytest.mark.parametrize("task", ["multiclass", "regression", "counts"])
def test_every_task_finds_the_product(task, new_workspace):
    options = {"task": "regression", "metric": "poisson"} if task == "counts" else {}
    attempt = new_workspace(make_table(2500, task=task), folds=3, **options).vet(WITH_DISCOVER)
    assert {"b * c", "b / c", "c / b"} & set(attempt.discovered), attempt.discovered


def test_random_formulas_are_distinct_and_help_shallow_trees():
    table = loans()
    frame, y = typed(table), (table["debt"] > table["income"] / 4).to_numpy(np.int8)
    matrix = fit_encoders([encoders.RandomFormulas(count=60)], frame, Labels(Task("binary"), y), Context(), 1)[1]
    assert len({feature.name for feature in matrix.features[:60]}) == 60
    assert max(abs(gini(y, np.nan_to_num(column))) for column in matrix.numbers[:60]) > 0.9


def test_a_column_named_like_a_formula_is_quoted():
    assert name_of(combined("product", "a - b", "hours-per-week", -1)) == "`a - b` / hours-per-week"
    assert name_of(("round", "size (cm)", 1)) == "round(`size (cm)`, 10)"
