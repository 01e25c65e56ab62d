"""Variance components, against published values and a mixed-model library."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import command_json, make_frame
from tallwide import InputError


def measured(rows, deviations, seed=0, **levels):
    """Crossed factors with uneven levels. The last deviation is the residual's."""
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: (count * draw.random(rows) ** 1.5).astype(int) for name, count in levels.items()}
    )
    effects = [
        size * draw.standard_normal(levels[name])[frame[name]]
        for name, size in zip(levels, deviations, strict=False)
    ]
    return frame.assign(y=1e6 + sum(effects) + deviations[-1] * draw.standard_normal(rows))


def deviations(result):
    return {it["name"]: it["sd"] for it in result.components}


def test_published_values(shared_files, public):
    pastes = command_json(
        "study", "variance", shared_files / "data/pastes.parquet", "--target=strength", "--factor=batch/cask"
    )
    assert {it["name"]: round(it["sd"], 4) for it in pastes["components"]} == {
        "batch": 1.2874,
        "batch/cask": 2.9041,
        "residual": 0.8234,
    }
    assert deviations(tallwide.study.variance(public("dyestuff"), "Yield", factor="Batch")) == pytest.approx(
        {"Batch": 42.00, "residual": 49.51}, abs=0.005
    )


@pytest.mark.parametrize("nested", [False, True])
def test_unbalanced_designs_agree_with_statsmodels(nested):
    import statsmodels.formula.api as smf

    frame = measured(250, [2, 1.5, 1], a=14, b=5)
    ours = tallwide.study.variance(frame, "y", factor=["a/b"] if nested else ["a", "b"])
    formulas = {"a": "0 + C(a)", "b": "0 + C(a):C(b)" if nested else "0 + C(b)"}
    theirs = smf.mixedlm(
        "y ~ 1", frame.assign(y=frame.y - 1e6), groups=np.ones(250), vc_formula=formulas
    ).fit(method="nm", maxiter=999, ftol=1e-12)
    np.testing.assert_allclose(
        list(deviations(ours).values()), np.sqrt([*theirs.vcomp, theirs.scale]), rtol=1e-3
    )


def test_the_books_assay_is_recovered():
    shares = [0.38, 0.13, 0.49]
    found = tallwide.study.variance(
        measured(60_000, np.sqrt(shares), compound=4000, batch=800), "y", factor=["compound", "batch"]
    )
    for component, share in zip(found.components, shares, strict=True):
        assert component["low"] < share < component["high"] < component["low"] + 0.05


def test_more_levels_than_are_kept():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"a": np.arange(2_400_000) // 4, "b": np.arange(2_400_000) // 2 % 2})
    frame["y"] = (
        2 * draw.standard_normal(600_000).repeat(4)
        + draw.standard_normal(1_200_000).repeat(2)
        + draw.standard_normal(2_400_000) / 2
    )
    result = tallwide.study.variance(frame, "y", factor="a/b")
    assert (
        list(deviations(result).values()) == pytest.approx([2, 1, 0.5], rel=0.005)
        and "sample" in result.notes[0]
    )


def test_intervals_hold_the_truth():
    from tallwide.experiments.components import estimate

    hits = []
    for seed in range(150):
        cells = measured(80, [1, 1], seed, a=10).assign(y=lambda it: it.y - 1e6)
        sums = cells.groupby("a").y.agg(["size", "sum"])
        found = estimate(["a"], sums.index.to_numpy()[None], *sums.to_numpy(float).T, (cells.y**2).sum())
        hits.append(np.prod(np.quantile(found.draws[0] / found.draws.sum(axis=0), [0.025, 0.975]) - 0.5) < 0)
    assert np.mean(hits) >= 0.91


def test_the_noise_is_written_as_settings_that_other_jobs_take(tmp_path):
    frame = measured(2000, [2, 0.5], thing=200).assign(a=lambda it: it.y * 3)
    tallwide.study.variance(frame, "y", factor="thing", study={"measured": "a"}, out=tmp_path / "v")
    study = tallwide.study.noise(
        make_frame(500), "y", config=tmp_path / "v/noise.toml", model="linear", study={"levels": [0]}
    )
    assert study.floor["source"] == "declared" and study.floor["rmse"] == pytest.approx(0.5, abs=0.03)


def test_designs_that_cannot_be_split_are_refused():
    frame = measured(100, [1, 1], a=5).assign(row=range(100), same="x", twin=lambda it: -it.a)
    for factors, message in [
        (["row"], "no repeated"),
        (["same"], "one level"),
        (["a", "twin"], "'twin'"),
        (["aa"], "not a column"),
        ([], "--factor"),
    ]:
        with pytest.raises(InputError, match=message):
            tallwide.study.variance(frame, "y", factor=factors)
