"""The error that no model can remove: measured from replicates, declared, or else only bounded."""

import math
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.identity import content_hashes
from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.experiments.holdout import Holdout
from tallwide.hashing import choice, uniform
from tallwide.metrics.estimate import BUCKETS, bounded, jackknife, positive
from tallwide.metrics.scores import Scores
from tallwide.summaries import Grouped

_GROUPED_CELLS = 4_000_000
_LEAST_REPLICATES = 10


def noise_floor(holdout: Holdout, best: Scores | None) -> dict[str, Any]:
    """`best` holds the scores of the best learner, with no noise added."""
    target, study = holdout.prepared.target, holdout.settings.study
    regression = target.task == "regression"
    floor: dict[str, Any]
    declared = study.measurement_error
    if isinstance(declared, dict):
        if target.name not in declared:
            raise InputError(f"study.measurement_error has no entry for the target {target.name!r}.")
        declared = declared[target.name]
    if declared is not None:
        if not regression and declared >= 1:
            raise InputError("For classes, study.measurement_error is the share of wrong labels, below 1.")
        floor = {"source": "declared"} | ({"rmse": declared} if regression else {"accuracy": 1 - declared})
    else:
        floor = _from_replicates(holdout) or {"source": "upper bound"}
    if best is None:
        return floor
    floor["best_loss"] = best.loss.value
    if floor["source"] == "upper bound":
        # The best model shows that the floor is no higher, and the ceiling no lower, than what it reached.
        reached = {name: estimate.value for name, (estimate, _) in best.metrics().items()}
        return floor | (
            {"rmse_at_most": reached["rmse"], "r2_at_least": reached["r2"]}
            if regression
            else {"error_rate_at_most": 1 - reached["accuracy"]}
        )
    if regression:
        floor["r2"] = 1 - (floor["rmse"] / (best.constant_loss or math.nan)) ** 2
        floor["share_of_error"] = min((floor["rmse"] / (best.loss.value or math.nan)) ** 2, 1)
    else:
        floor["share_of_error"] = min(
            (1 - floor["accuracy"]) / (1 - best.metrics()["accuracy"][0].value or math.nan), 1
        )
    return floor


def floor_sentence(floor: dict[str, Any]) -> str:
    if floor["source"] == "upper bound":
        reached = ""
        if "rmse_at_most" in floor:
            reached = (
                f": the noise is at most an RMSE of {floor['rmse_at_most']:.4g}, which the best model reached"
            )
        elif "error_rate_at_most" in floor:
            reached = (
                f": noise causes at most the best model's error rate of {floor['error_rate_at_most']:.1%}"
            )
        return f"With no replicates and no study.measurement_error, there is only an upper bound{reached}."
    source = (
        "The declared error sets"
        if floor["source"] == "declared"
        else f"Replicates ({floor['replicated_share']:.0%} of the rows) set"
    )
    if "rmse" in floor:
        limit = f"an RMSE floor of {floor['rmse']:.4g}" + (
            f" and an R² ceiling of {floor['r2']:.3f}" if "r2" in floor else ""
        )
    else:
        limit = f"an accuracy ceiling of {floor['accuracy']:.1%}"
    errors = "squared error" if "rmse" in floor else "mistakes"
    share = (
        f", so noise accounts for {floor['share_of_error']:.0%} of the best model's {errors}"
        if "share_of_error" in floor
        else ""
    )
    return f"{source} {limit}{share}."


def _from_replicates(holdout: Holdout) -> dict[str, Any] | None:
    """Replicates are rows that share `study.replicates`, or else all the predictors but identifiers."""
    dataset, target = holdout.prepared.dataset, holdout.prepared.target
    used = sorted({name for found in holdout.results.values() for name in found.gains} & set(holdout.columns))
    identity = [holdout.settings.study.replicates] if holdout.settings.study.replicates else used
    if not identity:
        return None
    centre = dataset.on_sample(partial(_first_outcome, target), NOT_TEST, target.columns, 1)
    share = _GROUPED_CELLS / (len(target.classes) + 4) / dataset.count(NOT_TEST)
    grouped = dataset.summarise(
        partial(_group, target, identity, centre, share), NOT_TEST, [*identity, target.name]
    )
    if grouped is None or not len(grouped.keys):
        return None
    repeated = grouped.sums[0] > 1
    (rows, *sums), buckets = grouped.sums[:, repeated], choice(grouped.keys[repeated], BUCKETS, "bucket")
    if (rows - 1).sum() < _LEAST_REPLICATES:
        return None

    def ratio(amounts: np.ndarray, of: np.ndarray) -> tuple[float, float]:
        by_bucket = np.array([np.bincount(buckets, each, BUCKETS) for each in (of, amounts)])
        return jackknife(lambda totals: totals[1] / totals[0], by_bucket)

    found = {"source": "replicates", "replicated_share": float(rows.sum() / grouped.sums[0].sum())}
    if target.task == "regression":
        squares = (sums[1] - sums[0] ** 2 / rows).clip(0)
        # Rows that never disagree are copies of one measurement, not repeated measurements.
        if squares.sum() <= 1e-12 * sums[1].sum():
            return None
        rmse, low, high = np.sqrt(positive(*ratio(squares, rows - 1)))
        return found | {"rmse": rmse, "low": low, "high": high}
    counts = np.array(sums)
    agreement = (counts * (counts - 1)).sum(axis=0) / (rows - 1)
    if np.all(agreement == rows):
        return None
    # Two ceilings: the commonest class's share in each group, and what the agreement of pairs allows.
    classes = len(counts)
    by_pairs = [
        (1 + math.sqrt(max((classes - 1) * (classes * it - 1), 0))) / classes
        for it in bounded(*ratio(agreement, rows), 0, 1)
    ]
    accuracy, low, high = min(tuple(by_pairs), tuple(bounded(*ratio(counts.max(axis=0), rows), 0, 1)))
    return found | {"accuracy": accuracy, "low": low, "high": high}


def _first_outcome(target: Target, sample: Batch) -> float:
    return float(target.outcomes(sample.columns)[0])


def _group(target: Target, identity: list[str], centre: float, share: float, batch: Batch) -> Grouped | None:
    """Whole groups are sampled, by their hash, so that memory is bounded and no group is cut."""
    groups = content_hashes({name: batch[name] for name in identity}, 0)
    unidentified = groups == content_hashes({"": np.zeros(1, np.uint64)}, 0)
    kept = (uniform(groups, "replicates") < share) & ~unidentified
    if not kept.any():
        return None
    outcomes = target.outcomes(batch.columns)[kept]
    if target.task == "regression":
        amounts = [outcomes - centre, (outcomes - centre) ** 2]
    else:
        amounts = [outcomes == index for index in range(len(target.classes))]
    return Grouped.of(groups[kept], [np.ones(len(outcomes)), *amounts])
