"""Whether the columns that candidates read are still those that they were trained on."""

import warnings
from collections.abc import Iterable
from contextlib import suppress

from harness.core.errors import Damaged, UserError, examples
from harness.core.results import Attempt, StackVersion
from harness.prediction.node import Node
from harness.session.tables import Tables
from harness.session.workshop import Workshop
from harness.storage.history import History


class Freshness:
    """A candidate is stale if a column that any node of its tree reads has changed or been dropped.

    Without a training file to compare with, only dropped columns show. `doubt` then says why, unless the file is
    merely elsewhere.
    """

    def __init__(self, tables: Tables, workshop: Workshop) -> None:
        self._tables, self._workshop, self._known = tables, workshop, tables.known_changes
        self.doubt: str | None = None

    def stale(self, attempts: Iterable[Attempt], history: History) -> dict[str, list[str]]:
        """The changed columns of those that are stale, by name."""
        attempts, found = list(attempts), {}
        for attempt in attempts:
            if attempt.run_id not in self._known.by_run_id:
                with suppress(Damaged):  # whatever needs it will say so
                    nodes = self._workshop.node(attempt, history).walk()
                    found[attempt.run_id] = sorted({name for node in nodes for name in self._changed_columns(node)})
        if found and not self.doubt:
            self._known.add(found)
        changes = self._known.by_run_id | found
        return {one.candidate: changes[one.run_id] for one in attempts if changes.get(one.run_id)}

    def _changed_columns(self, node: Node) -> list[str]:
        if self._tables.train_file.exists() and not self.doubt:
            try:
                return self._tables.changed_columns(node)
            except (UserError, OSError) as error:
                self.doubt = f"The members' columns can't be checked against the training table. {error}"
        return self._tables.dropped(node.columns)

    def warn_of_stale_members(self, history: History) -> None:
        """For commands that reach verdicts, and so can go on."""
        for name, columns in self.stale(history.members(), history).items():
            warnings.warn(
                f"The member {name} was trained on {examples(columns)}, which changed since. Verdicts are against it "
                "as it was, and the stack won't predict, until you run `harness refit`.",
                stacklevel=2,
            )

    def require_fresh(self, what: StackVersion | Attempt, history: History) -> None:
        """Refuses a stack version with a stale member, or a stale candidate."""
        if isinstance(what, Attempt):
            attempts, way_out = [what], "Vet it again or, for a member, run `harness refit`."
        else:
            attempts, way_out = history.members(what), "Run `harness refit` to bring the members up to date."
            sound = [stack for stack in history.stacks if stack.members and not stack.stale]
            if sound:
                way_out += f" With --version {sound[-1].version}, that version predicts from the old columns."
        if stale := self.stale(attempts, history):
            columns = sorted({name for names in stale.values() for name in names})
            raise UserError(
                f"{examples(columns, 8)} changed or was dropped after the training of {examples(stale, 8)}. {way_out}"
            )
