"""Metrics against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from tallwide.metrics.estimate import BUCKETS
from tallwide.metrics.scores import Scores
from tallwide.summaries import merge_all


def measured(predictions, outcomes, weights, parts=1, buckets=None):
    constant = np.full(predictions.shape[1], 1 / predictions.shape[1])
    buckets = np.arange(len(outcomes)) % BUCKETS if buckets is None else buckets
    pieces = np.array_split(np.arange(len(outcomes)), parts)
    scores = merge_all(
        Scores.of(predictions[it], constant, outcomes[it], weights[it], buckets[it]) for it in pieces
    )
    return {name: estimate for name, (estimate, _) in scores.metrics().items()}


def classified(draw, rows, classes, decimals=9):
    logits = draw.standard_normal((rows, classes)).round(decimals)
    return softmax(logits, axis=1), (logits + draw.gumbel(size=logits.shape)).argmax(axis=1)


@given(st.integers(0, 1000), st.integers(1, 7))
def test_regression(seed, parts):
    draw = np.random.default_rng(seed)
    outcomes, weights = draw.standard_normal(300), draw.random(300)
    predictions = outcomes + draw.standard_normal(300)
    found = measured(predictions[:, None], outcomes, weights, parts)
    references = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for name, reference in references.items():
        assert found[name].value == pytest.approx(reference(outcomes, predictions, sample_weight=weights))


@given(st.integers(0, 1000), st.integers(1, 7), st.integers(2, 4), st.sampled_from([0, 9]))
def test_classification(seed, parts, classes, decimals):
    draw = np.random.default_rng(seed)
    probabilities, outcomes = classified(draw, 300, classes, decimals)
    weighted = {"sample_weight": draw.random(300)}
    truth, scores = (
        (outcomes, probabilities[:, 1]) if classes == 2 else (np.eye(classes)[outcomes], probabilities)
    )
    found = measured(probabilities, outcomes, weighted["sample_weight"], parts)
    assert {name: it.value for name, it in found.items()} == pytest.approx(
        {
            "log_loss": metrics.log_loss(outcomes, probabilities, **weighted),
            "auc": metrics.roc_auc_score(truth, scores, **weighted),
            "pr_auc": metrics.average_precision_score(truth, scores, **weighted),
            "accuracy": metrics.accuracy_score(outcomes, probabilities.argmax(axis=1), **weighted),
            "kappa": metrics.cohen_kappa_score(outcomes, probabilities.argmax(axis=1), **weighted),
        }
    )


def test_areas_stay_close_when_scores_are_too_many_to_keep():
    probabilities, outcomes = classified(np.random.default_rng(0), 500_000, 2)
    found = measured(probabilities, outcomes, np.ones(500_000), parts=5)
    assert found["auc"].value == pytest.approx(metrics.roc_auc_score(outcomes, probabilities[:, 1]), abs=1e-6)
    assert found["pr_auc"].value == pytest.approx(
        metrics.average_precision_score(outcomes, probabilities[:, 1]), abs=5e-5
    )


def test_intervals_hold_the_truth_about_95_times_in_100():
    draw = np.random.default_rng(0)
    truth = measured(*classified(draw, 400_000, 2), np.ones(400_000))
    trials = [measured(*classified(draw, 500, 2), np.ones(500)) for _ in range(200)]
    for name, true in truth.items():
        assert 0.9 <= np.mean([it[name].low <= true.value <= it[name].high for it in trials]) <= 0.995, name


def test_groups_widen_the_interval():
    groups = np.arange(5000) // 100
    errors, zeros = np.random.default_rng(0).standard_normal(50)[groups, None], np.zeros(5000)
    apart, together = (measured(errors, zeros, np.ones(5000), buckets=it)["rmse"] for it in (None, groups))
    assert together.high - together.low > 3 * (apart.high - apart.low)
