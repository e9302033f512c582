"""Whatever changes a candidate's behaviour changes its key, and a member that has changed is refused."""

import importlib
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

from harness import Candidate, CandidateFailed, UserError, encoders, models, usercode
from harness.core.target import Labels, Task
from harness.recipes.loading import load_file
from harness.usercode.contents import Contents
from tests.support import LINEAR, TREES, make_table, run, write_candidate

SOURCE = """
import dataclasses, enum, functools, math, operator, re
import numpy as np
import pandas as pd
from harness import Candidate, models

CURVE, PATTERN, LOOKUP, CUTS = {curve}, re.compile({pattern}), {lookup}, {cuts}

class Side(enum.Enum):
    LOW, HIGH = {sides}

@dataclasses.dataclass
class Scaler:
    factor: float = {factor}
    shift = {shift}
    def __call__(self, x): return x * self.factor + self.shift + self.extra
    @functools.cached_property
    def extra(self): return {extra}

@functools.lru_cache
def bonus(): return {bonus}

def mix({arguments}, power={power}): return first - second ** power
mix.weight = {weight}
rounded, pick = functools.partial(np.round, decimals={decimals}), operator.itemgetter({picked})

def outer(level):
    def features(t):
        x = rounded(CURVE(pick(t))) + mix(first=t.a, second=t.b) * mix.weight + Scaler()(t.c) + bonus() + level
        x = x + t.city.map(lambda city: bool(PATTERN.search(city))) + t.city.map(LOOKUP).fillna(0)
        return t.assign(x=x {operator} np.searchsorted(CUTS, t.a.abs()) + Side.HIGH.value)
    return features

candidate = Candidate(models.Logistic(C=1.0), features=outer({level}))
"""
EDITS = {
    "curve": [
        "np.cos",
        "np.tanh",
        "np.abs",
        "np.vectorize(math.cos)",
        "np.vectorize(math.sin)",
        "np.float32",
        "np.float16",
    ],
    "pattern": ['"O"', '"e"', '"o", re.I', '"o"'],
    "lookup": [
        '{"Oslo": 1}',
        '{"Oslo": 2}',
        'pd.Series([1], ["Oslo"])',
        'pd.Series([1], ["Bern"])',
        '{"Oslo": 3}.get',
        '{"Rome": 3}.get',
    ],
    "cuts": ["[1]", "[2]", "np.array([1], 'int32')", "np.array([1], 'int32').view('float32')", "range(2)", "range(3)"],
    "arguments": ["first, second", "second, first"],
    "operator": ["+", "-"],
    "picked": ['"a"', '"b"'],
    "sides": ["0, 1", "0, 2"],
} | dict.fromkeys(["factor", "shift", "extra", "bonus", "power", "weight", "decimals", "level"], ["1", "2"])
ROWS = make_table(40).dropna()


def key_and_results(folder, choices):
    (folder / "mine.py").write_text(SOURCE.format(**choices))
    candidate = load_file(folder, folder / "mine.py").recipe
    return Contents(candidate).digest, candidate.features(ROWS)["x"]


@settings(max_examples=150)
@given(choices=st.fixed_dictionaries({name: st.sampled_from(texts) for name, texts in EDITS.items()}), data=st.data())
def test_whenever_results_change_so_does_the_key(tmp_path_factory, choices, data):
    folder, edited = tmp_path_factory.getbasetemp(), data.draw(st.sampled_from(list(EDITS)))
    key, results = key_and_results(folder, choices)
    assert key_and_results(folder, choices)[0] == key
    new_key, new_results = key_and_results(folder, choices | {edited: data.draw(st.sampled_from(EDITS[edited]))})
    assert new_key != key or new_results.equals(results)


def test_every_single_edit_changes_the_key(tmp_path):
    first = {name: texts[0] for name, texts in EDITS.items()}
    keys = [key_and_results(tmp_path, first | {name: text})[0] for name, texts in EDITS.items() for text in texts[1:]]
    assert len({key_and_results(tmp_path, first)[0], *keys}) == len(keys) + 1


