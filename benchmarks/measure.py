"""Timing functions and whole processes, and keeping the figures."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
RESULTS = HERE / "results"


class Bench(ExitStack):
    def __init__(self, name, data, autogluon):
        super().__init__()
        self.name, self._data, self.autogluon, self.rows = name, data, autogluon, []

    @property
    def data(self):
        if self._data is None:
            sys.exit(f"{self.name} needs real tables: pass --data FOLDER.")
        return self._data

    @property
    def has_data(self):
        return self._data is not None

    def scratch(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))

    def report(self, what, **figures):
        self.rows.append({"what": what} | figures)
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in figures.items()
        )
        print(f"{self.name}: {what}: {'  '.join(shown)}", flush=True)
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{self.name}.json").write_text(json.dumps(self.rows, indent=1, default=float))


def timed(function, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


@dataclass(frozen=True)
class Process:
    seconds: float
    gib: float  # the peak over the process and its children, shared pages counted once
    out: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines() if line.startswith("{")]


def python(folder, *arguments, memory=False, code=None):
    """Watching memory costs a little time, so it is asked for only in long runs. `code` is another checkout."""
    started, peak, done = time.perf_counter(), [0], threading.Event()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ({"PYTHONPATH": str(code)} if code else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )

    def watch():
        while not done.wait(0.4):
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak.append(sum(one.memory_full_info().pss for one in [root, *root.children(recursive=True)]))

    if memory:
        threading.Thread(target=watch).start()
    out, err = process.communicate()
    done.set()
    if process.returncode:
        raise RuntimeError(f"{arguments} failed:\n{err[-3000:]}")
    return Process(time.perf_counter() - started, max(peak) / 2**30, out)


def harness(folder, *arguments, memory=False, code=None):
    return python(folder, "-m", "harness", *arguments, "--json", memory=memory, code=code)
