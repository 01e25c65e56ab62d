"""The user's own loss, and severe imbalance."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve

import tallwide
from conftest import QUICK, make_frame
from tallwide import InputError

pytestmark = pytest.mark.usefixtures("cluster")


def claims(rows, seed=0, offset=-2.5):
    frame, draw = make_frame(rows, seed), np.random.default_rng([seed, 1])
    chance = 1 / (1 + np.exp(-offset - frame.a))
    return frame.assign(
        y=np.where(draw.random(rows) < chance, "fraud", "ok"), amount=draw.lognormal(3, 1, rows)
    )


def test_a_cost_matrix_moves_the_threshold_and_is_the_loss(tmp_path):
    result = tallwide.train(
        claims(6000), "y", loss={"costs": {"fraud": {"ok": 9}}}, out=tmp_path / "m", **QUICK
    )
    model, new = tallwide.load(tmp_path / "m"), claims(3000, 1)
    predicted = model.predict(new)
    assert ((predicted.prediction == "fraud") == (predicted.probability_fraud > 0.1)).all()
    paid = np.where(predicted.prediction == new.y, 0, np.where(new.y == "fraud", 9, 1)).mean()
    evaluated = model.evaluate(new)
    assert next(iter(result.metrics)) == "cost" and evaluated.metrics["cost"] == pytest.approx(paid)
    assert min(evaluated.decisions, key=lambda it: it["value"])["policy"] == "the model's choice"
    assert "Expected cost" in result.to_html()


def test_a_value_column_decides_row_by_row():
    loss = {"profits": {"fraud": {"fraud": "value"}, "ok": {"fraud": -5}}, "value": "amount"}
    model, new = tallwide.train(claims(6000), "y", loss=loss, drop="amount", **QUICK).model, claims(3000, 1)
    predicted = model.predict(new)
    acted = predicted.prediction == "fraud"
    assert (acted == (predicted.probability_fraud * new.amount > 5 * predicted.probability_ok)).all()
    assert model.evaluate(new).metrics["profit"] == pytest.approx(
        (acted * np.where(new.y == "fraud", new.amount, -5)).mean()
    )
    with pytest.raises(InputError, match="needs 'amount'"):
        model.predict(new.drop(columns="amount"))
    with pytest.raises(InputError, match="Did you mean 'fraud'"):
        tallwide.train(new, "y", loss={"costs": {"frau": {"ok": 2}}})


def test_sampling_the_majority_down_keeps_probabilities_calibrated():
    result = tallwide.train(claims(150_000, offset=-4.5), "y", train={"majority": 4})
    assert result.rows_used < 12_000 and "corrected" in result.notes[0]
    new = claims(200_000, 1, offset=-4.5)
    chances = result.model.predict(new).probability_fraud
    observed, predicted = calibration_curve(new.y == "fraud", chances, n_bins=3, strategy="quantile")
    np.testing.assert_allclose(predicted, observed, rtol=0.2, atol=0.002)


def test_lift_matches_a_direct_count():
    model, new = (
        tallwide.train(claims(4000).assign(y=lambda it: it.y == "fraud"), "y", model="linear").model,
        claims(5000, 1),
    )
    new["y"] = new.y == "fraud"
    top = model.predict(new).probability_True.nlargest(500).index
    lift = pd.DataFrame(model.evaluate(new).lift).set_index("share")
    assert lift.found[0.1] == pytest.approx(new.y[top].sum() / new.y.sum())
