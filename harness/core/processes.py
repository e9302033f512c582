"""Naming a process, so that another can tell whether it is still at work."""

import socket
from typing import Any


def this_process() -> str:
    import psutil

    process = psutil.Process()
    return f"{socket.gethostname()}:{process.pid}:{_started(process):.0f}"


def _started(process: Any) -> float:
    """It tells a process from a later one with its number. Counted from boot, it ignores the clock."""
    import psutil

    return float(process.create_time() - psutil.boot_time())


def is_here(owner: str) -> bool:
    """Whether the process so named ran on this machine."""
    return owner.rsplit(":", 2)[0] == socket.gethostname()


def is_dead(owner: str) -> bool:
    """Only a process on this machine can be known to have died."""
    import psutil

    if not is_here(owner):
        return False
    _, pid, started = owner.rsplit(":", 2)
    try:
        process = psutil.Process(int(pid))
        return process.status() == psutil.STATUS_ZOMBIE or abs(_started(process) - int(started)) > 2.5
    except psutil.NoSuchProcess:
        return True
