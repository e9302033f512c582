"""Training several applicants side by side, while verdicts are reached one at a time."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from weakref import WeakValueDictionary

from tqdm import tqdm

from harness.core.errors import Damaged, HarnessError
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.prediction.node import Applicant
from harness.session import Session
from harness.training.crossval import CrossValidation
from harness.vetting import verdicts


class Trainer:
    """Each applicant waits for its fits on a thread of its own. The earlier ones get the workers first."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._started: WeakValueDictionary[str, Future[Predictions]] = WeakValueDictionary()
        self._threads: ThreadPoolExecutor | None = None
        self._count = 0

    @property
    def width(self) -> int:
        """How many applicants it takes to keep every core busy."""
        cores, folds = self._session.workshop.executor.cores, len(self._session.tables.data.folds)
        return max(2, -(-cores // folds) + 1)

    def start(
        self, applicant: Applicant, is_urgent: bool = False, trial: Callable[[CrossValidation], None] | None = None
    ) -> Future[Predictions]:
        """Its predictions: from the record, if it has been judged before. An urgent one doesn't wait for a thread.

        `trial` is called first, on that thread. It may train some folds, and raise to stop there.
        """
        training, key = applicant.training, applicant.attempt.key
        assert training is not None
        earlier = self._session.ledger.history().judged(key)

        def train() -> Predictions:
            if earlier:
                with suppress(Damaged):
                    return self._session.artifacts.predictions(earlier)
            if trial:
                trial(training)
            return training.predictions()

        future = self._started.get(key)
        if future is None:
            self._count += 1
            training.priority = 0 if is_urgent else self._count
            self._threads = self._threads or ThreadPoolExecutor(self.width)
            threads = ThreadPoolExecutor(1) if is_urgent else self._threads
            self._started[key] = future = threads.submit(train)
        return future

    def finish(self, applicant: Applicant, future: Future[Predictions] | None = None) -> None:
        """Gives the applicant its predictions, and shows progress meanwhile.

        Its run is opened once a fit has succeeded, so that a mere mistake leaves none.
        """
        training = applicant.training
        if training is None or applicant.predictions is not None:
            return
        future = future or self.start(applicant, is_urgent=True)
        is_hidden = False if "ipykernel" in sys.modules else None  # None: unless this is a terminal
        with tqdm(desc=applicant.attempt.candidate, unit="fit", leave=False, disable=is_hidden, delay=0.3) as bar:
            while not wait([future], 0.2).done:
                if training.fits_done:
                    verdicts.begin(self._session, applicant)
                    bar.total = training.fits_wanted
                    bar.update(training.fits_done - bar.n)
        applicant.predictions = future.result()

    def mend(self, earlier: Attempt, applicant: Applicant, future: Future[Predictions] | None = None) -> None:
        """If a recorded attempt's files are damaged, writes them again from an applicant with the same key."""
        artifacts = self._session.artifacts
        if artifacts.is_whole(earlier):
            return
        if applicant.predictions is None:
            applicant.predictions = (future or self.start(applicant, is_urgent=True)).result()
        artifacts.save(earlier.run_id, applicant.predictions, applicant.make_node().stored())

    def preload_record(self) -> None:
        """Loads MLflow while the folds train. Whatever goes wrong here is met again at the first write."""

        def load() -> None:
            with suppress(HarnessError, OSError), self._session.ledger.store.client():
                pass

        threading.Thread(target=load).start()

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
