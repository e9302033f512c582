"""`disk` and `ui`: looking after a workspace, and opening its MLflow UI."""

import os
import shutil
import socket
import sys
from pathlib import Path

from harness.config import read_config
from harness.core.cache import Cache, folder_size
from harness.core.errors import UserError
from harness.storage.ledger import Ledger
from harness.storage.local import DATABASE
from harness.storage.store import NO_TELEMETRY

_UNUSED_FEATURES = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")


def disk(root: Path, free: bool) -> dict[str, int]:
    """Bytes in use. Only the cache is ever freed: members, and the parts of blends, live in the record."""
    read_config(root)
    cache = Cache(root).folder
    freed = folder_size(cache) if free else 0
    if free:
        shutil.rmtree(cache, ignore_errors=True)
    files = [root / DATABASE, root / "optuna.log"]
    record = folder_size(root / "mlruns") + sum(file.stat().st_size for file in files if file.exists())
    return {"record": record, "cache": folder_size(cache), "freed": freed}


def ui_command(ledger: Ledger, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment of MLflow's own server on this workspace, bound to this machine alone."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise UserError(f"Port {port} can't be used ({error}). Choose another with --port.") from error
    store = ["--backend-store-uri", f"sqlite:///{ledger.root / DATABASE}"]
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *store,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    return command, os.environ | NO_TELEMETRY | dict.fromkeys(_UNUSED_FEATURES, "false")
