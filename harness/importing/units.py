"""With exposure: whether imported predictions are amounts for each row, or rates per unit of exposure."""

import numpy as np

from harness.core.errors import UserError
from harness.core.target import Labels

LEVEL = 0.25  # how far, in logarithms, an honest model's total may be from the actual one


def are_rates(values: np.ndarray, target: Labels, label: str) -> bool:
    """Told from the totals of the shorter and of the longer rows, which only the right unit matches in both."""
    exposure = target.exposure
    assert exposure is not None
    if np.abs(np.log(exposure)).max() < 0.02:
        return False  # the two are the same
    shorter = exposure < exposure.mean()
    halves = [half for half in (shorter, ~shorter) if target.y[half].sum() > 0]
    actual = np.array([target.y[half].sum() for half in halves])
    noise = np.array([np.sqrt(np.square(target.y[half] - target.y[half].mean()).sum()) for half in halves]) / actual

    def misses(amounts: np.ndarray) -> np.ndarray:
        totals = np.array([amounts[half].sum() for half in halves])
        return np.abs(np.log(np.maximum(totals, 1e-300) / actual))

    as_amounts, as_rates = misses(values), misses(values * exposure)
    for is_rate, own, other in ((False, as_amounts, as_rates), (True, as_rates, as_amounts)):
        errors = np.hypot(noise, 0.05)
        lead = np.sum((other / errors) ** 2 - (own / errors) ** 2)
        if len(halves) and (own < LEVEL + 2 * noise).all() and lead > 9:
            return is_rate
    raise UserError(
        f"{label} could hold each row's amount or a rate per unit of exposure: it totals {values.sum():,.6g} as "
        f"amounts and {(values * exposure).sum():,.6g} as rates, and the labels total {target.y.sum():,.6g}. "
        "Say which with --scale amount or --scale rate."
    )


def require_same(
    kind: str, oof: np.ndarray, target: Labels, test: np.ndarray, test_exposure: np.ndarray | None, label: str
) -> None:
    """Refuses test predictions whose mean rate matches the OOF predictions' only in the other unit."""
    if target.exposure is None or test_exposure is None or len(test) < 20:
        return

    def mean_rates(values: np.ndarray, exposure: np.ndarray) -> dict[str, float]:
        return {"rate": values[:, 0] @ exposure / exposure.sum(), "value": values.sum() / exposure.sum()}

    expected, found = mean_rates(oof, target.exposure)[kind], mean_rates(test, test_exposure)
    misses = {unit: abs(np.log(max(rate / expected, 1e-300))) for unit, rate in found.items()} if expected > 0 else {}
    other = "value" if kind == "rate" else "rate"
    if misses and misses[kind] > LEVEL and misses[other] < misses[kind] / 3:
        names = {"rate": "rates per unit of exposure", "value": "amounts"}
        raise UserError(
            f"{label} seems to hold {names[other]}, and its OOF file {names[kind]}. Save both the same way."
        )
