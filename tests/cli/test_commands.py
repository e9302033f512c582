import compileall
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import REPOSITORY, json_lines, make_table, run, runs_of, write_candidate

pytestmark = pytest.mark.usefixtures("commands_on_one_core")
VET_KEYS = {
    "candidate",
    "accepted",
    "reason",
    "metric",
    "score",
    "stack_before",
    "stack_after",
    "gain",
    "gain_se",
    "spearman",
    "spearman_stack",
    "run_id",
    "seconds",
}
STATUS_KEYS = {"version", "metric", "score", "score_sd", "members", "vetted"}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes données (1)"
    folder.mkdir()
    make_table().to_csv(folder / "train.csv", index=False)
    make_table(300, 1).to_parquet(folder / "test.parquet")
    return folder


def test_from_a_table_to_a_submission(folder):
    assert (
        "positive class '1'"
        in run(folder, "init", "train.csv", "--target", "y", "--id", "id", "--test", "test.parquet").stdout
    )
    (folder / "candidates" / "loud.py").write_text(
        "from sklearn.linear_model import LogisticRegression\nprint('loading')\n"
        "class Loud(LogisticRegression):\n    def fit(self, X, y):\n        print('fitting')\n        return "
        "super().fit(X, y)\n"
        "candidate = Loud()"
    )
    first, second = json_lines(run(folder, "loud", "lightgbm_base", "--json", module="harness.vet"))
    assert set(first) >= VET_KEYS and (first["stack_before"], first["spearman"]) == (None, {})
    assert second["accepted"] and list(second["spearman"]) == ["loud"]
    text = run(folder, "vet", "logistic_base").stdout
    assert all(piece in text for piece in ("REJECTED", "nearest  loud, rho", "→", "fold sd", "±", "workflowType"))
    for command in ("status", "curate"):
        (status,) = json_lines(run(folder, command, "--json"))
        assert set(status) >= STATUS_KEYS and status["vetted"] == 3 and {"name", "weight"} <= set(status["members"][0])
    run(folder, "predict", "-o", "submission.csv")
    assert list(pd.read_csv(folder / "submission.csv")) == ["id", "y"]
    (scores,) = json_lines(run(folder, "evaluate", "test.parquet", "--json", "--version", 2))
    assert scores["score"] > 3 * scores["score_se"] and set(scores["members"]) == {"loud", "lightgbm_base"}
    for arguments in (
        ("folds", "-o", "folds.csv"),
        ("remove", "lightgbm_base"),
        ("revert", 2),
        ("disk", "--free"),
        ("write", "loud"),
    ):
        assert run(folder, *arguments).stdout
    assert "Stack v5" in run(folder, "status").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("vet", "lightgbm_bse"), "Did you mean 'lightgbm_base'"),
        (("vet", "lightgbm_base", "broken"), "broken.py, line 2: NameError"),
        (("vet", "absent.csv"), "no file 'absent.csv'"),
        (("predict", "absent.csv", "-o", "out.csv"), "no file 'absent.csv'"),
        (("predict", "-o", "out.csv", "--version", 9), "no stack version 9"),
        (("predict", "-o", "out.csv", "--candidate", "tree"), "Did you mean 'trees'"),
        (("evaluate",), "no holdout"),
        (("remove", "lineer"), "Did you mean 'linear'"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(arguments, message, stacked):
    write_candidate(stacked, "broken", "candidate = nonsense")
    done = run(stacked.root, *arguments, status=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout
    assert len(runs_of(stacked, "candidate")) == 2 and not list(stacked.root.glob("*out.csv"))


def test_a_failing_candidate_is_status_1_and_the_rest_go_on(stacked):
    write_candidate(stacked, "bad", "candidate = Candidate(models.Logistic(), features=lambda table: 1 / 0)")
    lines = json_lines(run(stacked.root, "vet", "bad", "logistic_base", "--json", status=1))
    assert [line["outcome"] for line in lines] == ["failed", "rejected"]


@pytest.mark.parametrize(
    ("arguments", "unused"), [(["--help"], "numpy"), (["status"], "numpy"), (["predict", "-o", "out.csv"], "mlflow")]
)
def test_commands_import_only_what_they_use(arguments, unused, stacked):
    imported = run(stacked.root, *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " click\n" in imported and f" {unused}\n" not in imported


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source, folder, tmp_path):
    """Only our package is installed afresh; its dependencies are this environment's."""
    clone, site = tmp_path / "clone", tmp_path / "site-packages"
    for name in ("harness", "candidates", "pyproject.toml", "README.md"):
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, clone / name)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if source == "git":
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "t"],
        ):
            subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
        wanted = f"git+{clone.as_uri()}"
    else:
        subprocess.run([*uv, "build", "--wheel", clone], check=True)
        (wanted,) = (clone / "dist").glob("*.whl")
    subprocess.run(
        [*uv, "pip", "install", "--no-deps", "--python", sys.executable, "--target", site, wanted], check=True
    )
    shutil.rmtree(clone)
    compileall.compile_dir(site, quiet=1)
    environment = os.environ | {"PYTHONPATH": str(site)}
    where = subprocess.check_output(
        [sys.executable, "-c", "import harness; print(harness.__file__)"], cwd=folder, env=environment, text=True
    )
    assert where.startswith(str(site))
    run(folder, "init", "train.csv", "--target", "y", env=environment)
    assert (folder / "candidates" / "lightgbm_base.py").exists() and (site / "harness/search/portfolio.toml").exists()
    if source == "wheel":  # an installation from git goes through the same wheel
        for arguments in (("vet", "lightgbm_base"), ("predict", "test.parquet", "-o", "out.csv"), ("report",)):
            run(folder, *arguments, env=environment)
        assert len(pd.read_csv(folder / "out.csv")) == 300


def test_the_demo(tmp_path):
    out = subprocess.run(
        [sys.executable, "-c", "from harness.demo import main; main(4500)"],
        cwd=tmp_path,
        text=True,
        capture_output=True,
    )
    assert out.returncode == 0 and "ACCEPTED" in out.stdout and "harness ui" in out.stdout, out.stderr
    assert len(pd.read_csv(tmp_path / "submission.csv")) == 1500
