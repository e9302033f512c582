"""Users' own code: running it from a file, hashing it, and sending it by value."""

from harness.usercode.pickling import dumps, for_this_python, has_lost_code, loads
from harness.usercode.running import run_file

__all__ = ["dumps", "for_this_python", "has_lost_code", "loads", "run_file"]
