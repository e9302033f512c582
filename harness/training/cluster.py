"""What runs inside a Dask worker."""

import multiprocessing
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker

from harness.core.files import write_whole
from harness.training.fitting import run_job
from harness.training.jobs import Job, shared_work
from harness.training.workers import shared_pool


class SharedFile(WorkerPlugin):
    """As a plugin, a file reaches each worker once, and also those that join or restart later."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self.content = name, content

    def setup(self, worker: Any) -> None:
        write_whole(Path(worker.local_directory, self.name), self.content)
        self.content = b""

    def teardown(self, worker: Any) -> None:
        Path(worker.local_directory, self.name).unlink(missing_ok=True)
        shutil.rmtree(shared_work(Path(worker.local_directory, self.name)), ignore_errors=True)


def run_on_worker(job: Job, time_limit: float | None) -> Any:
    worker = get_worker()
    multiprocessing.current_process().daemon = False  # a daemon may have no children; ours die with it anyway
    folder = Path(worker.local_directory)
    fit = partial(run_job, replace(job, table=folder / job.table, inputs=job.inputs and folder / job.inputs))
    return shared_pool(worker.state.nthreads).submit([fit], 0, time_limit, shared=1)[0].result()
