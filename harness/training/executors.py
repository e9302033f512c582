"""Where jobs run: on this machine's workers, or on a Dask cluster's."""

import threading
import uuid
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.errors import CandidateFailed, HarnessError, UserError
from harness.training.fitting import run_job
from harness.training.jobs import Job
from harness.training.workers import shared_pool


class Executor:
    """One command's jobs on local workers. Closing it ends those that are left."""

    def __init__(self, cores: int | None, time_limit: float | None) -> None:
        self.pool, self.time_limit = shared_pool(cores), time_limit
        self.name, self.cores = uuid.uuid4().hex, self.pool.cores
        self.trials_at_once = 1  # so that a tuning session repeats; spare cores go to the fits as threads
        self.is_caller_busy = (
            False  # then threads leave it a core: each of theirs would wait for the one that it delays
        )
        self._lock, self.interrupted = threading.RLock(), False
        self._open: set[Future[Any]] = set()

    def submit(self, jobs: list[Job], priority: int) -> list[Future[Any]]:
        """Jobs with a lower `priority` go first."""
        with self._lock:
            if self.interrupted:
                raise CancelledError
            futures = self._submit(jobs, priority)
            self._open.update(futures)
        for future in futures:
            future.add_done_callback(self._open.discard)
        return futures

    def _submit(self, jobs: list[Job], priority: int) -> list[Future[Any]]:
        shared = self.cores - self.is_caller_busy
        return self.pool.submit([partial(run_job, job) for job in jobs], priority, self.time_limit, shared)

    def abort(self, futures: list[Future[Any]]) -> None:
        self.pool.abort(futures)

    def interrupt(self) -> None:
        """Ends every job, and takes no more until `resume`. Those who wait for one get a CancelledError."""
        with self._lock:
            self.interrupted = True
            self.abort(list(self._open))

    def resume(self) -> None:
        with self._lock:
            self.interrupted = False

    def close(self) -> None:
        self.interrupt()


class DaskExecutor(Executor):
    """Each Dask worker hands its jobs to a local pool, so crashes and time limits work as they do here."""

    def __init__(self, scheduler: Any, time_limit: float | None) -> None:
        super().__init__(None, time_limit)
        try:
            from distributed import Client
        except ImportError as error:
            raise UserError('Dask is an extra. In the harness checkout, run: pip install ".[dask]"') from error
        self._owns_client = isinstance(scheduler, str)
        try:
            self.client = Client(scheduler, timeout=10, set_as_default=False) if self._owns_client else scheduler
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {scheduler}. Start it, or leave --scheduler out.") from error
        self.cores = max(sum(self.client.nthreads().values()), 1)
        self.trials_at_once = 2 + self.cores // 5
        self._files: dict[Path, str] = {}
        self._remote: dict[Future[Any], Any] = {}

    def _submit(self, jobs: list[Job], priority: int) -> list[Future[Any]]:
        from harness.training.cluster import run_on_worker

        futures = []
        for job in jobs:
            job = replace(job, table=self._shared(job.table), inputs=job.inputs and self._shared(job.inputs))
            remote = self.client.submit(run_on_worker, job, self.time_limit, priority=-priority, pure=False)
            futures.append(self._bridge(remote))
        return futures

    def _shared(self, file: Path) -> Path:
        """Sends a file to every worker, once, and gives its name there."""
        from harness.training.cluster import SharedFile

        if file not in self._files:
            self._files[file] = name = f"harness-{uuid.uuid4().hex}"
            self.client.register_plugin(SharedFile(name, file.read_bytes()), name=name)
        return Path(self._files[file])

    def _bridge(self, remote: Any) -> Future[Any]:
        local: Future[Any] = Future()
        self._remote[local] = remote

        def finish(remote: Any) -> None:
            failure = None
            try:
                result = remote.result()
            except HarnessError as error:
                failure = error
            except BaseException as error:
                failure = CandidateFailed(f"Dask: {error!r}")
            del self._remote[local]
            if not local.set_running_or_notify_cancel():
                return
            if failure:
                local.set_exception(failure)
            else:
                local.set_result(result)

        remote.add_done_callback(finish)
        return local

    def abort(self, futures: list[Future[Any]]) -> None:
        self.client.cancel([remote for future in futures if future.cancel() and (remote := self._remote.get(future))])

    def close(self) -> None:
        super().close()
        while self._files:
            self.client.unregister_worker_plugin(self._files.popitem()[1])
        if self._owns_client:
            self.client.close()
