"""Segments found by k-means on the standardised numeric predictors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import Dataset
from tallwide.preprocess.step import sample_rows
from tallwide.summaries import summable
from tallwide.trust.view import View

_SAMPLE_ROWS = 30_000
_MOST_PASSES, _SETTLED = 10, 0.005
_FURTHEST = 6
_DESCRIBED = 2


@dataclass(frozen=True)
class InCluster:
    view: View
    centres: np.ndarray
    index: int

    @property
    def columns(self) -> list[str]:
        return self.view.names

    def keeps(self, batch: Batch) -> np.ndarray:
        return _nearest(_points(self.view, batch), self.centres) == self.index

    @property
    def description(self) -> str:
        centre = self.centres[self.index]
        furthest = np.argsort(-np.abs(centre))[:_DESCRIBED]
        marked = [it for it in furthest if abs(centre[it]) > 0.3] or furthest[:1].tolist()
        return ", ".join(f"{'high' if centre[it] > 0 else 'low'} {self.view.names[it]}" for it in marked)


def find_clusters(dataset: Dataset, numeric: list[str], count: int, seed: int) -> list[InCluster]:
    """A sample gives the start, and Lloyd's steps over all the training rows go on from there."""
    size = min(_SAMPLE_ROWS, sample_rows(len(numeric)))
    view, centres = dataset.on_sample(
        partial(_k_means, sorted(numeric), count, seed), NOT_TEST, numeric, size
    )
    for _ in range(_MOST_PASSES if dataset.count(NOT_TEST) > size else 0):
        rows, totals = dataset.summarise(partial(_sums, view, centres), NOT_TEST, numeric)
        before, centres = centres, np.where(rows > 0, totals / rows.clip(1), centres)
        if np.abs(centres - before).max() < _SETTLED:
            break
    return [InCluster(view, centres, index) for index in range(len(centres))]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def _sums(view: View, centres: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    points = _points(view, batch)
    members = 1.0 * (_nearest(points, centres) == np.arange(len(centres))[:, None])
    return members.sum(axis=1, keepdims=True), members @ summable(points)


def _k_means(names: list[str], count: int, seed: int, sample: Batch) -> tuple[View, np.ndarray]:
    import dask
    from dask_ml.cluster import KMeans
    from sklearn.cluster import kmeans_plusplus

    view = View.of(names, sample.columns)
    points, count = _points(view, sample), min(count, len(sample))
    starts = (kmeans_plusplus(points, count, random_state=(seed + it) % 2**31)[0] for it in range(3))
    with dask.config.set(scheduler="synchronous"):
        fits = [KMeans(count, init=start, max_iter=30).fit(points) for start in starts]
    return view, np.asarray(min(fits, key=lambda it: it.inertia_).cluster_centers_)


def _points(view: View, batch: Batch) -> np.ndarray:
    return (
        np.nan_to_num(view.scores(batch.columns, len(batch))).clip(-_FURTHEST, _FURTHEST).T.astype(np.float64)
    )
