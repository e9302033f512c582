"""Users' own code: running it from a file, hashing it, and sending it by value."""

from harness.usercode.pickling import dumps, loads
from harness.usercode.running import run_file

__all__ = ["dumps", "loads", "run_file"]
