"""What everything that trains, or is imported, hands to the selector."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """One candidate's OOF predictions: rows × outputs, as probabilities or amounts.

    Rows that no fold validates hold NaN. Ranks, scores and hard labels lie in [0, 1] and aren't `calibrated`.
    """

    oof: np.ndarray
    calibrated: bool = True
