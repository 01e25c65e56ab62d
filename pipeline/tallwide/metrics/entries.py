"""Scores as the entries of a result."""

from typing import Any

from tallwide.data.target import Target
from tallwide.metrics.scores import Scores

_MOST_CURVES = 8


def report_metrics(scores: Scores | None, target: Target) -> dict[str, Any]:
    found = scores.metrics() if scores else {}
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
    return {
        "metrics": {name: estimate.value for name, (estimate, _) in found.items()},
        "intervals": {name: {"low": it.low, "high": it.high} for name, (it, _) in found.items()},
        "baseline": {name: constant for name, (_, constant) in found.items()},
        "decisions": decisions,
        "calibration": [{"class": name, **it} for name in shown for it in rankings[name].calibration()],
        "lift": [{"class": name, **it} for name in shown for it in rankings[name].lift()],
    }
