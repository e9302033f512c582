"""Everything public documents its parameters, and the reference says what the docstrings do."""

import inspect
import re
import subprocess
import sys

import pytest

from docs import make_reference as reference
from harness import encoders, models
from tests.support import REPOSITORY


def public():
    """Each public class and function, and each of their methods once, under the class that defines it."""
    found = {}
    for section in reference.sections():
        for name, value in section.entries.items():
            if inspect.isclass(value) or inspect.isfunction(value):
                found[name] = value
            if inspect.isclass(value):
                found |= {method.__qualname__: method for method in public_methods(value)}
    return found


def public_methods(cls):
    members = inspect.getmembers(cls, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
    return [method for name, method in members if not name.startswith("_")]


PUBLIC = public()


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_names_every_parameter_and_no_other(name):
    value = PUBLIC[name]
    entries, _ = reference.entries_of(value)
    assert reference.docstring_of(value).description
    assert sorted(entry.arg_name.lstrip("*") for entry in entries) == sorted(reference.parameters_of(value))
    assert all(entry.description for entry in entries)


def test_page_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `make reference`."


def test_page_has_no_examples_to_run_and_nothing_of_this_machine():
    page = reference.page()
    assert not re.search(r"```(python|console)|\b0x[0-9a-f]{6}", page)
    assert str(REPOSITORY) not in page


def test_own_settings_come_first_then_inherited_ones_then_further_keywords():
    names = [entry.arg_name for entry in reference.docstring_of(models.XGBoost).params]
    assert names == ["gpu", "n_estimators", "max_rounds", "library_defaults", "**settings"]


def test_a_users_subclass_keeps_its_docstring():
    class Mine(encoders.OneHot):
        """As I wrote it."""

    assert Mine.__doc__ == "As I wrote it."


def test_parts_work_without_docstrings(tmp_path):
    code = "from harness.resamplers import Downsample; print(Downsample.__doc__, Downsample(bags=2).bags)"
    command = [sys.executable, "-OO", "-X", f"pycache_prefix={tmp_path}", "-c", code]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["None", "2"]