def test_a_key_is_the_same_in_another_process(tmp_path):
    key = key_and_results(tmp_path, {name: texts[-1] for name, texts in EDITS.items()})[0]
    script = (
        "from pathlib import Path; from harness.usercode.contents import Contents;"
        "from harness.recipes.loading import load_file;"
        "print(Contents(load_file(Path(), Path('mine.py')).recipe).digest)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout.strip()
        == key
    )


@pytest.mark.parametrize("make", [models.LightGBM, models.CatBoost, LGBMClassifier, XGBClassifier])
def test_the_order_of_keywords_changes_nothing(make):
    one, other = make(rsm=0.5, eta=0.1, n_estimators=9), make(n_estimators=9, eta=0.1, rsm=0.5)
    assert Contents(Candidate(one)).digest == Contents(Candidate(other)).digest


def test_what_cannot_be_hashed_is_never_unchanged():
    lock = threading.Lock()
    assert Contents([lock]).digest != Contents([lock]).digest


def test_a_recipe_keeps_the_defaults_that_it_was_made_with(monkeypatch):
    before = encoders.OneHot()
    stored, key = usercode.dumps(before), Contents(before).digest
    monkeypatch.setattr(encoders.OneHot, "min_count", 50)
    assert usercode.loads(stored).min_count == before.replace(max_levels=5).min_count == 2
    assert Contents(encoders.OneHot()).digest != key


def test_a_stored_class_is_loaded_as_itself():
    assert type(usercode.loads(usercode.dumps(Labels(Task("squared"), np.zeros(1))))) is Labels


LOOKUP = """
import pyarrow.parquet, pandas as pd
from sklearn.linear_model import LogisticRegression
def read(): return {read}(__file__.replace("mine.py", {name}))["worth"].to_numpy()
def features(t): return t.assign(worth=read()[(t.city == "Oslo").astype(int)])
class Mine(LogisticRegression):
    def predict_proba(self, X): return super().predict_proba(X * read()[1])
class MineInFit(LogisticRegression):
    def fit(self, X, y): return super().fit(X * read()[1], y)
candidate = {candidate}
"""


def with_lookup(workspace, read, candidate, name='"lookup.parquet"'):
    def save(worth):
        pd.DataFrame({"worth": [0, worth]}).to_parquet(workspace.root / "candidates" / "lookup.parquet")

    save(1)
    write_candidate(workspace, "mine", LOOKUP.format(read=read, candidate=candidate, name=name))
    return save


BUILT_NAME = '"lookup" + ".PARQUET".lower()'  # so that only watching what is opened can find it
IN_FEATURES = "Candidate(models.Logistic(C=1.0), features=features)"


@pytest.mark.parametrize(
    ("read", "candidate", "name"),
    [
        ("pd.read_parquet", IN_FEATURES, '"lookup.parquet"'),
        ("pyarrow.parquet.read_table", IN_FEATURES, BUILT_NAME),
        ("pd.read_parquet", "Mine()", '"lookup.parquet"'),
    ],
)
def test_a_member_whose_lookup_file_is_edited_is_refused_until_it_is_put_back(
    read, candidate, name, workspace, tmp_path
):
    save = with_lookup(workspace, read, candidate, name)
    workspace.vet("mine")
    before = workspace.predict()
    assert workspace.vet("mine").repeated
    save(-1)
    for command in (workspace.predict, lambda: workspace.export(tmp_path / "model")):
        with pytest.raises(UserError, match="mine's code gives other"):
            command()
    again = workspace.vet("mine", dry_run=True)
    assert not again.repeated and len(workspace.predict(candidate=again.candidate)) == 300
    save(1)
    assert workspace.predict().equals(before) and workspace.vet("mine").repeated


def test_a_file_that_only_fitting_reads_is_watched_too(workspace):
    save = with_lookup(workspace, "(lambda path: pd.read_parquet(open(path, 'rb')))", "MineInFit()", BUILT_NAME)
    first = workspace.vet("mine", dry_run=True)
    save(-1)
    workspace.disk(free=True)
    with pytest.raises(UserError, match="fitting it again gives other predictions"):
        workspace.predict(candidate="mine")
    with pytest.raises(UserError, match="mine is left out"):
        workspace.curate(with_dry_runs=True)
    assert workspace.vet("mine", dry_run=True).score == pytest.approx(-first.score)


