"""`vet`: finds what was asked for, and puts it through the queue."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import UserError
from harness.importing import imports, pairing
from harness.recipes import loading
from harness.session import Session
from harness.vetting.queue import Ended, Queue, Wanted


@dataclass(frozen=True)
class Options:
    """As `Workspace.vet` takes them."""

    all: bool = False
    dry_run: bool = False
    name: str | None = None
    test_predictions: Any = None
    allow_other_folds: bool = False
    trust: bool = False
    scale: str | None = None


def vet(session: Session, candidates: Sequence[Any], options: Options) -> Iterator[Ended]:
    """Each attempt as it ends, with the error that ended it if there was one. The others go on."""
    wanted = _gather(session, candidates, options)
    session.freshness.warn_of_stale_members(session.ledger.history())
    with Queue(session, options.dry_run, options.trust, passes_over=options.all) as queue:
        yield from queue.run(wanted)


def _gather(session: Session, candidates: Sequence[Any], options: Options) -> list[Wanted]:
    """Loads everything first, so that a mistake in any of it changes nothing."""
    root, checks = session.root, (options.allow_other_folds, options.scale)
    wanted: list[Wanted] = []
    for what in candidates:
        if imports.is_predictions(what):
            wanted.append(imports.Files(options.name or imports.name_of(what), what, options.test_predictions, *checks))
        elif _is_folder(what, root):
            wanted += [imports.Files(*pair, *checks) for pair in pairing.pair_folder(Path(what), _own_tables(session))]
        else:
            wanted.append(loading.load(root, what, options.name))
    if options.all:
        wanted += loading.load_all(root)
    if not wanted:
        raise UserError("Name a candidate, a predictions file or a folder of them, or use --all.")
    if options.test_predictions is not None and not (len(candidates) == 1 and imports.is_predictions(candidates[0])):
        raise UserError("--test-predictions goes with one predictions file. For several, name their folder.")
    if options.scale and not any(isinstance(one, imports.Files) for one in wanted):
        raise UserError("--scale goes with predictions files.")
    return wanted


def _is_folder(what: Any, root: Path) -> bool:
    """A candidate's name comes before a folder's."""
    return (
        isinstance(what, str | os.PathLike) and Path(what).is_dir() and str(what) not in loading.candidate_files(root)
    )


def _own_tables(session: Session) -> set[Path]:
    """The training and test tables, unless they double as predictions files."""
    paths = [path for path in (session.config.train, session.config.test) if path]
    return {(session.root / path).resolve() for path in paths if not imports.names_predictions(path)}
