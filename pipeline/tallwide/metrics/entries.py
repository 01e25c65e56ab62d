"""Scores as the entries of a result."""

from typing import Any

import numpy as np

from tallwide.data.target import Target
from tallwide.metrics.estimate import proportion
from tallwide.metrics.ordering import Ordering
from tallwide.metrics.ranking import Ranking
from tallwide.metrics.scores import Scores

_MOST_CURVES, _MOST_CELLS = 8, 900


def report_metrics(scores: Scores | None, target: Target, ordering: Ordering | None = None) -> dict[str, Any]:
    found = scores.metrics() if scores else {}
    found |= {"gini": (ordering.gini(), 0.0)} if ordering else {}
    decisions = []
    if scores and target.costs:
        model, constant, *others = scores.costs(-1 if target.costs.as_profit else 1)
        found["profit" if target.costs.as_profit else "cost"] = (model, constant.value)
        names = ["the model's choice", "the likeliest class", *(f"always {it}" for it in target.class_names)]
        decisions = [
            {"policy": name, **it._asdict()} for name, it in zip(names, [model, *others], strict=True)
        ]
    rankings = (
        {target.class_names[index]: it for index, it in scores.rankings.items() if it.defined}
        if scores
        else {}
    )
    shown = sorted(rankings, key=lambda name: -rankings[name].prevalence)[:_MOST_CURVES]
    sizes = (scores.rows, scores.effective_share()) if scores else (0, 0)
    curves = {
        name: rankings[name].at_thresholds(rankings[name].spread_thresholds(), *sizes) for name in shown
    }
    event = rankings[shown[0]] if shown and len(target.classes) == 2 else None
    return {
        "curves": [{"class": name, **it} for name in shown for it in curves[name]],
        "threshold": target.threshold,
        "thresholds": event.at_thresholds(_thresholds(event, target), *sizes) if event else [],
        "regression_lift": ordering.lift() if ordering else [],
        "metrics": {name: estimate.value for name, (estimate, _) in found.items()},
        "intervals": {name: {"low": it.low, "high": it.high} for name, (it, _) in found.items()},
        "baseline": {name: constant for name, (_, constant) in found.items()},
        "decisions": decisions,
        "calibration": [{"class": name, **it} for name in shown for it in rankings[name].calibration()],
        "lift": [{"class": name, **it} for name in shown for it in rankings[name].lift()],
    }


def _thresholds(ranking: Ranking, target: Target) -> np.ndarray:
    """Round ones that reach below the event's own share, however rare it is, and the one in use."""
    small = [
        it / 10**power for power in range(2, 8) for it in (1, 2, 5) if it / 10**power > ranking.prevalence / 5
    ]
    return np.unique([*small, *(it / 10 for it in range(1, 10)), target.threshold or 0.5])


def confusion_entries(cells: np.ndarray | None, target: Target, effective: float) -> list[dict[str, Any]]:
    """`cells` holds the rows and the weights, by true and predicted class. A share is of the true class."""
    if cells is None:
        return []
    names, (rows, weights) = target.class_names, cells
    filled = np.argwhere(rows)
    return [
        {"actual": names[actual], "predicted": names[guess], "rows": int(rows[actual, guess])}
        | proportion(weights[actual, guess] / weights[actual].sum(), rows[actual].sum() * effective)._asdict()
        for actual, guess in filled[np.sort(np.argsort(-rows[rows > 0], kind="stable")[:_MOST_CELLS])]
    ]