def test_an_edited_metric_is_refused(new_workspace, tmp_path):
    source = (
        "from harness import Metric\nerror = Metric(lambda y, p: (abs(y - p) ** {}).mean(), greater_is_better=False)"
    )
    (tmp_path / "mine.py").write_text(source.format(2))
    workspace = new_workspace(metric="mine.py:error", folder=tmp_path)
    workspace.vet(LINEAR)
    (tmp_path / "mine.py").write_text("# Only a comment.\n" + source.format(2))
    workspace.vet(TREES)
    (tmp_path / "mine.py").write_text(source.format(3))
    for command in (
        workspace.curate,
        lambda: workspace.vet(models.Logistic()),
        lambda: workspace.evaluate(make_table(99, 1)),
    ):
        with pytest.raises(UserError, match="'error' now gives linear .* init --new"):
            command()


def test_write_gives_the_recipe_as_it_was_vetted(workspace):
    helper = workspace.root / "candidates" / "helper.py"
    helper.write_text("def product(t): return t.assign(x=t.b * t.c)")
    write_candidate(
        workspace, "mine", "import helper\ncandidate = Candidate(models.Logistic(), features=helper.product)"
    )
    vetted = workspace.vet("mine")
    assert workspace.write("mine").name == "mine.py"
    helper.write_text("def product(t): return t.assign(x=t.b + t.c)")
    again = workspace.vet(workspace.write("mine"))
    assert again.repeated and again.run_id == vetted.run_id


def test_a_library_installed_elsewhere_is_no_code_of_the_users(workspace, tmp_path, monkeypatch):
    workspace.vet(LINEAR)  # the workers are running by now
    (package := tmp_path / "libs" / "shapes").mkdir(parents=True)
    (package / "__init__.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef product(t):\n with LOCK: return t.assign(x=t.b * t.c)"
    )
    (record := tmp_path / "libs" / "shapes-1.5.dist-info").mkdir()
    (record / "METADATA").write_text("Name: shapes\nVersion: 1.5\n")
    (record / "RECORD").write_text("shapes/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path / "libs")
    assert workspace.vet(Candidate(LINEAR.model, features=importlib.import_module("shapes").product)).accepted


def test_an_error_shows_its_file_and_line_and_where_the_traceback_is(workspace):
    write_candidate(
        workspace,
        "mine",
        "def features(t):\n    return t['absent']\ncandidate = Candidate(models.Logistic(), features=features)",
    )
    done = run(workspace.root, "vet", "mine", status=1)
    assert "KeyError: 'absent' (mine.py, line 3, in features)" in done.stderr and "error.txt" in done.stdout


def test_an_error_while_predicting_does_too(workspace):
    source = "def features(t):\n    assert 'Atlantis' not in set(t.city)\n    return t\n"
    source += "candidate = Candidate(models.Logistic(), features=features)"
    write_candidate(workspace, "mine", source)
    workspace.vet("mine")
    with pytest.raises(CandidateFailed, match="mine failed to predict.*mine.py, line 3"):
        workspace.predict(make_table(5).assign(city="Atlantis"))


def test_a_variable_of_the_environment_counts(monkeypatch):
    def features(table):
        return table * float(os.environ["HARNESS_TEST_FACTOR"])

    keys = set()
    for factor in "12":
        monkeypatch.setenv("HARNESS_TEST_FACTOR", factor)
        keys.add(Contents(features).digest)
    assert len(keys) == 2


@pytest.mark.parametrize(
    "helper",
    [
        "capped = np.vectorize(lambda x: min(x, {}), otypes=[float])",
        "capped = lambda cells: cells.clip(upper=cap())\n@functools.lru_cache\ndef cap():\n    return {}",
    ],
)
def test_a_helper_that_keeps_a_cache_changes_the_key_only_when_edited(workspace, helper):
    def vet(cap):
        lines = [
            "import functools",
            "import numpy as np",
            "from harness import Candidate, models",
            helper.format(cap),
            "candidate = Candidate(models.Logistic(), features=lambda table: table.assign(a=capped(table['a'])))",
        ]
        (workspace.root / "candidates").mkdir(exist_ok=True)
        (workspace.root / "candidates" / "capped.py").write_text("\n".join(lines))
        return workspace.vet("capped").run_id

    assert vet(1.0) == vet(1.0) != vet(0.5)
