"""`final_fit`: one more fit, on all rows."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from harness import Candidate, models
from tests.support import make_table

TABLE, NEW = make_table(300, task="regression").dropna(), make_table(50, 1, task="regression").dropna()
COLUMNS = ["a", "b", "c"]
FINAL = Candidate(LinearRegression(), keep=COLUMNS, final_fit=True)


def least_squares(rows):
    return LinearRegression().fit(rows[COLUMNS], rows["y"]).predict(NEW[COLUMNS])


def test_it_has_half_of_the_say_on_new_rows_and_none_in_the_score(new_workspace):
    workspace = new_workspace(TABLE)
    final, plain = workspace.vet(FINAL, name="final"), workspace.vet(replace(FINAL, final_fit=False), name="plain")
    assert final.score == pytest.approx(plain.score)
    of_folds = np.mean([least_squares(TABLE.iloc[rows]) for rows, _ in workspace.splitter().split()], axis=0)
    predicted = {name: workspace.predict(NEW, candidate=name)["y"].to_numpy() for name in ("final", "plain")}
    assert predicted["final"] == pytest.approx((of_folds + least_squares(TABLE)) / 2, abs=1e-5)
    assert predicted["final"] != pytest.approx(predicted["plain"], abs=1e-5)
    assert "final_fit=True" in workspace.write("final").read_text()

    workspace.vet(Candidate(models.Linear(C=100.0), keep=[], inputs=["final"], final_fit=True), name="second")
    assert np.corrcoef(workspace.predict(NEW, candidate="second")["y"], predicted["final"])[0, 1] > 0.999


def test_with_time_the_fit_on_all_rows_still_predicts_alone(new_workspace):
    workspace = new_workspace(TABLE.assign(day=range(len(TABLE))), time="day")
    workspace.vet(FINAL, name="final")
    assert workspace.predict(NEW, candidate="final")["y"].to_numpy() == pytest.approx(least_squares(TABLE), abs=1e-5)
