"""Finding features whose product follows a model's residuals, by a few matrix products."""

from collections.abc import Iterator

import numpy as np

MOST_COLUMNS = 3_000
LINE, BOWL = 0, 1
Term = tuple[tuple[int, int], ...]
"""For each factor, a feature and the probe that showed it."""
_CLOSELY_SEARCHED = 48


def probes(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From ranks between -1 and 1: those, and a bowl, which finds what acts alike at both ends."""
    return line, 1.5 * line**2 - 0.5


def pair_evidence(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each two rows of centred values, how far beyond chance their product follows the residuals."""
    values = values[:MOST_COLUMNS]
    weighted = values * ((residuals - residuals.mean()) / (residuals.std() or 1)).astype(np.float32)
    sums, by_chance = np.abs(weighted @ values.T), np.sqrt(4 * np.log(len(values) + 1)) + 1
    np.fill_diagonal(sums, 0)
    # The spread that independent rows would give rules out most pairs. The rest get their true one.
    squares = np.outer(*(np.einsum("ij,ij->i", it, it) for it in (weighted, values))) / values.shape[1]
    rows = np.flatnonzero((sums > by_chance * np.sqrt(squares)).any(axis=1))
    close, evidence = np.ix_(rows, rows), np.zeros_like(sums)
    evidence[close] = sums[close] / np.sqrt(weighted[rows] ** 2 @ (values[rows] ** 2).T + 1e-30)
    return evidence - by_chance


def promising_terms(lines: np.ndarray, residuals: np.ndarray, used: np.ndarray) -> list[Term]:
    """The strongest first. Bowls are tried only for the features most `used` so far."""
    close = np.sort(np.argsort(-used.astype(np.float32), kind="stable")[:_CLOSELY_SEARCHED]).tolist()
    # A flag's bowl is only its line again.
    curved = [index for index in close if len(np.unique(lines[index, :500])) > 3]
    factors = [*((index, BOWL) for index in curved), *((index, LINE) for index in range(len(lines)))]
    values = np.vstack([probes(lines[curved])[BOWL], lines])
    found = [it for each in residuals for it in _pairs(factors, values, each)]
    # One term for each set of features at a time, since its curves bend to take in much of the others.
    best: dict[frozenset[int], Term] = {}
    for _, term in sorted(found, key=lambda it: -it[0]):
        best.setdefault(frozenset(index for index, _ in term), term)
    return list(best.values())


def _pairs(
    factors: list[tuple[int, int]], values: np.ndarray, residuals: np.ndarray
) -> Iterator[tuple[float, Term]]:
    evidence = np.triu(pair_evidence(values, residuals))
    for first, second in np.argwhere(evidence > 0).tolist():
        if factors[first][0] != factors[second][0]:
            yield round(float(evidence[first, second]), 3), (factors[first], factors[second])
