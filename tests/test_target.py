"""The target is read as meant: its task, its classes and its event."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import tallwide
from conftest import QUICK, make_frame, prepared_from
from tallwide import InputError

ROWS = 3000
DRAW = np.random.default_rng(0)
X = pd.DataFrame(DRAW.standard_normal((ROWS, 4))).add_prefix("x")
LATENT, CODES = X.x0 + DRAW.standard_normal(ROWS), DRAW.integers(0, 14, ROWS)
CLUSTERS = X + 2 * DRAW.standard_normal((14, 4))[CODES]
SKEWED = DRAW.choice(3, ROWS, p=[0.9, 0.08, 0.02])


@pytest.mark.parametrize(
    ("predictors", "target", "task"),
    [
        (X, DRAW.poisson(0.12 * np.exp(0.4 * X.x0)).clip(max=4), "regression"),
        (X, DRAW.poisson(1.5 * np.exp(0.4 * X.x0)).clip(max=4), "regression"),
        (X, DRAW.poisson(0.3, ROWS), "regression"),
        (X, (4.2 + LATENT).round().clip(1, 5), "regression"),
        (X, pd.qcut(LATENT, 40, labels=False), "regression"),
        (X, pd.qcut(LATENT, 3, labels=False), "classification"),
        (CLUSTERS, CODES, "classification"),
        (CLUSTERS, CODES + 1.0, "classification"),
        (X + 2 * np.eye(4)[SKEWED], SKEWED, "classification"),
    ],
)
def test_whole_numbers_get_the_task_that_the_rows_show(cluster, predictors, target, task):
    assert prepared_from(predictors.assign(y=target), cluster, target="y").target.task == task


@pytest.mark.parametrize(
    ("table", "target", "left_out", "task"),
    [
        ("covertype_50k", "Target", [], "classification"),
        ("adult", "occupation", [], "classification"),
        ("adult", "age", [], "regression"),
        ("insurance_bemtpl97", "nclaims", ["id", "claim", "amount", "average"], "regression"),
    ],
)
def test_real_codes_and_counts(cluster, public, table, target, left_out, task):
    frame = public(table).drop(columns=left_out).dropna(subset=target)
    values = frame.pop(target)
    numbers = values if values.dtype.kind in "if" else pd.factorize(values, sort=True)[0]
    assert prepared_from(frame.assign(y=numbers), cluster, target="y").target.task == task


def test_where_the_rows_cannot_tell_the_name_does_or_the_user_is_asked(cluster):
    with pytest.raises(InputError, match="--task regression or --task classification"):
        prepared_from(X.assign(y=CODES), cluster, target="y")
    for name, task in (("classLabel", "classification"), ("num_rooms", "regression")):
        assert prepared_from(X.assign(**{name: CODES}), cluster, target=name).target.task == task


def test_test_rows_take_no_part_in_choosing_the_task(cluster):
    side = np.where(np.arange(ROWS) % 3, "train", "test")
    frame = X.assign(y=np.where(side == "test", LATENT, X.x0 > 0), side=side)
    assert prepared_from(frame, cluster, target="y", split_column="side").target.shown_classes == [0, 1]


@pytest.mark.parametrize(
    ("rare", "common", "given", "event"),
    [
        ("fraud", "ok", None, "fraud"),
        ("no", "Yes", None, "Yes"),
        (1, 2, None, 2),
        (1, 2, "1", 1),
        (False, True, False, False),
    ],
)
def test_the_event_is_what_metrics_and_constraints_call_positive(cluster, rare, common, given, event):
    frame = X.assign(y=np.where(LATENT > 1.5, rare, common))
    rising = {"monotone_constraints": {"x0": 1 if event == rare else -1}}
    result = tallwide.train(frame, "y", event=given, model={"rounds": 30, "params": rising})
    assert result.event == result.model.event == event and f"the event is {event!r}" in " ".join(
        repr(result).split()
    )
    assert result.classes == sorted([rare, common]) and result.metrics["auc"] > 0.8
    predicted = result.model.predict(frame)
    assert list(predicted.filter(like="probability")) == [f"probability_{it}" for it in result.classes]
    assert result.model.evaluate(frame).metrics["pr_auc"] == pytest.approx(
        average_precision_score(frame.y == event, predicted[f"probability_{event}"])
    )


def test_an_event_or_a_target_that_cannot_be_is_refused(cluster):
    frame = make_frame(300)
    for data, event, message in [
        (frame.assign(y=frame.y > 0), "maybe", "not a class"),
        (frame.assign(y=frame.pop("colour")), "red", "two classes"),
        (frame, "1", "two classes"),
        (frame.assign(y=frame.y * 1e200), None, "Rescale"),
    ]:
        with pytest.raises(InputError, match=message):
            tallwide.train(data, "y", event=event)


def test_listed_classes_are_the_models_classes(cluster):
    frame = CLUSTERS.assign(y=CODES % 3)
    result = tallwide.train(frame, "y", **{"data.classes": [0, 1, 7]}, **QUICK)
    assert result.classes == [0, 1, 7] and result.rows["skipped"] == (frame.y == 2).sum()
    assert result.model.predict(frame).probability_7.max() < 0.01
