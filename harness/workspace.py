"""The Python interface. Each method imports what it needs, so that light commands stay quick."""

import os
import time
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config import read_config
from harness.core.errors import UserError
from harness.core.results import Attempt, Attempts, Evaluation, Status
from harness.storage.ledger import Ledger
from harness.storage.outputs import output_path

if TYPE_CHECKING:
    import subprocess

    import pandas as pd

    from harness.core.folds import Folds
    from harness.dataset.understanding import Understanding
    from harness.report.plots import Plots
    from harness.search.tuning import Tuning
    from harness.session import Session
    from harness.tables.reading import Source
    from harness.vetting.queue import Ended

PathLike = str | os.PathLike[str]


def _flat(given: tuple[Any, ...]) -> list[Any]:
    """Arguments that may come one by one, or in lists."""
    flat: list[Any] = []
    for one in given:
        flat += one if isinstance(one, list | tuple) else [one]
    return flat


class Workspace:
    """A folder with `harness.toml`, `candidates/` and the MLflow record. Each command is a method.

    Wherever a table is taken, it may be a path, a pandas or polars DataFrame, or an Arrow table.

    Args:
        path: The folder.
        scheduler: A Dask address or `Client` to train on.
        time_limit: The most seconds that one fit may take.
    """

    def __init__(self, path: PathLike = ".", scheduler: Any = None, time_limit: float | None = None) -> None:
        self.root = Path(path).expanduser().resolve()
        self.scheduler, self.time_limit = scheduler, time_limit
        self.understood: Understanding | None = None
        read_config(self.root)

    @classmethod
    def init(
        cls,
        train: "Source | None" = None,
        target: str | None = None,
        *,
        path: PathLike = ".",
        new: bool = False,
        **options: Any,
    ) -> "Workspace":
        """Makes a folder a workspace. Run again there, it keeps the settings that it isn't given.

        Args:
            train: The training table.
            target: The column to predict.
            path: The folder.
            new: Start another stack in this workspace, and keep the old one.
            **options: Keys of `harness.toml`, such as test, id, group or metric.
        """
        from harness.config import require_known_keys
        from harness.workflows.init import init

        require_known_keys(options)
        given = {name: value for name, value in (options | {"target": target}).items() if value is not None}
        understood = init(Path(path).expanduser().resolve(), train, new, given)
        workspace = cls(path)
        workspace.understood = understood
        return workspace

    def _session(self, warm: bool = False) -> "Session":
        if warm and self.scheduler is None:  # workers import their libraries while this process imports its own
            from harness.training.workers import shared_pool

            config = read_config(self.root)
            shared_pool(config.cores).warm(config.folds)
        from harness.session import Session

        return Session(self.root, self.scheduler, self.time_limit)

    def vet_each(self, *candidates: Any, **options: Any) -> Iterator["Ended"]:
        """Like `vet`, but yields each attempt as it ends, with the error that ended it or None.

        Args:
            *candidates: As for `vet`.
            **options: The same.
        """
        trains = options.get("all") or any(
            isinstance(one, str) and (self.root / "candidates" / f"{one}.py").is_file() for one in candidates
        )
        with self._session(warm=bool(trains)) as session:
            from harness.workflows.vet import Options, vet

            yield from vet(session, candidates, Options(**options))

    def vet(
        self,
        *candidates: Any,
        all: bool = False,
        dry_run: bool = False,
        name: str | None = None,
        test_predictions: Any = None,
        allow_other_folds: bool = False,
        trust: bool = False,
        scale: str | None = None,
    ) -> Any:
        """Trains and judges candidates, in order.

        One candidate gives its `Attempt`, and raises if it fails. Several give a list, failures included.

        Args:
            *candidates: Names in `candidates/`, paths, recipes, estimators, or predictions as files, folders, arrays
                or Series.
            all: Also every file in `candidates/`.
            dry_run: Record the verdict, and leave the stack alone.
            name: What to record it under.
            test_predictions: Those that go with one set of OOF predictions.
            allow_other_folds: Take OOF predictions that were made on other folds.
            trust: Overrule the suspicion of a leak.
            scale: What predictions are, where their values leave it open: "probability", "logit", "rank", "score",
                or with exposure "rate" or "amount".
        """
        options = {"all": all, "dry_run": dry_run, "name": name, "test_predictions": test_predictions, "scale": scale}
        ended = list(self.vet_each(*_flat(candidates), **options, allow_other_folds=allow_other_folds, trust=trust))
        asked_for = [attempt for attempt, _ in ended if not attempt.needed]
        if all or len(asked_for) > 1 or isinstance(candidates[0], list | tuple):
            return Attempts(attempt for attempt, _ in ended)
        attempt, error = ended[-1]
        if error:
            raise error
        return attempt

    def status(self, adjusted: bool = False) -> Status:
        """The stack, whether it is stale, and every verdict.

        Args:
            adjusted: Work out the selection-adjusted score and the contributions, where `curate` hasn't.
        """
        from harness.workflows.status import status

        return status(self.root, adjusted)

    def curate(self, max_members: int | None = None, non_negative: bool = False, with_dry_runs: bool = False) -> Status:
        """Chooses the best stack again from everything vetted.

        Args:
            max_members: Keep at most this many.
            non_negative: Keep every weight at or above zero, until the next `curate`.
            with_dry_runs: Also choose from candidates that have had only a dry run.
        """
        from harness.workflows.curate import curate

        with self._session() as session:
            return curate(session, max_members, non_negative, with_dry_runs)

    def refit(self, *, trust: bool = False) -> Status:
        """Trains the members' recipes again on the table as it is now, and fits their weights.

        What they are built on is trained first. Whatever is unchanged is kept as it is.

        Args:
            trust: Overrule the suspicion of a leak, in a member's code or in a new column.
        """
        with self._session(warm=True) as session:
            from harness.workflows.refit import refit

            return refit(session, trust)

    def remove(self, member: str) -> Status:
        """Takes a member out. `curate` leaves it out too, until it is vetted and accepted again.

        Args:
            member: Its name.
        """
        from harness.workflows.remove import remove

        with self._session() as session:
            return remove(session, member)

    def discard(self, *candidates: str | list[str]) -> Status:
        """Puts candidates away, members or not, with all that is built on them, until they are vetted again.

        Args:
            *candidates: Their names.
        """
        from harness.workflows.remove import discard

        with self._session() as session:
            return discard(session, _flat(candidates))

    def revert(self, version: int) -> Status:
        """Makes an earlier version's members and weights the newest version.

        Args:
            version: Its number.
        """
        from harness.workflows.revert import revert

        with self._session() as session:
            return revert(session, version)

    def tune(
        self,
        candidate: Any,
        trials: int | None = None,
        budget: float | None = None,
        objective: str = "stack",
        started: float | None = None,
    ) -> "Tuning":
        """Runs an Optuna session over a candidate's `space`, then writes and vets the winner.

        Args:
            candidate: A name, a path or a `Candidate`.
            trials: How many the session is to have, earlier ones included. 30, unless there is a budget.
            budget: Stop after this many seconds.
            objective: "stack" for the candidate's gain to the stack, or "own" for its own score.
            started: When the budget began, as `time.time()` gives it. By default, now.
        """
        started = started or time.time()
        with self._session(warm=True) as session:
            from harness.search.tuning import tune

            return tune(session, candidate, trials, budget, objective, started)

    def search(
        self,
        budget: float,
        max_members: int | None = None,
        on_verdict: Callable[[Attempt], None] | None = None,
        started: float | None = None,
    ) -> Status:
        """Proposes, vets and curates by itself.

        Args:
            budget: Seconds for all of it.
            max_members: Keep at most this many.
            on_verdict: Called with each attempt as it ends.
            started: When the budget began, as `time.time()` gives it. By default, now.
        """
        started = started or time.time()
        with self._session(warm=True) as session:
            from harness.workflows.search import search

            return search(session, budget, started, max_members, on_verdict or (lambda attempt: None))

    def write(self, candidate: str) -> Path:
        """Writes a vetted candidate's source into `candidates/`, to edit and vet again, and gives the path.

        Args:
            candidate: Its name.
        """
        from harness.workflows.write import write

        with self._session() as session:
            return write(session, candidate)

    def _predictions(self, oof: bool, *request: Any) -> Iterator["pd.DataFrame"]:
        from harness.workflows.choice import Request
        from harness.workflows.predict import out_of_fold, predict

        with self._session() as session:
            if oof:
                yield out_of_fold(session, Request(*request))
            else:
                yield from predict(session, Request(*request))

    def predict(
        self,
        rows: "Source | None" = None,
        *,
        oof: bool = False,
        version: int | None = None,
        candidate: str | None = None,
        **settings: Any,
    ) -> "pd.DataFrame":
        """The id column if there is one, then a column named after the target, or one for each class.

        Args:
            rows: The table to predict. By default, the test table.
            oof: Give the training rows' OOF predictions instead, with their folds.
            version: Use this stack version, whatever has changed since.
            candidate: Use this one vetted candidate, member or not.
            **settings: Keys of `harness.toml` for this call alone: unfamiliar, flag_unfamiliar, encoding, delimiter,
                header, sheet, decimal and day_first.
        """
        import pandas as pd

        return pd.concat(self._predictions(oof, rows, version, candidate, settings), ignore_index=True)

    def predict_to(
        self,
        output: PathLike,
        rows: "Source | None" = None,
        *,
        oof: bool = False,
        version: int | None = None,
        candidate: str | None = None,
        **settings: Any,
    ) -> int:
        """Like `predict`, but streams to a file in bounded memory. Returns the number of rows.

        Args:
            output: A .csv, .tsv, .parquet or .xlsx file.
            rows: As for `predict`.
            oof: The same.
            version: The same.
            candidate: The same.
            **settings: The same.
        """
        from harness.tables.writing import write_table

        path = output_path(self.root, output, [rows])
        return write_table(self._predictions(oof, rows, version, candidate, settings), path)

    def evaluate(
        self, rows: "Source | None" = None, *, version: int | None = None, candidate: str | None = None, **settings: Any
    ) -> Evaluation:
        """Scores labelled rows. Each look at holdout rows is recorded, and training rows are pointed out.

        Args:
            rows: A labelled table. By default, the sealed holdout.
            version: As for `predict`.
            candidate: The same.
            **settings: The same.
        """
        from harness.workflows.choice import Request
        from harness.workflows.evaluate import evaluate

        with self._session() as session:
            return evaluate(session, Request(rows, version, candidate, settings))

    def folds(self, output: PathLike | None = None) -> "pd.DataFrame":
        """Each training row's id and fold; -1 is too early to be validated, and -2 is the holdout.

        Args:
            output: Also write them to this file.
        """
        from harness.tables.writing import write_table
        from harness.workflows.predict import fold_table

        with self._session() as session:
            table = fold_table(session.tables)
        if output is not None:
            write_table([table], output_path(self.root, output))
        return table

    def splitter(self) -> "Folds":
        """The folds as a scikit-learn splitter of the whole training table. It leaves the holdout out."""
        with self._session() as session:
            return session.tables.rows.folds

    def export(
        self, output: PathLike, *, version: int | None = None, candidate: str | None = None, register: str | None = None
    ) -> str | None:
        """Saves an MLflow pyfunc model that predicts without the workspace. Returns its registry version, if any.

        Args:
            output: A new or empty folder.
            version: As for `predict`.
            candidate: The same.
            register: Also put it in the model registry under this name.
        """
        from harness.workflows.choice import Request
        from harness.workflows.export import export

        folder = output_path(self.root, output).resolve()
        with self._session() as session:
            return export(session, folder, Request(version=version, candidate=candidate), register)

    def plots(self) -> "Plots":
        """The report's figures, each a method that returns a matplotlib Figure."""
        from harness.report.plots import Plots
        from harness.report.review import review

        with self._session() as session:
            return Plots(review(session))

    def report(self, output: PathLike | None = None) -> Path:
        """Writes one HTML page that needs no network, and gives its path.

        Args:
            output: By default, `report.html` in the workspace.
        """
        from harness.core.files import write_whole
        from harness.report.page import page

        path = output_path(self.root, output or self.root / "report.html")
        if path.suffix.lower() not in (".html", ".htm", "") or path.is_dir():
            raise UserError(f"The report is an HTML page, so it can't be written as {str(path)!r}. Name a .html file.")
        write_whole(path, page(self.plots()).encode())
        return path

    def disk(self, free: bool = False) -> dict[str, int]:
        """Bytes in the record and the cache.

        Args:
            free: Empty the cache, all of which can be rebuilt.
        """
        from harness.workflows.upkeep import disk

        return disk(self.root, free)

    def link(self, run_id: str | None = None) -> str:
        """The address of a run in the MLflow UI.

        Args:
            run_id: Without one, it is the address of the table of runs.
        """
        return Ledger(self.root, read_config(self.root)).link(run_id)

    def ui_command(self, port: int = 5000) -> tuple[str, list[str], dict[str, str]]:
        """The address of the table of runs, and the command and environment that serve it (none for a team).

        Args:
            port: On 127.0.0.1.
        """
        from harness.workflows.upkeep import ui_command

        with self._session() as session:
            session.tables.open_record()
            if session.config.tracking_uri:
                return session.ledger.link(), [], {}
            return session.ledger.link(page=f"http://127.0.0.1:{port}"), *ui_command(session.ledger, port)

    def ui(self, port: int = 5000) -> "tuple[str, subprocess.Popen[bytes] | None]":
        """Starts the MLflow UI on 127.0.0.1. Returns its address and its process, which ends with this one.

        Args:
            port: The port to serve it on.
        """
        import atexit
        import subprocess

        address, command, environment = self.ui_command(port)
        if not command:
            return address, None
        process = subprocess.Popen(command, env=environment, cwd=self.root)
        atexit.register(process.terminate)
        return address, process

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def _repr_html_(self) -> str:
        return f"<p>{escape(repr(self))}</p>" + (self.understood or self.status())._repr_html_()
