"""The binning and local-model studies, on planted cases."""

import numpy as np
import pytest
from scipy.stats import norm

import tallwide
from conftest import make_frame
from tallwide.experiments.modes import find_valley

LINEAR = {"model": "linear", "train": {"folds": 1}}


def test_binned_kappas_match_theory():
    """For a normal outcome cut at its mean, kappa is 2 asin(r) / pi."""
    frame = make_frame(20_000).assign(y=lambda it: it.a + np.random.default_rng(1).standard_normal(20_000))
    result = tallwide.study.bins(frame, "y", **LINEAR)
    table = result.to_frame().set_index("approach")
    np.testing.assert_allclose(table.kappa, 0.5, atol=0.02)
    np.testing.assert_allclose(table[["sensitivity", "specificity"]], 0.75, atol=0.015)
    assert (table.kappa_on_extremes > 0.8).all() and len(table) == 4 and not result.bimodal
    low, high = result.approaches[0]["spread"]
    assert low["p95"] > result.cut > high["p05"] and high["median"] == pytest.approx(norm.ppf(0.75), abs=0.15)


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_only_a_real_valley_is_bimodal(rows):
    draw = np.random.default_rng(0)
    normal = draw.standard_normal(rows)
    for values in (
        normal,
        normal.round(),
        (3 * normal).round(),
        np.exp(normal),
        draw.random(rows),
        draw.poisson(2, rows),
    ):
        assert find_valley(values) is None
    assert find_valley(normal + 5 * (draw.random(rows) < 0.25)) == pytest.approx(2.7, abs=0.8)


@pytest.mark.parametrize("differs", [False, True])
def test_local_models_win_only_where_the_relationship_differs(differs):
    frame = make_frame(4000)
    frame["y"] += np.where(differs & (frame.colour == "red"), 2 * frame.idle, 0)
    frame.loc[:9, "colour"] = "rare"
    result = tallwide.study.local(frame, "y", segment="colour", **LINEAR)
    table = result.to_frame().set_index("segment")
    assert result.verdict == ("local" if differs else "global") and table.verdict["rare"] == "too few rows"
    assert (table.verdict["red"] == "local") == differs and table.rows.sum() == pytest.approx(3200, abs=90)


def test_clusters_are_found_and_tried():
    frame = make_frame(3000)
    side = np.where(np.arange(3000) % 2, 1, -1)
    frame = frame.assign(b=frame.b + 8 * side, idle=frame.idle + 8 * side, y=frame.a * side)
    result = tallwide.study.local(frame, "y", study={"clusters": 2}, **LINEAR)
    assert [it["verdict"] for it in result.segments] == ["local", "local"] and "high b" in result.to_html()


def test_a_small_clean_source_against_a_large_noisy_one_across_the_cluster(cluster):
    frame = make_frame(320_000).assign(source=np.where(np.arange(320_000) % 80, "bought", "ours"))
    frame["y"] += np.where(
        frame.source == "bought", frame.idle + 3 * np.random.default_rng(1).standard_normal(320_000), 0
    )
    ours = tallwide.study.local(frame, "y", segment="source", **LINEAR).segments[1]
    assert ours["verdict"] == "local" and ours["local_loss"] < ours["global_loss"] < ours["others"]["loss"]


def test_clusters_are_the_means_of_all_their_rows(shared_client):
    from conftest import make_frame, prepared_from
    from tallwide.data.batch import NOT_TEST
    from tallwide.experiments.clusters import find_clusters

    frame = make_frame(60_000).assign(a=lambda it: it.a + 8 * (it.colour == "red"))
    dataset = prepared_from(frame, shared_client, target="y", split={"test": 0, "group": False}).dataset
    found = min(find_clusters(dataset, ["a"], 2, 0), key=lambda it: it.centres[it.index, 0])
    centres = found.centres[:, 0] * found.view.scale + found.view.centre
    low = frame.a < centres.mean()
    assert sorted(centres) == pytest.approx([frame.a[low].mean(), frame.a[~low].mean()], abs=1e-4)
    assert dataset.where(found).count(NOT_TEST) == low.sum()
