"""Running a model that is a program of its own and talks through files."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def run_program(name: str, command: Sequence[str], folder: str, product: str) -> bytes:
    """The content of the file `product`. Its absence is a failure too: xLearn exits with 0 on errors."""
    environment = {"USER": "harness", **os.environ}  # xLearn aborts without one
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    made = sorted(Path(folder).glob(product), key=lambda path: (len(path.name), path.name))
    if done.returncode or not made or not made[-1].stat().st_size:
        if done.returncode < 0:
            how = f"was killed by signal {-done.returncode}"
        else:
            how = f"ended with status {done.returncode}"
        raise RuntimeError(f"{name} {how} and left no result: {(done.stdout + done.stderr).strip()[-600:]}")
    return made[-1].read_bytes()


def as_text(values: np.ndarray) -> pa.Array:
    return pa.array(values).cast(pa.large_string())


def glued(*pieces: pa.Array, by: str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, pa.scalar(by, pa.large_string()))


def by_row(tokens: pa.Array, starts: np.ndarray) -> pa.Array:
    """Each row's tokens on one line; `starts` is a CSR matrix's `indptr`."""
    rows = pa.LargeListArray.from_arrays(starts.astype(np.int64), tokens)
    return pc.binary_join(rows, pa.scalar(" ", pa.large_string()))


def write_lines(path: Path, lines: pa.Array, head: str = "") -> None:
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    with path.open("wb") as file:
        file.writelines(
            [head.encode(), pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer(), b"\n"]
        )
