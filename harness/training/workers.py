"""Worker processes on this machine. Each has an executor of its own, so that one can be killed alone."""

import gc
import heapq
import itertools
import multiprocessing.util
import os
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import loky

from harness.core.errors import CandidateFailed

IDLE_SECONDS = 300
# A job asks for more threads by itself. Left alone, every library in every worker would take all cores.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1"
) | {"PJRT_NPROC": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

# Waiting threads soon sleep. Spinning as long as OpenMP would, two commands on the same cores all but stop each other.
_SHORT_SPIN = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "300")}


def _start_worker(parent: int, folder: str) -> None:
    gc.set_threshold(100_000)  # as in the command line: it speeds up imports
    os.dup2(2, 1)  # what a model prints must not reach the results on standard output
    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C goes to the parent alone, and RGF's and xLearn's processes can be killed as a group
    tempfile.tempdir = folder
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 2**60  # it would take our caches for a leak, and restart us

    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        shutil.rmtree(folder, ignore_errors=True)
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _import(*modules: str) -> None:
    for module in modules:
        __import__(module)


class _Worker:
    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="harness-")
        arguments = (os.getpid(), self.folder)
        self.executor = loky.ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_start_worker, initargs=arguments, env=_ONE_THREAD | _SHORT_SPIN
        )
        self.ready = self.executor.submit(_import, "harness.training.fitting")
        self.alive, self.aborted = True, False

    def kill(self) -> None:
        self.alive = False
        with suppress(Exception):  # it may be dead, or being killed by another thread
            self.executor.shutdown(kill_workers=True)
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(order=True)
class _Task:
    priority: int
    serial: int
    function: Callable[..., Any] = field(compare=False)
    threads: int = field(compare=False)
    time_limit: float | None = field(compare=False)
    future: Future[Any] = field(default_factory=Future, compare=False)


class Pool:
    """Hands out cores, never more than there are."""

    def __init__(self, cores: int) -> None:
        self.cores = self._free = cores
        self._waiting: list[_Task] = []
        self._idle: list[_Worker] = []
        self._running: dict[Future[Any], _Worker] = {}
        self._lock, self._serial = threading.Lock(), itertools.count()
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")  # an idle one, as work arrived
        threading._register_atexit(self.close)  # type: ignore[attr-defined]  # before loky waits for its workers
        multiprocessing.util.Finalize(self, self.close, exitpriority=100)  # the same, inside a Dask worker

    def warm(self, count: int) -> None:
        """Starts workers now, so that they import while the table loads."""
        with self._lock:
            self._idle += [_Worker() for _ in range(min(count, self.cores) - len(self._idle) - len(self._running))]

    def submit(
        self, functions: list[Callable[[int], Any]], priority: int, time_limit: float | None, shared: int
    ) -> list[Future[Any]]:
        """Each function is called with its number of threads. A last, short wave shares out `shared` cores."""
        short = len(functions) % self.cores
        wishes = [1] * (len(functions) - short) + [max(shared // max(short, 1), 1)] * short
        with self._lock:
            tasks = [_Task(priority, next(self._serial), *pair, time_limit) for pair in zip(functions, wishes)]
            for task in tasks:
                heapq.heappush(self._waiting, task)
            self._dispatch()
        return [task.future for task in tasks]

    def _dispatch(self) -> None:
        while self._waiting:
            task = self._waiting[0]
            threads = min(task.threads, max(self.cores // len(self._waiting), 1))
            if threads > self._free and not task.future.cancelled():
                return
            heapq.heappop(self._waiting)
            if task.future.set_running_or_notify_cancel():
                self._free -= threads
                self._running[task.future] = worker = self._idle.pop() if self._idle else _Worker()
                threading.Thread(target=self._run, args=(task, worker, threads), daemon=True).start()

    def _run(self, task: _Task, worker: _Worker, threads: int) -> None:
        result: Any = None
        failure: BaseException | None = None
        try:
            worker.ready.result()
            result = worker.executor.submit(task.function, threads).result(task.time_limit)
        except TimeoutError:
            worker.kill()
            failure = CandidateFailed(f"A fit took longer than the time limit of {task.time_limit:g} s.")
        except loky.BrokenProcessPool as error:
            worker.kill()
            how = str(error).rpartition("exit codes of the workers are ")[2].partition("\n")[0]
            failure = CandidateFailed(f"Its process crashed, or was killed for lack of memory: {how}", str(error))
        except BaseException as error:
            failure = error
        with self._lock:
            failure = CancelledError() if failure and worker.aborted else failure
            self._free += threads
            del self._running[task.future]
            self._idle += [worker] if worker.alive else []
            self._dispatch()
        task.future.set_exception(failure) if failure else task.future.set_result(result)

    def abort(self, futures: Iterable[Future[Any]]) -> None:
        """Cancels these jobs, and kills the workers of those that have begun."""
        with self._lock:
            busy = [self._running[future] for future in futures if not future.cancel() and future in self._running]
            for worker in busy:
                worker.alive, worker.aborted = False, True
            self._dispatch()
        for worker in busy:
            worker.kill()

    def close(self) -> None:
        self.abort([task.future for task in list(self._waiting)] + list(self._running))
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()


@cache
def shared_pool(cores: int | None = None) -> Pool:
    """One pool for the process, so that a notebook's next `vet` finds its workers warm."""
    return Pool(cores or loky.cpu_count())
