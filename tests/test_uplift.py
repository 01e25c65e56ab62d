"""Uplift, on simulated trials with a known effect and on a real one."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from tallwide import InputError
from trials import simulate_trial

TRIAL = {"treatment": "arm", "control": "none", "drop": "effect"}


def error(model, frame):
    return float(np.sqrt(np.mean((model.predict(frame).uplift_mail - frame.effect) ** 2)))


def test_the_direct_learner_beats_the_two_model_difference_and_pays(tmp_path):
    frame, new = (
        simulate_trial("step", 40_000, binary=False),
        simulate_trial("step", 5000, binary=False, seed=1),
    )
    result = tallwide.train(frame, "y", **TRIAL, out=tmp_path / "m", uplift={"cost": 1, "value": 4})
    plain = tallwide.train(frame, "y", **TRIAL, uplift={"method": "two_model"})
    model, (arm,) = tallwide.load(tmp_path / "m"), result.uplift["arms"]
    assert error(model, new) < 0.75 * error(plain.model, new)
    assert result.uplift["randomised"] and arm["qini_area"]["low"] > 0
    assert arm["mean_uplift"]["low"] < frame.effect.mean() < arm["mean_uplift"]["high"]
    predicted = model.predict(new)
    assert (predicted.contact == "mail").equals(4 * predicted.uplift_mail > 1)
    ours, *others = result.uplift["policies"]
    assert ours["low"] < ((predicted.contact == "mail") * (4 * new.effect - 1)).mean() < ours["high"]
    assert len(others) == 3 and all(it["value"] < ours["value"] for it in others)
    assert model.evaluate(new).rows == (new.arm == "none").sum() and result.to_html().count("<img") == 4


def test_no_uplift_is_found_where_there_is_none():
    frame = simulate_trial("none", 30_000, binary=True, seed=0)
    result = tallwide.train(frame, "y", **TRIAL)
    assert result.model.predict(frame).uplift_mail.nunique() == 1 and error(result.model, frame) < 0.015
    assert "no difference between people shows" in " ".join(str(result).split())


def test_confounded_arms_are_adjusted_or_refused():
    frame, draw = simulate_trial("none", 20_000, binary=False), np.random.default_rng(5)
    swayed = frame.assign(arm=np.where(frame.x0 + draw.logistic(size=len(frame)) > 0, "mail", "none"))
    result = tallwide.train(swayed, "y", **TRIAL)
    assert abs(swayed.groupby("arm").y.mean().diff().iloc[1]) > 0.4 and error(result.model, frame) < 0.08
    assert not result.uplift["randomised"] and "'x0'" in result.notes[0]
    for arms, message in [
        (np.where(frame.x0 > 0, "mail", "none"), "not comparable"),
        ("mail", "nothing shows what people do"),
    ]:
        with pytest.raises(InputError, match=message):
            tallwide.train(frame.assign(arm=arms), "y", **TRIAL)


def test_matched_pairs_give_four_cells():
    people = pd.DataFrame({"pair": range(3000), "kind": np.arange(3000) % 4})
    frame = pd.concat(
        [
            people.assign(sent=sent, y=np.where(people.kind // 2**sent % 2, "bought", "did not"))
            for sent in (0, 1)
        ]
    )
    result = tallwide.train(
        frame[1:], "y", treatment="sent", control=0, uplift={"pairs": "pair", "response": "bought"}
    )
    predicted = result.model.predict(people[:4])
    assert predicted.filter(like="cell_").idxmax(axis=1).tolist() == [
        "cell_never",
        "cell_only_if_not",
        "cell_only_if_contacted",
        "cell_regardless",
    ]
    np.testing.assert_allclose(predicted.uplift_1, [0, -1, 1, 0], atol=0.05)


def test_across_the_cluster(cluster):
    frame = simulate_trial("smooth", 310_000, binary=False)[["x0", "x1", "x2", "arm", "effect", "y"]]
    result = tallwide.train(frame, "y", **TRIAL, model="linear")
    assert error(result.model, frame[:5000]) < 0.3 * frame.effect.std()


def test_hillstrom_agrees_with_the_trial(public):
    result = tallwide.train(
        public("hillstrom"), "visit", treatment="segment", control="No E-Mail", drop=["conversion", "spend"]
    )
    arms = result.to_frame().set_index("arm")
    for arm, rate in {"Mens E-Mail": 0.1828, "Womens E-Mail": 0.1514}.items():
        assert arms.low[arm] < rate - 0.1062 < arms.high[arm]
