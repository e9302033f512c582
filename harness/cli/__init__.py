"""The command line: options in, `Workspace` called, results printed."""

import atexit
import errno
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from harness.cli.commands import harness
from harness.cli.printing import printable
from harness.core.errors import HarnessError, UserError


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(printable(f"Warning: {message}"), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when the job was done, 2 for the user's mistake, and 1 for anything else."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage; sweeping them costs a fifth of start-up
    atexit.register(gc.freeze)  # or the last sweeps go through all that MLflow has loaded, which takes a second
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # ends runs and workers as Ctrl-C does
    try:
        harness(arguments, prog_name="harness")
    except HarnessError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = (
            " The stack is whole. Make room, as with `harness disk --free`, and run the same command again."
            if full
            else ""
        )
        print(f"Error: {error}.{way_out}", file=sys.stderr)
        sys.exit(1 if full or not error.filename else 2)
