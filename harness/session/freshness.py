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
        if not self._tables.train_file.exists():
            earlier = {name for run_id in found for name in self._known.when_last_seen(run_id)}
            if unchecked := sorted(earlier.difference(*found.values())):
                self.doubt = f"The training table isn't here. When last seen, its {examples(unchecked)} had changed."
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
        attempts = [what] if isinstance(what, Attempt) else history.members(what)
        stale = self.stale(attempts, history)
        if not stale:
            return
        columns = sorted({name for names in stale.values() for name in names})
        way_out = "Run `harness refit` to bring the members up to date."
        if isinstance(what, Attempt):
            way_out = self._way_out_for(what, history) or way_out
        elif not what.stale:
            way_out += f" With --version {what.version}, it predicts from the old columns."
        raise UserError(
            f"{examples(columns, 8)} changed or was dropped after the training of {examples(stale, 8)}. {way_out}"
        )

    def _way_out_for(self, attempt: Attempt, history: History) -> str | None:
        """None for a candidate that `refit` would reach."""
        if any(attempt in history.tree(member) for member in history.members()):
            return None
        name, newer = attempt.candidate, history.newer_than(attempt)
        if newer and not self.stale([newer], history):
            return f"Use {newer.candidate}, which has been vetted since."
        return (
            f"`harness write {name}` gives its file. Vet that, and use the name that it gets; or `harness discard "
            f"{name}` first, to keep this one."
        )
