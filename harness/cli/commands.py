"""The commands and their options."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from typing import Any

import click

from harness import __version__
from harness.cli import printing
from harness.core.errors import UserError
from harness.core.results import Attempt, Status
from harness.workspace import Workspace

STARTED = time.time()  # budgets count from here
Command = Callable[..., Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else.")
trust_option = click.option("--trust", is_flag=True, help="Overrule the suspicion of a leak.")
max_members_option = click.option("--max-members", type=int, metavar="N", help="Keep at most this many members.")


def training_options(command: Command) -> Command:
    command = click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")(command)
    limit = click.FloatRange(0, min_open=True)
    return click.option("--time-limit", type=limit, metavar="SECONDS", help="Kill a fit that takes longer.")(command)


def model_options(command: Command) -> Command:
    command = click.option("--candidate", metavar="NAME", help="One vetted candidate, member or not.")(command)
    return click.option("--version", type=int, metavar="N", help="An earlier stack.")(command)


def with_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator, listed in this order."""
    return lambda command: reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


reading_options = with_options(
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the file leaves it open."),
    click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024."),
    click.option("--encoding", metavar="NAME", help="Of a CSV file that isn't UTF-8, UTF-16 or Windows-1252."),
    click.option("--delimiter", metavar="CHARACTER", help="Between a CSV file's cells, where it is misread."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--sheet", metavar="NAME", help="The sheet to read, in a workbook with several tables."),
)
unfamiliar_option = click.option(
    "--unfamiliar", type=click.Choice(["warn", "refuse", "ignore"]), help="For new rows unlike the training rows."
)
flag_option = click.option(
    "--flag-unfamiliar", is_flag=True, default=None, help="Add a column that names where each row is unfamiliar."
)


def say_written(as_json: bool, values: dict[str, Any], text: str) -> None:
    """Says nothing where the file is standard output itself."""
    with suppress(OSError, ValueError):
        if os.path.samestat(os.stat(values["file"]), os.fstat(sys.stdout.fileno())):
            return
    say(as_json, values, text)


def say(as_json: bool, values: dict[str, Any], text: str) -> None:
    click.echo(printing.as_json(values) if as_json else printing.printable(text))


def show(status: Status, as_json: bool, with_attempts: bool = False) -> None:
    say(as_json, status.flat(), printing.status_text(status, with_attempts))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def harness() -> None:
    """Vet tabular models by what they add to a stack. Commands work on the current folder."""


@harness.command()
@click.argument("train", required=False)
@click.option("--target", metavar="COL", help="The column to predict.")
@click.option("--test", metavar="FILE", help="The table that `predict` predicts by default.")
@click.option("--id", metavar="COL", help="Names each row in output, and aligns predictions files.")
@click.option("--positive", metavar="LABEL", help="The class whose probability is predicted.")
@click.option("--drop", metavar="COL", multiple=True, help="Never a feature. Repeatable; globs work.")
@click.option("--categorical", metavar="GLOB", multiple=True, help="Categories, whatever they hold. Repeatable.")
@click.option("--text", metavar="GLOB", multiple=True, help="Free text; sentences are found without it. Repeatable.")
@click.option("--missing", metavar="VALUE", multiple=True, help="A value that means missing. Repeatable.")
@reading_options
@click.option("--test-sheet", metavar="NAME", help="The test table's sheet, if it is another.")
@click.option("--weight", metavar="COL", help="Row weights.")
@click.option("--exposure", metavar="COL", help="Predicted amounts are proportional to this.")
@click.option("--group", metavar="COL", help="Keep each group on one side of every split.")
@click.option("--time", metavar="COL", help="Fit only on earlier rows.")
@click.option("--environment", metavar="COL", help="Also score each value of this column.")
@click.option("--leave-environment-out", is_flag=True, default=None, help="Make each environment a fold.")
@click.option("--folds", type=int, metavar="K", help="5 by default.")
@click.option("--fold-column", metavar="COL", help="Take the folds from this column.")
@click.option("--holdout", type=float, metavar="FRACTION", help="Seal this share of the rows for `evaluate`.")
@click.option("--split-copies", is_flag=True, default=None, help="Let copies of a row fall into different folds.")
@click.option("--task", type=click.Choice(["binary", "multiclass", "regression"]))
@click.option("--metric", metavar="NAME", help="gini, auc, logloss, rmse, …, or FILE.py:NAME.")
@click.option("--seed", type=int, metavar="N", help="0 by default.")
@click.option("--tracking-uri", metavar="URL", help="Keep the record on this MLflow server.")
@unfamiliar_option
@flag_option
@click.option("--new", is_flag=True, help="Start another stack in this workspace, and keep the old one.")
@json_option
def init(train: str | None, as_json: bool, **options: Any) -> None:
    """Make this folder a workspace for the table TRAIN. Run again, it keeps the settings that it isn't given."""
    understood = Workspace.init(train, **{name: value for name, value in options.items() if value != ()}).understood
    assert understood is not None
    following = "Wrote harness.toml. Next: `harness vet lightgbm_base`, or `harness search --budget 60`."
    say(as_json, asdict(understood.config) | {"notes": understood.notes}, f"{understood}\n{following}")


@harness.command()
@click.argument("candidates", nargs=-1)
@click.option("--all", is_flag=True, help="Every file in candidates/.")
@click.option("--dry-run", is_flag=True, help="Record the verdict, and leave the stack alone.")
@click.option("--test-predictions", metavar="FILE", help="The test predictions that go with an OOF file.")
@click.option("--allow-other-folds", is_flag=True, help="Take an OOF file that was made on other folds.")
@click.option(
    "--scale",
    type=click.Choice(["probability", "logit", "rank", "score", "rate", "amount"]),
    help="What a predictions file holds, where its values leave it open.",
)
@trust_option
@click.option("--name", help="Record it under this name.")
@training_options
@json_option
def vet(
    candidates: tuple[str, ...], scheduler: str | None, time_limit: float | None, as_json: bool, **options: Any
) -> None:
    """Train and judge candidates, in order.

    Each is a name in candidates/, a .py file, a predictions file, or a folder of predictions files.
    """
    workspace, statuses = Workspace(".", scheduler, time_limit), set()
    for attempt, error in workspace.vet_each(*candidates, **options):
        if error:
            statuses.add(2 if isinstance(error, UserError) else 1)
            click.echo(printing.printable(f"Error: {attempt.candidate}: {error}"), err=True)
        if attempt.run_id or not error:
            link = workspace.link(attempt.run_id) if attempt.run_id else None
            say(as_json, attempt.flat() | {"link": link}, printing.attempt_text(attempt, link))
    sys.exit(min(statuses, default=0))


@harness.command()
@click.option("--adjusted", is_flag=True, help="Add the selection-adjusted score and the members' contributions.")
@json_option
def status(adjusted: bool, as_json: bool) -> None:
    """Show the stack and every verdict."""
    show(Workspace().status(adjusted), as_json, with_attempts=True)


@harness.command()
@max_members_option
@click.option("--non-negative", is_flag=True, help="Keep every weight at or above zero, from now on.")
@click.option("--with-dry-runs", is_flag=True, help="Also choose from candidates that have had only a dry run.")
@json_option
def curate(as_json: bool, **options: Any) -> None:
    """Choose the best stack from everything vetted."""
    show(Workspace().curate(**options), as_json)


@harness.command()
@trust_option
@training_options
@json_option
def refit(trust: bool, scheduler: str | None, time_limit: float | None, as_json: bool) -> None:
    """Train the members again on the table as it is now."""
    show(Workspace(".", scheduler, time_limit).refit(trust=trust), as_json)


@harness.command()
@click.argument("candidates", nargs=-1, required=True)
@json_option
def discard(candidates: tuple[str, ...], as_json: bool) -> None:
    """Put candidates away until they are vetted again."""
    show(Workspace().discard(*candidates), as_json)


@harness.command()
@click.argument("member")
@json_option
def remove(member: str, as_json: bool) -> None:
    """Take a member out of the stack."""
    show(Workspace().remove(member), as_json)


@harness.command()
@click.argument("version", type=int)
@json_option
def revert(version: int, as_json: bool) -> None:
    """Return to an earlier stack version."""
    show(Workspace().revert(version), as_json)


@harness.command()
@click.argument("candidate")
@click.option("--trials", type=int, metavar="N", help="Trials in the session, earlier ones included; 30 by default.")
@click.option("--budget", type=float, metavar="SECONDS", help="Stop after this long.")
@click.option("--objective", type=click.Choice(["stack", "own"]), default="stack", help="Its gain, or its own score.")
@training_options
@json_option
def tune(candidate: str, scheduler: str | None, time_limit: float | None, as_json: bool, **options: Any) -> None:
    """Tune a candidate for what it adds to the stack."""
    workspace = Workspace(".", scheduler, time_limit)
    tuning = workspace.tune(candidate, started=STARTED, **options)
    file = tuning.file and os.path.relpath(tuning.file)
    facts = {
        "trials": tuning.trials,
        "params": tuning.study.best_params,
        "file": file,
        "study": tuning.study.study_name,
    }
    text = printing.attempt_text(tuning.winner, workspace.link(tuning.winner.run_id))
    say(
        as_json,
        tuning.winner.flat() | facts,
        f"The best of {tuning.trials} trials is in {file}. A higher --trials goes on.\n{text}",
    )


@harness.command()
@click.option("--budget", type=float, required=True, metavar="SECONDS", help="For the whole command.")
@max_members_option
@training_options
@json_option
def search(
    budget: float, max_members: int | None, scheduler: str | None, time_limit: float | None, as_json: bool
) -> None:
    """Propose, vet and curate within a time budget."""

    def progress(attempt: Attempt) -> None:
        click.echo(printing.printable(f"{time.time() - STARTED:6.1f} s  {printing.attempt_line(attempt)}"), err=True)

    show(Workspace(".", scheduler, time_limit).search(budget, max_members, progress, STARTED), as_json)


@harness.command()
@click.argument("candidate")
@json_option
def write(candidate: str, as_json: bool) -> None:
    """Write a vetted candidate into candidates/."""
    file = os.path.relpath(Workspace().write(candidate))
    say(as_json, {"file": file}, f"Wrote {file}.")


@harness.command()
@click.argument("file", required=False)
@click.option("-o", "--output", required=True, metavar="OUT", help="A .csv, .tsv, .parquet or .xlsx file.")
@click.option("--oof", is_flag=True, help="The training rows' OOF predictions, with their fold.")
@model_options
@unfamiliar_option
@flag_option
@reading_options
@json_option
def predict(file: str | None, output: str, as_json: bool, **options: Any) -> None:
    """Predict FILE, or the test table."""
    rows = Workspace().predict_to(output, file, **options)
    say_written(as_json, {"file": output, "rows": rows}, f"Wrote {rows:,} rows to {output}.")


@harness.command()
@click.argument("file", required=False)
@model_options
@unfamiliar_option
@reading_options
@json_option
def evaluate(file: str | None, as_json: bool, **options: Any) -> None:
    """Score on the labelled FILE, or on the holdout."""
    result = Workspace().evaluate(file, **options)
    say(as_json, asdict(result), printing.evaluation_text(result))


@harness.command()
@click.option("-o", "--output", required=True, metavar="OUT")
@json_option
def folds(output: str, as_json: bool) -> None:
    """Write each training row's fold."""
    rows = len(Workspace().folds(output))
    say_written(as_json, {"file": output, "rows": rows}, f"Wrote the folds of {rows:,} rows to {output}.")


@harness.command()
@click.option("-o", "--output", required=True, metavar="DIR")
@click.option("--register", metavar="NAME", help="Also put it in the model registry under this name.")
@model_options
@json_option
def export(output: str, as_json: bool, **options: Any) -> None:
    """Save the stack as an MLflow model."""
    version = Workspace().export(output, **options)
    registered = f" Registered as {options['register']}, version {version}." if version else ""
    say(as_json, {"folder": output, "registered_version": version}, f"Wrote the model to {output}.{registered}")


@harness.command()
@click.option("-o", "--output", default="report.html", metavar="FILE", show_default=True)
@json_option
def report(output: str, as_json: bool) -> None:
    """Write one HTML page that explains the stack."""
    Workspace().report(output)
    say_written(as_json, {"file": output}, f"Wrote {output}.")


@harness.command()
@click.option("--port", type=int, default=5000, show_default=True)
def ui(port: int) -> None:
    """Open the MLflow UI on this workspace."""
    address, command, environment = Workspace().ui_command(port)
    click.echo(f"The runs are at {address}")
    if command:
        os.execve(command[0], command, environment)


@harness.command()
@click.option("--free", is_flag=True, help="Empty the cache. Stacks and verdicts stay.")
@json_option
def disk(free: bool, as_json: bool) -> None:
    """Show disk use, and free what can be rebuilt."""
    sizes = Workspace().disk(free)
    say(
        as_json,
        sizes,
        "\n".join(f"{name:<7}{size / 1e6:10,.1f} MB" for name, size in sizes.items() if free or name != "freed"),
    )
