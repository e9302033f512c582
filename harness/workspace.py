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
    from harness.workflows.vet import Outcome

PathLike = str | os.PathLike[str]


class Workspace:
    """A folder with `harness.toml`, `candidates/` and the MLflow record.

    `scheduler` is a Dask address or `Client` to train on; `time_limit` is the most seconds that one fit may take.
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
        """Makes `path` a workspace. `options` are the keys of `harness.toml`, such as test, id, group or metric."""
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

    def vet_each(self, *candidates: Any, **options: Any) -> Iterator["Outcome"]:
        """Like `vet`, but yields each attempt as it ends, with the error that ended it or None."""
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
        """Trains and judges names, paths, recipes, estimators, or predictions as files, arrays or Series.

        One candidate gives its `Attempt`, and raises if it fails. Several give a list, failures included.
        `scale` says what imported predictions are: probability, logit, rank, score, or with exposure rate or amount.
        """
        flat = [one for given in candidates for one in (given if isinstance(given, list | tuple) else [given])]
        options = {"all": all, "dry_run": dry_run, "name": name, "test_predictions": test_predictions, "scale": scale}
        outcomes = list(self.vet_each(*flat, **options, allow_other_folds=allow_other_folds, trust=trust))
        asked = [attempt for attempt, _ in outcomes if dry_run or not attempt.dry_run]  # not a blend's parts
        if all or len(candidates) > 1 or isinstance(candidates[0], list | tuple) or len(asked) > 1:
            return Attempts(attempt for attempt, _ in outcomes)
        if error := outcomes[-1][1]:
            raise error
        return outcomes[-1][0]

    def status(self, adjusted: bool = False) -> Status:
        """`adjusted` works out the selection-adjusted score and contributions where `curate` hasn't."""
        config = read_config(self.root)
        history = Ledger(self.root, config).history()
        status = history.status(config.metric)
        if not adjusted:
            return status
        from dataclasses import replace

        from harness.workflows.curate import assessed

        with self._session() as session:
            return replace(status, stack=assessed(session, history))

    def curate(self, max_members: int | None = None, non_negative: bool = False) -> Status:
        """Chooses the best stack again from everything vetted."""
        from harness.workflows.curate import curate

        with self._session() as session:
            return curate(session, max_members, non_negative)

    def remove(self, member: str) -> Status:
        """Takes a member out. `curate` leaves it out too, until it is vetted and accepted again."""
        from harness.workflows.curate import remove

        with self._session() as session:
            return remove(session, member)

    def revert(self, version: int) -> Status:
        """Makes an earlier version's members and weights the newest version."""
        from harness.workflows.curate import revert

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
        """An Optuna session of `trials` in all, on the gain to the stack or, with "own", the candidate's score."""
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
        """Proposes, vets and curates by itself, for `budget` seconds from `started` (by default, now)."""
        started = started or time.time()
        with self._session(warm=True) as session:
            from harness.search.searching import search

            return search(session, budget, started, max_members, on_verdict or (lambda attempt: None))

    def write(self, candidate: str) -> Path:
        """Writes a vetted candidate's source into `candidates/`, to edit and vet again."""
        from harness.recipes.source import write_vetted

        with self._session() as session:
            return write_vetted(session, candidate)

    def _predictions(self, oof: bool, *request: Any) -> Iterator["pd.DataFrame"]:
        from harness.workflows.predict import Request, out_of_fold, predict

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
        """Predictions for `rows`, the test table or, with `oof`, the training rows.

        `version` is an earlier stack, and `candidate` one vetted candidate. `settings` are keys of `harness.toml` for
        this call alone: unfamiliar, flag_unfamiliar, encoding, delimiter, header, sheet, decimal and day_first.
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
        """Like `predict`, but streams to a file in bounded memory. Returns the number of rows."""
        from harness.tables.writing import write_table

        path = output_path(self.root, output, [rows])
        return write_table(self._predictions(oof, rows, version, candidate, settings), path)

    def evaluate(
        self, rows: "Source | None" = None, *, version: int | None = None, candidate: str | None = None, **settings: Any
    ) -> Evaluation:
        """Scores on a labelled table, or on the sealed holdout; each look at that is recorded. See `predict`."""
        from harness.workflows.evaluate import evaluate
        from harness.workflows.predict import Request

        with self._session() as session:
            return evaluate(session, Request(rows, version, candidate, settings))

    def folds(self, output: PathLike | None = None) -> "pd.DataFrame":
        """Each training row's id and fold; -1 is too early to be validated, and -2 is the holdout."""
        from harness.tables.writing import write_table
        from harness.workflows.predict import fold_table

        with self._session() as session:
            table = fold_table(session)
        if output is not None:
            write_table([table], output_path(self.root, output))
        return table

    def splitter(self) -> "Folds":
        """The folds as a scikit-learn splitter of the whole training table. It leaves the holdout out."""
        with self._session() as session:
            return session.rows.folds

    def export(
        self, output: PathLike, *, version: int | None = None, candidate: str | None = None, register: str | None = None
    ) -> str | None:
        """Saves an MLflow pyfunc model. With `register`, returns its version under that name in the registry."""
        from harness.workflows.export import export

        with self._session() as session:
            return export(session, output_path(self.root, output).resolve(), version, candidate, register)

    def plots(self) -> "Plots":
        """The report's figures, each a method that returns a matplotlib Figure."""
        from harness.report.plots import Plots
        from harness.report.review import review

        with self._session() as session:
            return Plots(review(session))

    def report(self, output: PathLike | None = None) -> Path:
        """Writes one HTML page that needs no network."""
        from harness.core.files import write_whole
        from harness.report.page import page

        path = output_path(self.root, output or self.root / "report.html")
        if path.suffix.lower() not in (".html", ".htm", "") or path.is_dir():
            raise UserError(f"The report is an HTML page, so it can't be written as {str(path)!r}. Name a .html file.")
        write_whole(path, page(self.plots()).encode())
        return path

    def disk(self, free: bool = False) -> dict[str, int]:
        """Bytes in the record and the cache. `free` empties the cache, all of which can be rebuilt."""
        from harness.workflows.upkeep import disk

        return disk(self.root, free)

    def link(self, run_id: str | None = None) -> str:
        """The address of a run, or of the table of runs, in the MLflow UI."""
        ledger = Ledger(self.root, read_config(self.root))
        ledger.history()
        return ledger.link(run_id)

    def ui_command(self, port: int = 5000) -> tuple[str, list[str], dict[str, str]]:
        """The address of the table of runs, and the command and environment that serve it (none for a team)."""
        from harness.workflows.upkeep import ui_command

        with self._session() as session:
            session.open_record()
            if session.config.tracking_uri:
                return session.ledger.link(), [], {}
            return session.ledger.link(page=f"http://127.0.0.1:{port}"), *ui_command(session.ledger, port)

    def ui(self, port: int = 5000) -> "tuple[str, subprocess.Popen[bytes] | None]":
        """Starts the MLflow UI on 127.0.0.1. Returns its address and its process, which ends with this one."""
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
