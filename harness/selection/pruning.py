"""Dropping members one by one, while the rest reproduce a fit by least squares."""

import numpy as np

from harness.selection.stack import regularized

NEGLIGIBLE = 0.5  # a change in the fit of this chi-square is well within its own noise
CLEAR = 4.0  # and one of this is beyond it


def prune(fit: np.ndarray, gram: np.ndarray, intercepts: int, most: int, dispersion: float) -> list[int]:
    """The places among the members of those that stay, largest weight first.

    `fit` has the intercepts first. `gram` is its Hessian, and `dispersion` turns a change in loss into a chi-square.
    """
    gram = regularized(gram) / dispersion
    kept = _after_swaps(fit, gram, intercepts, _after_drops(fit, gram, intercepts, most))
    weights = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept] @ fit)[intercepts:]
    return (kept[intercepts:][np.argsort(-weights, kind="stable")] - intercepts).tolist()


def _after_drops(fit: np.ndarray, gram: np.ndarray, intercepts: int, most: int) -> np.ndarray:
    """Each drop updates the inverse, so that it is worked out only once."""
    kept, weights, inverse = np.arange(len(fit)), fit.copy(), np.linalg.inv(gram)
    lost = 0.0
    while len(kept) > intercepts + 1:
        costs = (weights**2 / inverse.diagonal())[intercepts:]
        if len(costs) <= most and lost + costs.min() > NEGLIGIBLE:
            break
        lost += costs.min()
        # The last takes the dropped one's place, so that nothing else need move.
        pair, swapped = [intercepts + costs.argmin(), -1], [-1, intercepts + costs.argmin()]
        kept[pair], weights[pair] = kept[swapped], weights[swapped]
        inverse[pair] = inverse[swapped]
        inverse[:, pair] = inverse[:, swapped]
        shift = inverse[:-1, -1] / inverse[-1, -1]
        kept, weights = kept[:-1], weights[:-1] - shift * weights[-1]
        inverse[:-1, :-1] -= np.outer(shift, inverse[-1, :-1])
        inverse = inverse[:-1, :-1]
    return np.sort(kept)


def _after_swaps(fit: np.ndarray, gram: np.ndarray, intercepts: int, kept: np.ndarray) -> np.ndarray:
    """An early drop can be regretted: the mean of two members is redundant until only one of the three may stay.

    Each swap lowers the loss by more than `CLEAR`, so they come to an end.
    """
    wanted = gram @ fit
    while len(dropped := np.setdiff1d(np.arange(len(fit)), kept)):
        inverse, across = np.linalg.inv(gram[np.ix_(kept, kept)]), gram[np.ix_(kept, dropped)]
        weights, overlap = inverse @ wanted[kept], inverse @ across
        # With each dropped one back in, as a column: its own weight, and the cost of dropping each of the others.
        own_part = gram.diagonal()[dropped] - (across * overlap).sum(axis=0)
        own_weight = (wanted[dropped] - weights @ across) / own_part
        others = (weights[:, None] - overlap * own_weight) ** 2 / (inverse.diagonal()[:, None] + overlap**2 / own_part)
        gains = own_weight**2 * own_part - others[intercepts:]
        if not gains.max() > CLEAR:
            break
        leaving, returning = np.unravel_index(gains.argmax(), gains.shape)
        kept = np.append(np.delete(kept, intercepts + leaving), dropped[returning])
    return kept
