"""The record: writing attempts and stack versions to MLflow, so that a crash at any point loses no verdict."""

import pickle
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.config import FORMAT, Config
from harness.core.cache import Cache
from harness.core.errors import Damaged, HarnessError, UserError
from harness.core.processes import is_dead, this_process
from harness.core.results import Attempt, StackVersion
from harness.storage import display
from harness.storage.experiments import find_experiment
from harness.storage.history import DISCARDED, History, record_tags
from harness.storage.local import LocalStore
from harness.storage.records import to_record
from harness.storage.server import ServerStore
from harness.storage.store import FORMAT_TAG, NAME_TAG, NEXT, OURS, Store

ROWS = "rows.parquet"  # the artifact of the workspace run
Metrics = Mapping[str, float | Sequence[float] | None]


class Ledger:
    def __init__(self, root: Path, config: Config) -> None:
        self.root, self._experiment = root, config.experiment
        self.store: Store = ServerStore(config.tracking_uri, Cache(root)) if config.tracking_uri else LocalStore(root)
        self._experiment_id: str | None = None
        self._unfinished: set[str] = set()

    @property
    def experiment_id(self) -> str | None:
        """None until the experiment has been made."""
        self._experiment_id = self._experiment_id or find_experiment(self.store, self._experiment)
        return self._experiment_id

    def history(self) -> History:
        """The record as it is now."""
        experiment_id = self.experiment_id
        return History.of(self.store.entries(experiment_id) if experiment_id else [])

    def link(self, run_id: str | None = None, page: str | None = None) -> str:
        """Without the workflow type the UI opens its GenAI view."""
        runs = f"{self.store.page if page is None else page}/#/experiments/{self.experiment_id}/runs"
        if run_id:
            return f"{runs}/{run_id}?workflowType=machine_learning"
        return f"{runs}?workflowType=machine_learning&viewStateShareKey={display.VIEW}"

    def load[Loaded](self, run_id: str, name: str, read: Callable[[Path], Loaded], complaint: str) -> Loaded:
        """What `read` makes of an artifact. One that is lost or cut off raises `Damaged`, with `complaint`."""
        for _ in range(2):
            path = self.store.fetch(run_id, name)
            if path is None:
                break
            with suppress(ValueError, EOFError, pickle.UnpicklingError):
                return read(path)
            self.store.forget(run_id, name)  # it may be only our copy of a server's file that is cut off
        raise Damaged(complaint)

    def open(self, identity: dict[str, Any], rows: Path) -> None:
        """Makes the experiment and its workspace run if there are none, and tidies up after dead processes."""
        from filelock import FileLock

        self.store.require_safe_writes()
        with self.store.client() as client:
            if self.experiment_id:
                self._require_active(client.get_experiment(self.experiment_id), client)
            if self.history().identity is None:
                with FileLock(self.root / ".harness" / "experiment.lock"):
                    self._found(client, identity, rows)
        self._close_abandoned()

    def _require_active(self, experiment: Any, client: Any) -> None:
        """It also gets the tag that it is found by, if it lacks that."""
        if experiment.lifecycle_stage != "active":
            raise UserError(
                f"The MLflow experiment {experiment.name!r} has been deleted. Restore it with `mlflow experiments "
                f"restore -x {experiment.experiment_id}`, or start a new stack with `harness init --new`."
            )
        for name, value in self._experiment_tags().items():
            if name not in experiment.tags:
                client.set_experiment_tag(experiment.experiment_id, name, value)

    def _experiment_tags(self) -> dict[str, str]:
        return {FORMAT_TAG: str(FORMAT), NAME_TAG: self._experiment}

    def _found(self, client: Any, identity: dict[str, Any], rows: Path) -> None:
        """Names are unique, so one teammate makes the experiment; the others wait for its workspace run."""
        from mlflow.exceptions import MlflowException

        tags = self._experiment_tags() | display.experiment_tags()
        try:
            if self.experiment_id is None:
                self._experiment_id = client.create_experiment(self._experiment, self.store.artifact_location(), tags)
            elif self._is_founded_soon():
                return
        except MlflowException:
            theirs = client.get_experiment_by_name(self._experiment)
            if theirs is None:
                raise
            self._experiment_id = theirs.experiment_id
            self._require_active(theirs, client)
            if self._is_founded_soon():
                return
        client.set_experiment_tag(
            self.experiment_id, display.NOTE, display.experiment_note(identity, self.link(page=""))
        )
        run_id = self.start("stack history", "workspace", {"format": 1} | identity)
        self.store.put(run_id, ROWS, rows.read_bytes())
        self.finish(run_id, identity["settings"], tags=_hidden({"ready": "yes"}) | display.workspace_tags())

    def _is_founded_soon(self) -> bool:
        """Here the lock has made us wait already; a teammate on a server may be halfway."""
        for _ in range(40 if isinstance(self.store, ServerStore) else 1):
            if self.history().identity:
                return True
            time.sleep(0.25)
        return False

    def _close_abandoned(self) -> None:
        running = [entry for entry in self.history().entries.values() if entry.status == "RUNNING"]
        dead = {entry.run_id for entry in running if not entry.deleted and is_dead(entry.tags["owner"])}
        if not dead:
            return
        history = self.history()  # read again: one may have ended its run in the moment before it exited
        stacks = {stack.run_id: stack for stack in history.stacks[1:]}
        for run_id, entry in history.entries.items():
            if run_id in dead and entry.status == "RUNNING":
                with suppress(HarnessError):  # another process may be tidying the same run
                    if run_id in history.attempts:
                        self.record(history.attempts[run_id])
                    elif run_id in stacks:
                        self._finish_stack(stacks[run_id], history.stacks[0].run_id)
                    else:
                        self.finish(run_id, status="KILLED")

    def start(
        self,
        name: str,
        kind: str,
        record: dict[str, Any] | None = None,
        parent: str | None = None,
    ) -> str:
        ours = {"kind": kind, "owner": this_process()} | (record_tags(record) if record else {})
        tags = _hidden(ours) | {"kind": kind}
        tags |= {"mlflow.parentRunId": parent} if parent else {}
        with self.store.client() as client:
            run_id = client.create_run(self.experiment_id, None, tags, name[:240]).info.run_id
        self._unfinished.add(run_id)
        return str(run_id)

    def log(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Metrics | None = None,
        tags: Mapping[str, str] | None = None,
        step: int = 0,
    ) -> None:
        """One transaction. A list of values is one metric over steps."""
        with self.store.client() as client:
            from mlflow.entities import Metric, Param, RunTag

            now = int(time.time() * 1000)
            series = {_key(name): values for name, values in (metrics or {}).items() if values is not None}
            client.log_batch(
                run_id,
                [
                    Metric(name, value, now, step + offset)
                    for name, values in series.items()
                    for offset, value in enumerate(values if isinstance(values, Sequence) else [values])
                ],
                [
                    Param(name, value)
                    for name, value in {_key(name): str(value)[:6000] for name, value in (params or {}).items()}.items()
                ],
                [RunTag(name, value[:8000]) for name, value in (tags or {}).items()],
                synchronous=True,
            )

    def finish(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Metrics | None = None,
        tags: Mapping[str, str] | None = None,
        status: str = "FINISHED",
    ) -> None:
        if params or metrics or tags:
            self.log(run_id, params, metrics, tags)
        with self.store.client() as client:
            client.set_terminated(run_id, status)
        self._unfinished.discard(run_id)

    def record(self, attempt: Attempt, params: Mapping[str, Any] | None = None) -> None:
        if attempt.verdict:
            self.store.put(attempt.run_id, "verdict.svg", display.picture(attempt).encode())
        tags = _hidden(record_tags(to_record(attempt))) | display.attempt_tags(attempt)
        status = "FINISHED" if attempt.verdict or attempt.given_up else "FAILED"
        self.finish(attempt.run_id, params, display.attempt_metrics(attempt), tags, status)

    def discard(self, run_id: str) -> None:
        tags = _hidden({DISCARDED: "yes"}) | display.discarded_tags()
        self._revived(run_id, lambda: self.log(run_id, tags=tags))

    def commit(self, stack: StackVersion) -> StackVersion | None:
        """The committed version, or None if another was committed on the same parent first.

        A parameter can be written only once, so naming the new run in its parent is the one atomic step.
        """
        run_id = self.start(f"stack v{stack.version}", "stack")
        stack = replace(stack, run_id=run_id)
        self.log(run_id, tags=_hidden(record_tags(to_record(stack))))
        self._unfinished.discard(run_id)  # from here on it may be the stack, and must not be marked as killed
        try:
            self._revived(stack.parent, lambda: self.log(stack.parent, {NEXT: run_id}))
        except HarnessError:
            winner = self.history().entries[stack.parent].next_stack
            if winner is None:
                raise
            if winner != run_id:
                self.finish(run_id, status="KILLED")
                with self.store.client() as client:
                    client.delete_run(run_id)
                return None
        self._finish_stack(stack, self.history().stacks[0].run_id)
        return stack

    def _revived(self, run_id: str, write: Any) -> None:
        """A run that was deleted in the UI refuses writes, so one that the stack needs is restored."""
        try:
            write()
        except HarnessError:
            if not self.history().entries[run_id].deleted:
                raise
            with self.store.client() as client:
                client.restore_run(run_id)
            write()

    def _finish_stack(self, stack: StackVersion, root: str) -> None:
        self._revived(
            root,
            lambda: self.log(
                root, metrics={"stack_score": stack.score, "members": len(stack.members)}, step=stack.version
            ),
        )
        self.finish(stack.run_id, *display.stack_fields(stack))

    def close(self) -> None:
        """Ends the runs that an interruption left open."""
        with suppress(HarnessError, OSError):
            committed = self.history().attempts if self._unfinished else {}
            for run_id in list(self._unfinished):
                if run_id in committed:
                    self.record(committed[run_id])
                else:
                    self.finish(run_id, status="KILLED")


def _hidden(tags: Mapping[str, str]) -> dict[str, str]:
    return {OURS + key: value for key, value in tags.items()}


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. ]", "_", name)[:240]
