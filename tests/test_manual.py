"""The README's and the docs' examples, and the notebooks, run as written."""

import re
import shlex
import subprocess
import sys
from dataclasses import fields

import nbformat
import pytest
from nbclient import NotebookClient

from harness.cli.commands import harness
from harness.config import Config
from tests.support import REPOSITORY, make_table, run

pytestmark = pytest.mark.usefixtures("commands_on_one_core")
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```(console|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, new_workspace):
    make_table().to_csv(tmp_path / "train.csv", index=False)
    make_table(100, 1).drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    if page.name != "README.md":
        new_workspace(tmp_path / "train.csv", id="id", test=tmp_path / "test.csv", folder=tmp_path)
    blocks = examples(page)
    script = "\n".join(code for kind, code in blocks if kind == "python")
    for kind, code in blocks:
        if kind == "console":
            for line in code.splitlines():
                module, *arguments = shlex.split(line.removeprefix("$ ").removeprefix("python -m "))
                run(tmp_path, *arguments, module=module)
        elif script:  # a page's Python examples build on each other, so they run as one
            subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
            script = ""


@pytest.mark.parametrize("path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_NOTEBOOK_ROWS", "3000")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = NotebookClient(nbformat.read(path, 4), timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in done.cells for output in cell.get("outputs", ())]
    assert any("<td>accepted</td>" in data.get("text/html", "") for data in shown)
    assert path.stem == "criteo" or any("image/png" in data for data in shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (file, anchor)


def test_every_command_key_and_starter_is_in_the_manual():
    for page, names in (
        ("commands", harness.commands),
        ("configuration", [key.name for key in fields(Config)]),
        ("candidates", [path.stem for path in (REPOSITORY / "candidates").glob("*.py") if "_tuned" not in path.stem]),
    ):
        text = (REPOSITORY / "docs" / f"{page}.md").read_text()
        assert not [name for name in names if not re.search(rf"`\[?{name}\b", text)]
