"""python -m benchmarks [--data FOLDER] [--autogluon PYTHON] [NAME …]"""

import argparse
import importlib
from pathlib import Path

from benchmarks.measure import Bench

SPEED = ("judge", "commands", "imports", "parts", "day", "scale", "shipping", "reading", "growth", "cluster")
ON_REQUEST = (
    "faults",
    "pools",
    "levels",
    "discovery",
    "endgame",
    "starters",
    "real_tables",
    "rounds",
    "tuning",
    "autogluon",
    "ensemble_selection",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=f"Runs {', '.join(SPEED)} by default; on request, {', '.join(ON_REQUEST)}."
    )
    parser.add_argument("names", nargs="*", default=SPEED, help="NAME, or NAME.FUNCTION for one part of it")
    parser.add_argument("--data", type=Path, help="real tables with a manifest.json; pools/ lies beside it")
    parser.add_argument("--autogluon", help="the Python of AutoGluon's own environment")
    arguments = parser.parse_args()
    for name in arguments.names:
        module, _, function = name.partition(".")
        with Bench(name, arguments.data and arguments.data.resolve(), arguments.autogluon) as bench:
            getattr(importlib.import_module(f"benchmarks.{module}"), function or "run")(bench)
