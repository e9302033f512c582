"""A team's store: an MLflow tracking server."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.cache import Cache
from harness.core.errors import UserError
from harness.storage.store import FORMAT_TAG, NAME_TAG, NEXT, OURS, Entry, Experiment, Store, import_mlflow

PAGE = 1000


class ServerStore(Store):
    """MLflow itself takes credentials from MLFLOW_TRACKING_USERNAME, _PASSWORD or _TOKEN."""

    def __init__(self, address: str, cache: Cache) -> None:
        super().__init__()
        self.address = self.page = address.rstrip("/")
        self._cache = cache

    def _open(self) -> Any:
        # Left to its defaults, MLflow retries a dead server for four minutes.
        patience = {"MAX_RETRIES": "2", "BACKOFF_FACTOR": "1", "BACKOFF_JITTER": "0", "TIMEOUT": "30"}
        for name, value in patience.items():
            os.environ.setdefault(f"MLFLOW_HTTP_REQUEST_{name}", value)
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        return import_mlflow().MlflowClient(self.address, self.address)

    def require_safe_writes(self) -> None:
        """A server too old to say what it runs on is taken to have a database."""
        with self.client():
            from mlflow.utils.credentials import get_default_host_creds
            from mlflow.utils.server_info import SERVER_INFO_STORE_TYPE, fetch_server_info

            info = fetch_server_info(get_default_host_creds(self.address)).data or {}
        if info.get(SERVER_INFO_STORE_TYPE) == "FileStore":
            raise UserError(
                f"The MLflow server at {self.address} keeps its runs in a file store, where two commands could both "
                "commit the same stack version. Start it on a database, as with --backend-store-uri sqlite:///mlflow.db."
            )

    def experiments(self) -> list[Experiment]:
        with self.client() as client:
            from mlflow.entities import ViewType

            search = partial(client.search_experiments, ViewType.ALL, PAGE, f"tags.`{FORMAT_TAG}` LIKE '%'")
            return [Experiment(one.experiment_id, one.name, one.tags.get(NAME_TAG)) for one in _all_pages(search)]

    def entries(self, experiment_id: str) -> list[Entry]:
        kind = f"tags.`{OURS}kind`"
        runs: list[Any] = []
        with self.client() as client:
            from mlflow.entities import ViewType

            for wanted in (f"{kind} != 'trial'", f"{kind} = 'trial' AND attributes.status = 'RUNNING'"):
                order = ["attributes.start_time ASC"]  # so that a run made meanwhile can't shift the pages
                runs += _all_pages(partial(client.search_runs, [experiment_id], wanted, ViewType.ALL, PAGE, order))
        return [_entry(run) for run in runs]

    def _copy(self, run_id: str, name: str) -> Path:
        return self._cache.path(f"run-{run_id}", name)

    def put(self, run_id: str, name: str, content: bytes) -> None:
        """The copy that is uploaded becomes the cached one only once the server has it."""
        copy = self._copy(run_id, name)
        with tempfile.TemporaryDirectory(dir=copy.parent) as folder, self.client() as client:
            Path(folder, name).write_bytes(content)
            client.log_artifact(run_id, str(Path(folder, name)))
            Path(folder, name).replace(copy)

    def fetch(self, run_id: str, name: str) -> Path | None:
        copy = self._copy(run_id, name)
        if copy.exists():
            return copy
        with tempfile.TemporaryDirectory(dir=copy.parent) as folder, self.client() as client:
            if name not in {found.path for found in client.list_artifacts(run_id)}:
                return None
            return Path(client.download_artifacts(run_id, name, folder)).replace(copy)

    def forget(self, run_id: str, name: str) -> None:
        self._copy(run_id, name).unlink(missing_ok=True)


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search(page_token=None)
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _entry(run: Any) -> Entry:
    tags = {key.removeprefix(OURS): value for key, value in run.data.tags.items() if key.startswith(OURS)}
    is_deleted = run.info.lifecycle_stage != "active"
    return Entry(run.info.run_id, run.info.status, is_deleted, run.info.start_time, tags, run.data.params.get(NEXT))
