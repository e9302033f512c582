"""SIGKILL at random moments of `vet`, `tune` and `curate`."""

import random
import shutil
import subprocess
import sys
import time

from benchmarks.tables import porto_like
from harness import Workspace

COMMANDS = {
    "vet": ["vet", "logistic_base", "lightgbm_base", "logistic_splines"],
    "tune": ["tune", "logistic_splines", "--trials", "4"],
    "curate": ["curate"],
}


def _start(folder, command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "harness", *COMMANDS[command]], cwd=folder, **quiet)


def _outcome(folder):
    status = Workspace(folder).status()
    return (status.version, [(member.name, round(member.weight, 4)) for member in status.members], status.vetted)


def prepare(folder, command):
    """A workspace to copy, what an undisturbed run ends in, and how long that takes."""
    table = porto_like(1500, rate=0.3, strength=3).iloc[:, :14]
    template = Workspace.init(table, "target", id="id", folds=3, path=folder / "template")
    if command != "vet":  # `vet` starts from nothing, so it can be killed while it makes the database
        template.vet(COMMANDS["vet"][2:] if command == "curate" else ["lightgbm_base"])
        template.disk(free=True)
    started = time.time()
    assert _start(shutil.copytree(template.root, folder / "undisturbed"), command).wait() == 0
    return template.root, _outcome(folder / "undisturbed"), time.time() - started


def survives_kill(template, folder, command, delay, expected):
    """None, or what went wrong."""
    process = _start(shutil.copytree(template, folder), command)
    time.sleep(delay)
    committed = {attempt.run_id for attempt in Workspace(folder).status().attempts}
    process.kill()
    process.wait()
    if not committed <= {attempt.run_id for attempt in Workspace(folder).status().attempts}:
        return "a committed verdict was lost"
    if _start(folder, command).wait():
        return "running again failed"
    return None if _outcome(folder) == expected else f"ended in {_outcome(folder)}, not {expected}"


def run(bench, kills=200):
    rng = random.Random(0)
    for command, share in (("vet", 0.4), ("tune", 0.3), ("curate", 0.3)):
        folder = bench.scratch()
        template, expected, seconds = prepare(folder, command)
        faults = []
        for number in range(round(kills * share)):
            faults.append(
                survives_kill(template, folder / str(number), command, rng.uniform(0.1, 1) * seconds, expected)
            )
        bench.report(f"SIGKILL during {command}", kills=len(faults), faults=[fault for fault in faults if fault])
