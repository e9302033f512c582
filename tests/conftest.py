import gc
import itertools
import os
import shutil

import pytest
from hypothesis import settings

from harness import Workspace
from harness.storage.local import LocalStore
from harness.training.workers import shared_pool
from tests.support import LINEAR, TREES, make_table

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
gc.set_threshold(100_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    """Makes workspaces. Each starts from a copy of an empty MLflow database, which saves creating its schema."""
    template, numbers = tmp_path_factory.mktemp("template"), itertools.count()
    with LocalStore(template).client():
        pass

    def make(table=None, target="y", folder=None, **options):
        table = make_table() if table is None else table
        folder = folder or tmp_path_factory.mktemp(f"workspace{next(numbers)}-")
        if "id" in getattr(table, "columns", ()):
            options.setdefault("id", "id")
        workspace = Workspace.init(table, target, path=folder, **options)
        if not (folder / "mlflow.db").exists() and "tracking_uri" not in options:
            shutil.copy(template / "mlflow.db", folder)
        return workspace

    return make


@pytest.fixture
def commands_on_one_core(monkeypatch):
    """Each worker of a new process takes seconds to import its libraries, and small tables need only one."""
    shared_pool(None)  # this process keeps all of its cores
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def workspace(new_workspace):
    return new_workspace(test=make_table(300, seed=1).drop(columns="y"))


@pytest.fixture(scope="session")
def _stacked(new_workspace):
    workspace = new_workspace(test=make_table(300, seed=1).drop(columns="y"))
    assert all(attempt.accepted for attempt in workspace.vet(LINEAR, TREES))
    return workspace


@pytest.fixture
def stacked(_stacked, tmp_path):
    """A workspace of its own with two members, `linear` and `trees`."""
    return Workspace(shutil.copytree(_stacked.root, tmp_path / "stacked"))
