"""What an uplift model is worth on the test rows: Qini curves, and the profit of each way to choose."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import LABELLED, TEST, Batch
from tallwide.data.dataset import Dataset
from tallwide.hashing import uniform
from tallwide.metrics.estimate import BUCKETS, Estimate, bounded, jackknife
from tallwide.model.ensemble import Ensemble, buckets_of
from tallwide.model.outputs import best_arms, uplifts
from tallwide.preprocess.step import sample_rows
from tallwide.uplift.arms import Arms
from tallwide.uplift.effects import response_column, score_column

_STEPS = 20
_MODEL = "the uplift model"


def mean_uplifts(dataset: Dataset, arms: Arms) -> list[Estimate]:
    """Over every row, test rows too: they describe the trial, and no model learns from them."""
    columns = [score_column(arm) for arm in range(1, len(arms.names))]
    sums = dataset.summarise(
        partial(_column_sums, arms, columns), LABELLED, [*columns, *arms.outcome.columns]
    )
    return [_mean(sums, name) for name in columns]


def payoff(dataset: Dataset, model: Ensemble, arms: Arms) -> dict[str, Any]:
    if dataset.count(TEST) < 2:
        return {"qini": [], "qini_area": {}, "policies": []}
    every = range(len(arms.names))
    columns = [*model.columns, *map(response_column, every), *map(score_column, every[1:])]
    cuts = dataset.on_sample(partial(_cuts, model), TEST, columns, sample_rows(len(columns)))
    sums = dataset.summarise(partial(_payoffs, model, arms, cuts), TEST, columns)
    qini = [
        {
            "arm": arm,
            "ranked_by": ranking,
            "share": step / _STEPS,
            **_mean(sums, (arm, ranking, step))._asdict(),
        }
        for arm in model.uplift
        for ranking in ("uplift", "response")
        for step in range(_STEPS + 1)
    ]
    policies = [
        {
            "policy": name,
            "contacted": _mean(sums, ("contacted", name)).value,
            **_mean(sums, ("profit", name))._asdict(),
            "model_gains": _mean(sums, ("behind", name))._asdict(),
        }
        for name in (key[1] for key in sums if key[0] == "profit" and len(key) == 2)
    ]
    return {
        "qini": qini,
        "qini_area": {arm: _mean(sums, (arm, "area", 0))._asdict() for arm in model.uplift},
        "policies": policies,
    }


def _rankings(
    model: Ensemble, batch: Batch
) -> tuple[dict[str, np.ndarray], dict[tuple[str, str], np.ndarray]]:
    """Each arm's uplift, and the ways of ranking rows. Ties are broken at random."""
    effects = uplifts(model, batch.columns, len(batch))
    rankings = {(arm, "uplift"): it for arm, it in effects.items()}
    rankings |= {(arm, "response"): batch[response_column(index)] for index, arm in enumerate(effects, 1)}
    rankings["", "best response"] = np.max([rankings[arm, "response"] for arm in effects], axis=0)
    nudge = 1e-9 * uniform(batch.keys, "tie")
    return effects, {name: it + nudge * (np.abs(it) + 1e-9) for name, it in rankings.items()}


def _cuts(model: Ensemble, sample: Batch) -> dict[tuple[str, str], np.ndarray]:
    effects, rankings = _rankings(model, sample)
    cuts = {name: np.quantile(it, np.linspace(0, 1, _STEPS + 1)[1:-1]) for name, it in rankings.items()}
    if model.trial["costs"]:
        share = (best_arms(model, effects) > 0).mean()
        cuts["", "best response"] = np.quantile(rankings["", "best response"], [1 - share]) + {
            0: np.inf,
            1: -np.inf,
        }.get(share, 0)
    return cuts


def _payoffs(
    model: Ensemble, arms: Arms, cuts: dict[tuple[str, str], np.ndarray], batch: Batch
) -> dict[Any, np.ndarray]:
    effects, rankings = _rankings(model, batch)
    scores = {arm: batch[score_column(index)] for index, arm in enumerate(effects, 1)}
    amounts: dict[Any, Any] = {}
    for arm in effects:
        for ranking in ("response", "uplift"):
            tier = _STEPS - cuts[arm, ranking].searchsorted(rankings[arm, ranking])
            amounts |= {(arm, ranking, step): scores[arm] * (tier <= step) for step in range(_STEPS + 1)}
        # The area between the curve and the line that random contact gives.
        amounts[arm, "area", 0] = scores[arm] * (0.5 - (tier - 0.5) / _STEPS)
    if costs := model.trial["costs"]:
        profits = np.array(
            [np.zeros(len(batch)), *(model.trial["value"] * it - costs[arm] for arm, it in scores.items())]
        )
        likeliest = 1 + np.argmax([rankings[arm, "response"] for arm in effects], axis=0)
        choices = {
            _MODEL: best_arms(model, effects),
            "a response model, contacting as many": likeliest
            * (rankings["", "best response"] > cuts["", "best response"][0]),
            **{f"everyone: {arm}": np.full(len(batch), index) for index, arm in enumerate(effects, 1)},
            "no one": np.zeros(len(batch), int),
        }
        for name, chosen in choices.items():
            amounts["profit", name] = profits[chosen, np.arange(len(batch))]
            amounts["contacted", name] = chosen > 0
            amounts["behind", name] = amounts["profit", _MODEL] - amounts["profit", name]
    return _by_bucket(arms, amounts, batch)


def _column_sums(arms: Arms, columns: list[str], batch: Batch) -> dict[Any, np.ndarray]:
    return _by_bucket(arms, {name: batch[name] for name in columns}, batch)


def _by_bucket(arms: Arms, amounts: Mapping[Any, Any], batch: Batch) -> dict[Any, np.ndarray]:
    buckets, weights = buckets_of(batch, arms.outcome), arms.outcome.weights(batch.columns)
    return {
        name: np.bincount(buckets, weights * it, BUCKETS) for name, it in {"weight": 1, **amounts}.items()
    }


def _mean(sums: Mapping[Any, np.ndarray], name: Any) -> Estimate:
    return bounded(*jackknife(lambda totals: totals[1] / totals[0], np.array([sums["weight"], sums[name]])))
