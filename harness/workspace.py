"""The Python interface. Each method imports what it needs, so that light commands stay quick."""

import os
import time
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.records import Attempt, Attempts, Evaluation, Status
from harness.storage.config import read_config
from harness.storage.ledger import Ledger

if TYPE_CHECKING:
    import subprocess

    import pandas as pd

    from harness.core.folds import Folds
    from harness.report.plots import Plots
    from harness.tables.reading import Source
    from harness.workflows.init import Understanding
    from harness.workflows.session import Session
    from harness.workflows.tune import Tuning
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
        from harness.storage.config import require_known_keys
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
        from harness.workflows.session import Session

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
    ) -> Any:
        """Trains and judges names, paths, recipes, estimators, or predictions as files, arrays or Series.

        One candidate gives its `Attempt`, and raises if it fails. Several give a list, failures included.
        """
        flat = [one for given in candidates for one in (given if isinstance(given, list | tuple) else [given])]
        options = {"all": all, "dry_run": dry_run, "name": name, "test_predictions": test_predictions}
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
            from harness.workflows.tune import tune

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
            from harness.workflows.search import search

            return search(session, budget, started, max_members, on_verdict or (lambda attempt: None))

    def write(self, candidate: str) -> Path:
        """Writes a vetted candidate's source into `candidates/`, to edit and vet again."""
        from harness.workflows.source import write_vetted

        with self._session() as session:
            return write_vetted(session.ledger, candidate)

    def _predictions(
        self, rows: "Source | None", oof: bool, version: int | None, candidate: str | None
    ) -> Iterator["pd.DataFrame"]:
        from harness.workflows.predict import out_of_fold, predict

        with self._session() as session:
            yield from (
                [out_of_fold(session, rows, version, candidate)] if oof else predict(session, rows, version, candidate)
            )

    def predict(
        self,
        rows: "Source | None" = None,
        *,
        oof: bool = False,
        version: int | None = None,
        candidate: str | None = None,
    ) -> "pd.DataFrame":
        """Predictions for `rows`, the test table or, with `oof`, the training rows."""
        import pandas as pd

        return pd.concat(self._predictions(rows, oof, version, candidate), ignore_index=True)

    def predict_to(
        self,
        output: PathLike,
        rows: "Source | None" = None,
        *,
        oof: bool = False,
        version: int | None = None,
        candidate: str | None = None,
    ) -> int:
        """Like `predict`, but streams to a file in bounded memory. Returns the number of rows."""
        from harness.tables.writing import write_table

        return write_table(self._predictions(rows, oof, version, candidate), self._output(output, rows))

    def _output(self, output: PathLike, *inputs: Any) -> Path:
        from harness.core.errors import UserError

        config, path = read_config(self.root), Path(output).expanduser()
        kept = [self.root / name for name in (config.train, config.test, "harness.toml", "mlflow.db") if name]
        kept += [Path(one) for one in inputs if isinstance(one, str | os.PathLike)]
        if any(path.resolve() == one.resolve() for one in kept):
            raise UserError(f"Writing to {str(output)!r} would overwrite an input. Name another file.")
        return path

    def evaluate(
        self, rows: "Source | None" = None, *, version: int | None = None, candidate: str | None = None
    ) -> Evaluation:
        """Scores on a labelled table, or on the sealed holdout; each look at that is recorded."""
        from harness.workflows.predict import evaluate

        with self._session() as session:
            return evaluate(session, rows, version, candidate)

    def folds(self, output: PathLike | None = None) -> "pd.DataFrame":
        """Each training row's id and fold; -1 is too early to be validated, and -2 is the holdout."""
        from harness.tables.writing import write_table
        from harness.workflows.predict import fold_table

        with self._session() as session:
            table = fold_table(session)
        if output is not None:
            write_table([table], self._output(output))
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
            return export(session, Path(output).expanduser().resolve(), version, candidate, register)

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

        path = self._output(output or self.root / "report.html")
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
