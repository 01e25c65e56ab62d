"""Segments found by k-means on the standardised numeric predictors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import Dataset
from tallwide.preprocess.step import sample_rows
from tallwide.trust.view import View

_SAMPLE_ROWS = 30_000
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
        nearness = _points(self.view, batch) @ self.centres.T - (self.centres**2).sum(axis=1) / 2
        return nearness.argmax(axis=1) == self.index

    @property
    def description(self) -> str:
        centre = self.centres[self.index]
        furthest = np.argsort(-np.abs(centre))[:_DESCRIBED]
        marked = [it for it in furthest if abs(centre[it]) > 0.3] or furthest[:1].tolist()
        return ", ".join(f"{'high' if centre[it] > 0 else 'low'} {self.view.names[it]}" for it in marked)


def find_clusters(dataset: Dataset, numeric: list[str], count: int, seed: int) -> list[InCluster]:
    size = min(_SAMPLE_ROWS, sample_rows(len(numeric)))
    view, centres = dataset.on_sample(
        partial(_k_means, sorted(numeric), count, seed), NOT_TEST, numeric, size
    )
    return [InCluster(view, centres, index) for index in range(len(centres))]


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
