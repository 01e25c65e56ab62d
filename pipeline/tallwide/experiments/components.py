"""Variance components of a random-effects model, from its cells' sums.

Henderson's first method equates sums of squares with their expectations. It is exact for a balanced design
and starts REML for the others. Intervals invert each sum of squares as a scaled chi-square (Weerahandi).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from tallwide.errors import InputError, listing

_MOST_DENSE_LEVELS = 1_500
_DRAWS = 20_000


@dataclass(frozen=True)
class Components:
    variances: np.ndarray
    """One for each factor, and the residual's last."""
    draws: np.ndarray
    """Plausible values of them, a row for each."""
    levels: list[int]
    method: str


def estimate(
    names: Sequence[str], levels: np.ndarray, counts: np.ndarray, sums: np.ndarray, squares: float
) -> Components:
    codes = [np.unique(it, return_inverse=True)[1] for it in levels]
    cells = np.arange(len(counts))
    # The overall mean comes first, as a factor of one level.
    designs = [sparse.csr_array((np.ones(len(it)), (cells, it))) for it in (np.zeros_like(cells), *codes)]
    sizes, totals = ([it.T @ amounts for it in designs] for amounts in (counts, sums))
    shared = [[first.T @ second.multiply(counts[:, None]) for second in designs] for first in designs]
    observed, expected, freedom = _sums_of_squares(sizes, totals, shared, squares)
    if lacking := [name for name, degrees in zip(names, freedom, strict=False) if degrees < 0.5]:
        raise InputError(
            f"The factor {listing(lacking)} has one level, or none beyond those of another factor."
        )
    if freedom[-1] < 0.5 or np.linalg.matrix_rank(expected / np.abs(expected).max(axis=1)[:, None]) < len(
        expected
    ):
        raise InputError(
            "The factors leave no repeated measurements to find the residual from. Leave the finest out."
        )

    variances, method = np.linalg.solve(expected, observed).clip(0), "moments"
    counted = [len(it) for it in sizes[1:]]
    if sum(counted) - max(counted) <= _MOST_DENSE_LEVELS and squares > 0:
        variances, method = _reml(_deviance(sizes, totals, shared, squares), variances), "REML"
    # Uneven levels count for fewer.
    evenness = np.r_[[it.sum() ** 2 / (it**2).sum() / len(it) for it in sizes[1:]], 1]
    degrees = (freedom * evenness).clip(1)[:, None]
    chances = np.random.default_rng(0).chisquare(degrees, (len(degrees), _DRAWS))
    draws = np.linalg.solve(expected, (expected @ variances)[:, None] * degrees / chances).clip(0)
    return Components(variances, draws, counted, method)


def _sums_of_squares(
    sizes: list[np.ndarray], totals: list[np.ndarray], shared: list[list[sparse.csr_array]], squares: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each factor and the residual: its own squares, their expectation, and their degrees of freedom."""
    rows, count = sizes[0][0], len(sizes)
    table = np.array(
        [
            [
                (total**2 / size).sum(),
                *((pair.power(2).sum(axis=1) / size).sum() for pair in pairs[1:]),
                len(size),
            ]
            for size, total, pairs in zip(sizes, totals, shared, strict=True)
        ]
        + [[squares, *[rows] * count]]
    )
    # Each factor gives up what belongs to those that it is nested in, the coarsest first.
    order = sorted(range(count), key=lambda index: len(sizes[index]))
    for position, index in enumerate(order):
        table[index] -= sum(
            table[it] for it in order[:position] if shared[index][it].nnz == len(sizes[index])
        )
    table[-1] -= table[:-1].sum(axis=0)
    return table[1:, 0], table[1:, 1:], table[1:, -1]


def _deviance(
    sizes: list[np.ndarray], totals: list[np.ndarray], shared: list[list[sparse.csr_array]], squares: float
) -> Callable[[np.ndarray], tuple[float, float]]:
    """From each variance over the residual's, to the REML criterion and the residual variance.

    The factor with most levels is absorbed, since its block of the mixed-model equations is diagonal.
    """
    big = max(range(1, len(sizes)), key=lambda index: len(sizes[index]))
    rest = [index for index in range(len(sizes)) if index != big]
    inner = np.block([[shared[first][second].toarray() for second in rest] for first in rest])
    across = sparse.hstack([shared[big][index] for index in rest], format="csr")
    turned, others = across.T.tocsr(), np.concatenate([totals[index] for index in rest])
    lengths, degrees = [len(sizes[index]) for index in rest], sizes[0][0] - 1

    def deviance(ratios: np.ndarray) -> tuple[float, float]:
        ratios = np.r_[1, ratios]
        shrink = ratios[big] / (1 + ratios[big] * sizes[big])
        roots = np.repeat(np.sqrt(ratios[rest]), lengths)
        matrix = (inner - (turned @ (sparse.diags_array(shrink) @ across)).toarray()) * np.outer(roots, roots)
        matrix[np.diag_indices_from(matrix)] += np.arange(len(matrix)) > 0
        factor = linalg.cholesky(matrix, lower=True)
        solved = linalg.solve_triangular(
            factor, roots * (others - turned @ (shrink * totals[big])), lower=True
        )
        left = max(squares - shrink @ totals[big] ** 2 - solved @ solved, 1e-14 * squares)
        volume = np.log1p(ratios[big] * sizes[big]).sum() + 2 * np.log(np.diag(factor)).sum()
        return volume + degrees * np.log(left), left / degrees

    return deviance


def _reml(deviance: Callable[[np.ndarray], tuple[float, float]], start: np.ndarray) -> np.ndarray:
    """The search is in log(offset + ratio), which reaches zero and spans any size."""
    offset, ratios = 1e-3, start[:-1] / max(start[-1], 1e-4 * start.sum())
    first = np.log(offset + ratios)
    base = deviance(ratios)[0]

    def ratios_at(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) - offset).clip(0)

    found = optimize.minimize(
        lambda point: deviance(ratios_at(point))[0] - base,
        first,
        method="L-BFGS-B",
        jac="3-point",
        bounds=[(np.log(offset), np.log(1e8))] * len(first),
        options={"ftol": 1e-9, "gtol": 1e-4, "maxfun": 60 * (len(first) + 1)},
    )
    best = np.where(found.x > np.log(offset), ratios_at(found.x), 0)
    return np.r_[best, 1] * deviance(best)[1]
