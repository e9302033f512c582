"""`vet`: trains candidates side by side, and judges them in the order given."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from tqdm import tqdm

from harness.core.errors import CandidateFailed, HarnessError, NotApplicable, UserError, examples
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.importing import imports, pairing, witnesses
from harness.recipes import loading
from harness.recipes.blends import Blend
from harness.recipes.candidate import Candidate
from harness.recipes.loading import Named
from harness.session import Session
from harness.vetting import verdicts
from harness.workflows import blends
from harness.workflows.submissions import Applicant, changed_columns, to_train

Outcome = tuple[Attempt, HarnessError | None]


@dataclass(frozen=True)
class Options:
    all: bool = False
    dry_run: bool = False
    name: str | None = None
    test_predictions: Any = None
    allow_other_folds: bool = False
    trust: bool = False
    scale: str | None = None


def gather(session: Session, wanted: Sequence[Any], options: Options) -> list[Named | imports.Files]:
    """Loads everything first, so that a mistake in any of it changes nothing."""
    root, config = session.root, session.config
    checks = (options.allow_other_folds, options.trust, options.scale)
    found: list[Named | imports.Files] = []
    for what in wanted:
        if imports.is_predictions(what):
            found.append(imports.Files(options.name or imports.name_of(what), what, options.test_predictions, *checks))
        elif (
            isinstance(what, str | os.PathLike)
            and Path(what).is_dir()
            and str(what) not in loading.candidate_files(root)
        ):
            tables = {
                (root / path).resolve()
                for path in (config.train, config.test)
                if path and not imports.names_predictions(path)
            }
            found += [imports.Files(*pair, *checks) for pair in pairing.pair_folder(Path(what), tables)]
        else:
            found.append(what if isinstance(what, Named) else loading.load(root, what, options.name))
    found += loading.load_all(root) if options.all else []
    if not found:
        raise UserError("Name a candidate, a predictions file or a folder of them, or use --all.")
    if options.test_predictions is not None and not (len(wanted) == 1 and imports.is_predictions(wanted[0])):
        raise UserError("--test-predictions goes with one predictions file. For several, name their folder.")
    if options.scale and not any(isinstance(item, imports.Files) for item in found):
        raise UserError("--scale goes with predictions files.")
    return found


class Trainer:
    """Trains submissions on background threads; the earlier ones get the workers first."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.progress: dict[str, tuple[int, ...]] = {}  # key → fits done, and in all
        self.width = max(2, -(-session.executor.cores // len(session.data.folds)) + 1)
        self._started: WeakValueDictionary[str, Future[Predictions]] = WeakValueDictionary()
        self._threads, self._count = ThreadPoolExecutor(self.width), 0

    def start(self, submission: Applicant) -> Future[Predictions]:
        training, key = submission.training, submission.attempt.key
        assert training is not None
        training.priority = self._count = self._count + 1
        earlier = self.session.ledger.history().judged(key)

        def train() -> Predictions:
            if earlier:
                return self.session.predictions(earlier)
            return training.predictions(progress=lambda *counts: self.progress.update({key: counts}))

        future = self._started.get(key) or self._threads.submit(train)
        self._started[key] = future
        return future

    def wait(self, submission: Applicant, future: Future[Predictions]) -> None:
        """Shows progress. The run is opened once a fit has succeeded, so a mere mistake leaves none."""
        key = submission.attempt.key
        with tqdm(
            desc=submission.attempt.candidate,
            unit="fit",
            leave=False,
            disable=None if "ipykernel" not in sys.modules else False,
            delay=0.3,
        ) as bar:
            while not wait([future], 0.2).done:
                if key in self.progress:
                    verdicts.begin(self.session, submission)
                    done, bar.total = self.progress[key]
                    bar.update(done - bar.n)
        submission.predictions = future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def preload_record(session: Session) -> None:
    """Loads MLflow while the folds train. Whatever goes wrong here is met again at the first write."""

    def load() -> None:
        with suppress(HarnessError, OSError), session.ledger.store.client():
            pass

    threading.Thread(target=load).start()


def warn_of_changed_members(session: Session) -> None:
    history = session.ledger.history()
    for member in history.stack.members:
        if history.attempts[member.run_id].origin == "trained" and (
            changed := changed_columns(session, session.recipe(member.run_id))
        ):
            warnings.warn(
                f"The member {member.name} was trained on {examples(changed)}, which changed since. It expects the "
                f"old values in new rows. Vet it again, then `harness remove {member.name}`.",
                stacklevel=2,
            )


def vet(session: Session, wanted: Sequence[Any], options: Options) -> Iterator[Outcome]:
    """Each attempt as it ends, with the error that ended it if there was one. The others go on."""
    items = gather(session, wanted, options)
    trainer = Trainer(session) if any(isinstance(item, Named) for item in items) else None
    warn_of_changed_members(session)
    plans: list[Any] = []
    for item in items:
        try:
            plans.append(
                to_train(session, item) if isinstance(item, Named) and isinstance(item.recipe, Candidate) else item
            )
        except UserError as error:
            if not options.all:
                raise type(error)(f"{item.name}: {error}") from error
            plans.append(error)
    history = session.ledger.history()
    futures = {
        place: trainer.start(plan) for place, plan in enumerate(plans) if trainer and isinstance(plan, Applicant)
    }
    if any(not isinstance(plan, Applicant) or not history.judged(plan.attempt.key) for plan in plans):
        preload_record(session)
    known = {attempt.candidate: attempt.key for attempt in history.attempts.values()}
    keys = [
        plan.attempt.key if isinstance(plan, Applicant) else known.get(item.name, "")
        for item, plan in zip(items, plans)
    ]
    try:
        for place, (item, plan) in enumerate(zip(items, plans)):
            plans[place] = None  # its predictions needn't outlive its verdict
            try:
                if isinstance(plan, imports.Files):
                    plan = _imported(session, plan, items[place + 1 :])
                yield from _vet_one(
                    session, plan, options.dry_run, set(keys[place + 1 :]), trainer, futures.pop(place, None)
                )
            except (UserError, CandidateFailed) as error:
                passed_over = options.all and isinstance(error, NotApplicable)
                if isinstance(plan, Applicant) and (isinstance(error, CandidateFailed) or plan.attempt.run_id):
                    yield verdicts.fail(session, plan, error), error
                else:
                    yield Attempt(item.name, error=str(error)), None if passed_over else error
    finally:
        if trainer:
            trainer.close()


def _imported(session: Session, files: imports.Files, later: Sequence[Any]) -> list[Applicant]:
    """A file's models, each checked against other candidates' test predictions, those of `later` files too."""
    submissions = imports.submissions(session, files)

    def still_to_come() -> Iterator[Applicant]:
        yield from submissions
        for other in later:
            if isinstance(other, imports.Files) and other.test is not None:
                with suppress(UserError):  # it is reported in its turn
                    yield from imports.submissions(session, other)

    for submission in submissions:
        if submission.recipe["test"] and not files.trusted:
            witnesses.cross_check(session, submission, still_to_come())
    return submissions


def _vet_one(
    session: Session,
    plan: Any,
    dry_run: bool,
    later: set[str],
    trainer: Trainer | None,
    future: Future[Predictions] | None,
) -> Iterator[Outcome]:
    if isinstance(plan, UserError):
        raise plan
    needed: list[Outcome] = []
    if isinstance(plan, list):
        submissions = plan
    elif isinstance(plan, Named):
        make = blends.blend if isinstance(plan.recipe, Blend) else blends.neutralized
        submissions = [make(session, plan, lambda name: _part(session, plan, name, needed))]
    else:
        submissions = [plan]
    yield from needed
    for place, submission in enumerate(submissions):
        following = later | {other.attempt.key for other in submissions[place + 1 :]}
        attempt = verdicts.standing(session, session.ledger.history(), submission, dry_run, following)
        if attempt is None:
            if trainer and future:
                trainer.wait(submission, future)
            attempt = verdicts.conclude(session, submission, dry_run)
        yield attempt, None


def _part(session: Session, whole: Named, name: str, needed: list[Outcome]) -> Attempt:
    """A blend's part as its file is now. One that was never vetted gets a dry run, which is added to `needed`."""
    if name not in loading.candidate_files(session.root):
        return session.ledger.history().named(name)
    if name == whole.name or name in whole.inside:
        raise UserError(f"{whole.name} is made of itself, through {name}.")
    named = replace(loading.load(session.root, name), inside=(*whole.inside, whole.name))
    if isinstance(named.recipe, Candidate) and (
        known := session.ledger.history().judged(session.cross_validation(named.recipe).key)
    ):
        return known
    *_, (attempt, error) = outcomes = list(vet(session, [named], Options(dry_run=True)))
    if error:
        raise error
    needed += [outcome for outcome in outcomes if not outcome[0].repeated]
    return attempt
