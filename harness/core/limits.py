"""The largest inputs that are taken. Anything past them is refused before work starts."""

from harness.core.errors import UserError

MOST = {"rows": 50_000_000, "columns": 10_000, "classes": 100, "members": 200, "folds": 100}
MEMORY_SHARE = 0.25  # of the machine, for one matrix: several workers hold one each, and libraries copy it

_WAY_OUT = {
    "rows": "Train on a sample.",
    "columns": "Leave some out of the file.",
    "classes": "If the target is an amount, use --task regression; otherwise merge the rare classes.",
    "members": "Make room with `harness curate --max-members N`.",
    "folds": "Use fewer.",
}


def check(what: str, count: int) -> None:
    if count > MOST[what]:
        raise UserError(f"{count:,} {what} are more than the limit of {MOST[what]:,}. {_WAY_OUT[what]}")


def check_memory(what: str, rows: int, width: float, bytes_per_cell: int = 4) -> None:
    import psutil

    needed, allowed = rows * width * bytes_per_cell, psutil.virtual_memory().total * MEMORY_SHARE
    if needed > allowed:
        raise UserError(
            f"{what} needs {needed / 2**30:.1f} GiB for {rows:,} rows × {width:,.0f} columns, and the limit "
            f"on this machine is {allowed / 2**30:.1f} GiB. Encode fewer columns, or use a narrower encoder "
            "such as encoders.Target()."
        )
