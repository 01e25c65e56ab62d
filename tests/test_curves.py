"""Forecasting, on losses that are a formula of the rows."""

import numpy as np
import pandas as pd
import pytest

import forecasts
from tallwide.planning.curves import Curve, back_test, growth_exponent

SIZES = [1000 * 2**step for step in range(7)]


def power_law(rows, exponent=0.5):
    return 1 + 10 * np.power(rows, -exponent)


@pytest.mark.parametrize("exponent", [0.35, 0.5, 0.8])
def test_a_power_law_is_followed_through_noise(exponent):
    noise = 1 + 0.001 * np.random.default_rng(0).standard_normal(7)
    forecast = Curve.fit(SIZES, power_law(SIZES, exponent) * noise).forecast(512_000)
    truth = power_law(512_000, exponent)
    assert forecast.low <= truth <= forecast.high
    assert forecast.value == pytest.approx(truth, rel=0.025)


def test_enough_rows_and_the_back_test():
    enough = Curve.fit(SIZES, power_law(SIZES)).enough_rows(0.01, SIZES[0])
    assert enough.low <= 1_000_000 <= enough.high
    test = back_test(SIZES, power_law(SIZES))
    assert test["from_rows"] == 8000 and test["error"] < 0.02


def test_a_flat_or_rising_curve_promises_nothing():
    for losses in (np.ones(7), np.linspace(1, 1.01, 7), np.zeros(7)):
        curve = Curve.fit(SIZES, losses)
        assert curve.gain(64_000, 128_000).value < 0.001
        assert curve.forecast(512_000).value == pytest.approx(losses[-1], abs=0.01)


def test_a_curve_with_no_end_in_sight_says_so():
    assert Curve.fit(SIZES, 100 * np.power(SIZES, -0.5)).enough_rows(0.01, SIZES[0]).high == np.inf


def test_growth_exponent():
    assert growth_exponent(SIZES, np.power(SIZES, 1.2)) == pytest.approx(1.2)


def test_forecasts_from_recorded_real_curves_are_unbiased_and_their_ranges_hold():
    judged = forecasts.judge(pd.read_csv(forecasts.CURVES))
    for _, each in judged.groupby("held_out"):
        assert each.error.abs().median() < 0.015 and abs(each.error.median()) < 0.005
        assert each.in_range.mean() > 0.85
