"""Is a target a quantity or a class? Whole numbers can be either, so the training rows are asked."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import is_null, ranks
from tallwide.errors import InputError
from tallwide.settings.losses import DEVIANCES, job_metric, objective_name
from tallwide.settings.schema import Settings, Task

_FEW_VALUES, _MANY_CLASSES = 10, 40
_MOST_COLUMNS, _LEVELS, _ROWS = 200, 8, 20_000
_ORDERED_BELOW, _UNORDERED_FROM = 0.4, 0.6
_CODE_WORDS = {"class", "label", "category", "type", "code", "id", "species", "cluster", "segment"}
_QUANTITY_WORDS = {"count", "n", "num", "nb", "number", "rating", "score", "stars", "quantity", "qty", "age"}
FitSpec = Literal["ordered", "unordered", "unknown"]


def stated_task(settings: Settings) -> Task | None:
    """What the job says, outright or through a setting that suits only one."""
    data, loss = settings.data, settings.loss
    if data.task:
        return data.task
    if objective := objective_name(settings.model):
        return "classification" if objective.startswith(("binary:", "multi:")) else "regression"
    if data.exposure or job_metric(settings) in (*DEVIANCES, "pinball"):
        return "regression"
    return "classification" if data.classes or loss.costs or loss.profits else None


def infer_task(
    name: str,
    values: np.ndarray,
    counts: np.ndarray,
    floats: bool,
    sample: Columns,
    predictors: Sequence[str],
) -> tuple[Task, str]:
    """The task and its reason, from the distinct training values in order and their counts."""
    if np.any(values != np.floor(values)):
        return "regression", ""
    if len(values) <= 2:
        return "classification", ""
    if len(values) > counts.sum() // 3:
        return "regression", "its values seldom repeat"
    order, many = _order(sample[name], sample, predictors), len(values) > _FEW_VALUES
    consecutive = len(values) > 0.8 * (values[-1] - values[0] + 1)
    tapers = _tapers(values, counts)
    if order == "unordered" and (not many or (consecutive and (len(values) <= _MANY_CLASSES or not tapers))):
        return "classification", "rows with neighbouring values are no more alike than others"
    if order != "unordered" and tapers:
        return "regression", "its values thin out as those of a count or a measurement do"
    if order == "ordered" and (many or (floats and (len(values) > 3 or values[0] > 0))):
        return "regression", "rows with neighbouring values are alike"
    if order == "unknown" and many and not consecutive:
        return "regression", "it has many values, with gaps between them"
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if bool(words & _CODE_WORDS) != bool(words & _QUANTITY_WORDS):
        return "classification" if words & _CODE_WORDS else "regression", "its name says so"
    if len(values) <= 4 and not floats:
        return "classification", "it has a few values, all of them common"
    raise InputError(
        f"The target {name!r} holds {len(values)} whole numbers from {values[0]:g} to {values[-1]:g}, and "
        "the rows do not show whether they are quantities or the codes of classes. "
        "Say which, with --task regression or --task classification."
    )


def _tapers(values: np.ndarray, counts: np.ndarray) -> bool:
    """One peak and a thin upper tail, whose last value may be a cap."""
    if len(values) > _MANY_CLASSES:
        counts = np.histogram(values, 2 * _FEW_VALUES, weights=counts)[0]
    elif len(values) <= _FEW_VALUES and np.median(np.diff(values)) > 1:
        return False
    roots, peak = np.sqrt(counts), int(counts.argmax())
    # Square roots of counts have a standard error of a half.
    sides = [np.maximum.accumulate(side) - side for side in (roots[:peak], roots[-2:peak:-1])]
    one_peak = max(side.max(initial=0) for side in sides) < 2.5 + 0.05 * roots[peak]
    thin = roots[-1] + 1 < np.sqrt({3: 0.25, 4: 0.4}.get(len(values), 0.65)) * roots[peak]
    if len(values) > 4:
        return bool(one_peak and thin)
    # A count varies about as much as its mean, where a middle class of three is simply the commonest.
    mean = np.average(values - values[0], weights=counts)
    variance = np.average((values - values[0] - mean) ** 2, weights=counts)
    return bool(one_peak and thin and values[0] in (0, 1) and variance > 0.65 * mean)


def _order(target: np.ndarray, sample: Columns, predictors: Sequence[str]) -> FitSpec:
    """Do the predictors' means move smoothly from value to value, or as if the values were shuffled?"""
    _, codes, counts = np.unique(target[:_ROWS], return_inverse=True, return_counts=True)
    columns = [it for name in sorted(predictors)[:_MOST_COLUMNS] for it in _features(sample[name][:_ROWS])]
    if len(counts) < 3 or not columns:
        return "unknown"
    features = np.array(columns, np.float32)
    means = np.array([np.bincount(codes, it) / counts for it in features]).T
    # Each value's mean, scaled so that chance gives every one the same variance.
    scaled, within = means * np.sqrt(counts)[:, None], features[:, :2_000] - means[codes[:2_000]].T
    covariance = within @ within.T / within.shape[1] * len(codes) / max(len(codes) - len(counts), 1)
    degree = 1 if len(counts) <= 5 else 2 if len(counts) <= _FEW_VALUES else 3
    free = len(counts) - 1 - degree

    def roughness(positions: np.ndarray) -> float:
        """What a low polynomial in the positions leaves of the means, less what chance would."""
        basis = np.linalg.qr(np.vander(positions, degree + 1) * np.sqrt(counts)[:, None])[0]
        return float((scaled**2).sum() - ((basis.T @ scaled) ** 2).sum() - free * np.trace(covariance))

    positions, draw = np.linspace(-1, 1, len(counts)), np.random.default_rng(0)
    by_rank = (counts.cumsum() - counts / 2) / len(codes) * 2 - 1
    rough = (
        min(roughness(positions), roughness(by_rank)) if len(counts) > _FEW_VALUES else roughness(positions)
    )
    shuffled = np.mean([roughness(draw.permutation(positions)) for _ in range(30)])
    error = np.sqrt(2 * free * (covariance**2).sum())
    if rough > 4 * error and rough > _UNORDERED_FROM * shuffled:
        return "unordered"
    return "ordered" if shuffled > 4 * error and rough < _ORDERED_BELOW * shuffled else "unknown"


def _features(values: np.ndarray) -> list[np.ndarray]:
    """Centred: a number's ranks at unit variance, or flags of a category's commonest levels."""
    if values.dtype != np.uint64:
        present, ranked = ~is_null(values), np.zeros(len(values))
        ranked[present] = ranks(values[present]) - 0.5
        return [ranked / ranked.std()] if ranked.any() else []
    levels, counts = np.unique(values, return_counts=True)
    flags = [values == it for it in levels[np.argsort(-counts, kind="stable")[:_LEVELS]]]
    return [it - it.mean() for it in flags] if len(levels) > 1 else []
