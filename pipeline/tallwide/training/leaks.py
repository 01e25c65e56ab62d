"""Predictors that give the target away."""

from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.dataset import ClusterDataset
from tallwide.data.target import Target
from tallwide.learners.base import FitSpec
from tallwide.preprocess.numbers import find_thresholds
from tallwide.sizes import gathered_rows

_SAMPLE_ROWS = 20_000
_SUSPECT_FROM = 0.95
_LEAST_ROWS = 40


def find_suspects(spec: FitSpec, dataset: ClusterDataset) -> Any:
    """A future of the columns that, each alone, explain nearly all of the target on held-out rows."""
    sample = dataset.gather(spec.rows, spec.columns, min(_SAMPLE_ROWS, gathered_rows(len(spec.columns))))
    return dataset.workers.submit(partial(_suspects, spec.target, spec.predictors.names), sample)


def _suspects(target: Target, predictors: list[str], sample: Batch) -> list[str]:
    if len(sample) < _LEAST_ROWS:
        return []
    outcomes = target.outcomes(sample.columns)
    if target.task == "regression":
        # Ranks, so that a few extreme rows neither hide a leak nor feign one.
        signals = np.sort(outcomes).searchsorted(outcomes)[None].astype(np.float64)
    else:
        signals = np.equal.outer(np.argsort(-np.bincount(outcomes))[:20], outcomes).astype(np.float64)
    spread = signals.var(axis=1).sum()
    return [
        name for name in predictors if _error(_bins(sample[name]), signals) < (1 - _SUSPECT_FROM) * spread
    ]


def _bins(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint64:
        return np.unique(values, return_inverse=True)[1]
    finite = np.sort(values[np.isfinite(values)])
    cuts = find_thresholds(finite, min(250, len(values) // 6)) if len(finite) else finite
    return np.where(np.isnan(values), len(cuts) + 1, cuts.searchsorted(values, side="right"))


def _error(bins: np.ndarray, signals: np.ndarray) -> float:
    """The squared error of predicting each row by the other rows in its bin."""
    others = np.bincount(bins)[bins] - 1
    error = 0.0
    for signal in signals:
        guess = np.where(
            others > 0, (np.bincount(bins, signal)[bins] - signal) / np.maximum(others, 1), signal.mean()
        )
        error += float(np.mean((signal - guess) ** 2))
    return error
