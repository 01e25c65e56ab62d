"""Counts, amounts and the job's own loss, against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tallwide
from conftest import make_frame, write_parts
from tallwide import InputError

LEAN = {"train": {"folds": 1}, "importance": {"columns": 0}}


def policies(rows=6000, seed=0):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": draw.uniform(20, 80, rows), "area": draw.choice(list("BAC"), rows)})
    frame["years"] = draw.uniform(0.05, 2, rows)
    rate = np.exp(0.5 - 0.025 * frame.age + frame.area.map({"A": 0, "B": 0.6, "C": -0.4}))
    frame["claims"] = draw.poisson(rate * frame.years)
    frame["paid"] = draw.gamma(2 * frame.claims + 1e-9, 400) * (frame.claims > 0)
    frame["size"] = draw.gamma(3, 300 * rate * frame.years)
    return frame.assign(rate=rate, side=np.where(np.arange(rows) % 5, "train", "test"))


def fitted(frame, target, **settings):
    columns = ["age", "area", "years", "side", target]
    return tallwide.train(frame[columns], target, split_column="side", **LEAN | settings)


def test_an_exposure_is_an_offset_and_the_model_is_the_same_anywhere(shared_client, tmp_path):
    frame = policies()
    result, test = fitted(frame, "claims", exposure="years", out=tmp_path / "m"), frame[frame.side == "test"]
    model = tallwide.load(tmp_path / "m")
    predicted = model.predict(test).prediction
    assert model.predictors == ["age", "area"] and "Poisson deviance is" in repr(result)
    assert next(iter(result.metrics.values())) == pytest.approx(
        metrics.mean_poisson_deviance(test.claims, predicted)
    )
    train = frame[frame.side == "train"]
    constant = test.years * train.claims.sum() / train.years.sum()
    assert result.baseline["poisson_deviance"] == pytest.approx(
        metrics.mean_poisson_deviance(test.claims, constant), rel=1e-3
    )
    assert result.metrics["poisson_deviance"] < 1.03 * metrics.mean_poisson_deviance(
        test.claims, test.rate * test.years
    )
    np.testing.assert_allclose(model.predict(test.assign(years=test.years * 3)).prediction, predicted * 3)
    assert model.evaluate(test).metrics == pytest.approx(result.metrics)
    with shared_client.as_current():
        files = write_parts(
            frame[[*model.predictors, "years", "side", "claims"]].sort_values("age"), tmp_path / "t", 3
        )
        again = tallwide.train(files, config=tmp_path / "m" / "plan.toml").model
    pd.testing.assert_series_equal(again.predict(test).prediction, predicted)
    with pytest.raises(InputError, match="exposure column 'years' holds a null"):
        model.predict(test.assign(years=np.nan))


@pytest.mark.parametrize(
    ("target", "loss", "power"),
    [("claims", {}, 1), ("size", {"metric": "gamma"}, 2), ("paid", {"power": 1.3}, 1.3)],
)
def test_a_glm_agrees_with_statsmodels(target, loss, power):
    import statsmodels.api as sm

    frame = policies()
    result = fitted(frame, target, exposure="years", model="linear", loss=loss)
    train, log = frame[frame.side == "train"], sm.families.links.Log()
    design = np.c_[np.ones(len(train)), train.age, train.area == "B", train.area == "C"]
    family = sm.families.Poisson() if power == 1 else sm.families.Tweedie(log, power)
    expected = sm.GLM(train[target], design, family, offset=np.log(train.years)).fit(tol=1e-10)
    table = pd.DataFrame(result.coefficients)
    assert list(table.level[2:]) == ["B (against A)", "C (against A)"]
    np.testing.assert_allclose(table.coefficient, expected.params, rtol=1e-3)
    np.testing.assert_allclose(table.standard_error, expected.bse, rtol=1e-3)
    assert "standard error" in repr(result)


@pytest.mark.parametrize(
    ("target", "settings", "name", "reference"),
    [
        (
            "paid",
            {"model": {"objective": "reg:tweedie"}},
            "tweedie_deviance",
            lambda *it: metrics.mean_tweedie_deviance(*it, power=1.5),
        ),
        (
            "size",
            {"model": "additive", "loss": {"metric": "gamma"}},
            "gamma_deviance",
            metrics.mean_gamma_deviance,
        ),
        (
            "size",
            {"loss": {"quantile": 0.9}},
            "pinball",
            lambda *it: metrics.mean_pinball_loss(*it, alpha=0.9),
        ),
        ("size", {"loss": {"metric": "mape"}}, "mape", metrics.mean_absolute_percentage_error),
    ],
    ids=["tweedie", "gamma", "pinball", "mape"],
)
def test_the_loss_leads_and_agrees_with_scikit_learn(target, settings, name, reference):
    frame = policies(4000)
    result, test = fitted(frame, target, **settings), frame[frame.side == "test"]
    predicted = result.model.predict(test).prediction
    assert next(iter(result.metrics.items())) == (name, pytest.approx(reference(test[target], predicted)))
    assert result.metrics[name] < 0.9 * result.baseline[name]
    if name == "pinball":
        assert (test["size"] <= predicted).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("auc", metrics.roc_auc_score),
        ("pr_auc", metrics.average_precision_score),
        ("brier", metrics.brier_score_loss),
    ],
)
def test_a_class_metric_decides_compare(name, reference):
    frame = make_frame(1500).assign(
        y=lambda it: it.y > 1, side=np.where(np.arange(1500) % 4, "train", "test")
    )
    weak = {"name": "weak", "max_depth": 1, "rounds": 1}
    result = tallwide.compare(
        frame,
        "y",
        candidates=[weak, "boosted"],
        split_column="side",
        loss={"metric": name},
        compare={"folds": 2},
        model={"trend": False},
        **LEAN,
    )
    test = frame[frame.side == "test"]
    value = reference(test.y, result.model.predict(test).probability_True)
    assert (result.winner, result.metric) == ("boosted", name)
    assert next(iter(result.metrics.items())) == (name, pytest.approx(value))
    winner, other = sorted(result.candidates, key=lambda it: it["loss"])
    assert winner["loss"] == pytest.approx(value if name == "brier" else 1 - value, abs=0.07)
    assert other["difference"]["low"] > 0


def test_the_loss_stops_the_boosting():
    frame = policies(3000).assign(size=lambda it: it["size"] ** 2)
    rounds = [
        fitted(frame, "size", loss={"metric": it}, model={"trend": False}).learner["rounds"]
        for it in ("rmse", "mape")
    ]
    assert rounds[0] != rounds[1]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"claims": -1}, {"exposure": "years"}, "negative values"),
        ({}, {"loss": {"metric": "gamma"}}, "has zeros"),
        ({"years": -1}, {"exposure": "years"}, "Exposures must be"),
        ({}, {"exposure": "years", "loss": {"quantile": 0.5}}, "not in proportion"),
        ({}, {"loss": {"metric": "auc"}, "task": "regression"}, "do not suit regression"),
        ({}, {"loss": {"quantile": 0.5}, "model": "linear"}, "Only the boosted"),
    ],
    ids=range(6),
)
def test_what_does_not_suit_a_loss_is_named(change, settings, message):
    frame = policies(300)
    for name, value in change.items():
        frame.loc[1:40, name] = value
    with pytest.raises(InputError, match=message):
        fitted(frame, "claims", **settings)
