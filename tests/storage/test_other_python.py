"""Users' code that another version of Python stored: commit 25c02de's on Python 3.11, and later ones'."""

import numpy as np
import pytest

from harness import Candidate, Metric, UserError, Workspace, models, usercode
from harness.core.errors import HarnessError
from harness.usercode import bytecode
from tests.storage.test_format_1 import assert_predicts, unpacked
from tests.support import LINEAR, make_table


def brier(y, predicted):
    return np.mean((y - predicted) ** 2)


def give_the_metric_again(workspace):
    metric = Metric(brier, greater_is_better=False)
    Workspace.init(make_table(500), "y", metric=metric, path=workspace.root)


def test_functions_and_classes_from_a_file_predict_the_same(tmp_path):
    workspace, expected = unpacked("format_1_code", tmp_path)
    assert_predicts(workspace, expected)


def test_a_metric_without_source_is_named_and_the_stack_goes_on_once_it_is_given_again(tmp_path):
    workspace, expected = unpacked("format_1_code", tmp_path)
    with pytest.raises(UserError, match="brier was stored by another version of Python.*Workspace.init"):
        workspace.vet(LINEAR)
    give_the_metric_again(workspace)
    assert workspace.vet(LINEAR, dry_run=True).stack_version == 1
    assert workspace.report().exists()
    assert_predicts(workspace, expected)
    assert "def signs" in workspace.write("function").read_text()
    assert workspace.refit().members


def test_a_function_without_source_is_refused_by_name(tmp_path):
    workspace, _ = unpacked("format_1_code", tmp_path)
    give_the_metric_again(workspace)
    with pytest.raises(HarnessError, match="squared was stored by another version of Python.*Vet its candidate again"):
        workspace.predict(candidate="notebook")
    squared = Candidate(models.Logistic(C=1.0), features=lambda table: table.assign(square=table["a"] ** 2))
    again = workspace.vet(squared, name="notebook", dry_run=True)
    assert len(workspace.predict(candidate=again.candidate)) == 20


SOURCE = "def scaled(factor):\n    return lambda value: abs(value) * factor\n"


@pytest.fixture
def stored_by_a_later_python(monkeypatch):
    names = {"__name__": "__main__"}
    exec(SOURCE, names)
    with monkeypatch.context() as patch:
        patch.setattr(bytecode, "PYTHON", "4.0")
        return usercode.dumps(names["scaled"](3))


def test_a_closure_is_compiled_again_with_what_it_held(stored_by_a_later_python):
    assert usercode.loads(usercode.for_this_python(stored_by_a_later_python, lambda: SOURCE))(-2) == 6


@pytest.mark.parametrize("source", ["", "not Python at all", SOURCE.replace("abs", "round"), "\n" + SOURCE])
def test_another_function_is_never_taken_for_it(stored_by_a_later_python, source):
    function = usercode.loads(usercode.for_this_python(stored_by_a_later_python, lambda: source))
    with pytest.raises(UserError, match="scaled.<locals>.<lambda> was stored by another version"):
        function(-2)


def test_code_that_this_python_stored_without_saying_so_runs():
    unmarked = usercode.dumps(lambda values: [value + 1 for value in values]).rpartition(b"\0bytecode")[0]
    assert usercode.loads(unmarked)([1]) == [2]
