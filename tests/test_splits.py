"""Row identity, and the splits that rest on it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conftest import make_frame, prepared_from, write_parts
from tallwide import InputError
from tallwide.data.batch import NOT_TEST, TEST
from tallwide.data.identity import content_hashes, earlier_duplicates, row_keys, runs_in_range
from tallwide.hashing import mix


def column_of(prepared, rows, name):
    return prepared.dataset.workers.result(prepared.dataset.gather(rows, [name]))[name]


@given(st.lists(st.lists(st.integers(0, 5), max_size=12), min_size=1, max_size=5), st.integers(1, 3))
def test_keys_are_distinct_and_blind_to_chunks(chunks, parts):
    def keys(chunks):
        numbered = list(enumerate(np.sort(mix(np.array(chunk, np.uint64), "row")) for chunk in chunks))
        duplicates = [earlier_duplicates(runs_in_range(numbered, part, parts)) for part in range(parts)]
        return sorted(int(key) for number, hashes in numbered for key in row_keys(number, hashes, duplicates))

    whole = [value for chunk in chunks for value in chunk]
    assert keys(chunks) == keys([whole])
    assert len(set(keys(chunks))) == len(whole)


def test_duplicates_get_the_same_keys_however_the_slices_are_sent(cluster, tmp_path, monkeypatch):
    data = write_parts(make_frame(300).sample(3000, replace=True, random_state=0), tmp_path / "data", 4)

    def keys():
        prepared = prepared_from(data, cluster, target="y")
        return prepared.dataset.on_rows(lambda it: it.keys.tolist(), [TEST, NOT_TEST], []), prepared.repeats

    at_once = keys()
    assert len(set(at_once[0])) == 3000 and at_once[1] == 0.9
    monkeypatch.setattr("tallwide.data.keyed._SORTED_AT_ONCE", 450)
    monkeypatch.setattr("tallwide.data.keyed._SENDERS_FOR_A_SLICE", 1)
    assert keys() == at_once


def test_hashes_ignore_column_order_type_and_null_columns():
    a, b = np.array([1.0, 2.0]), np.array([2.0, 1.0])
    first = content_hashes({"a": a, "b": b}, 0)
    assert np.array_equal(first, content_hashes({"b": b, "new": np.full(2, np.nan), "a": a.astype("f4")}, 0))
    assert first[0] != first[1]


@pytest.mark.parametrize("split", [{}, {"group": "user"}])
def test_appending_and_compacting_moves_no_row(cluster, tmp_path, split):
    frame = make_frame(6000).assign(user=np.arange(6000) % 300)
    before = prepared_from(write_parts(frame[:4000], tmp_path / "a", 7), cluster, target="y", split=split)
    after = prepared_from(write_parts(frame[::-1], tmp_path / "b", 2), cluster, target="y", split=split)
    assert set(column_of(after, TEST, "y")) & set(frame.y[:4000]) == set(column_of(before, TEST, "y"))
    assert 0.13 < after.dataset.count(TEST) / 6000 < 0.27


def test_groups_stay_whole_in_test_and_validation(cluster):
    prepared = prepared_from(
        make_frame().assign(user=np.arange(2000) % 97), cluster, target="y", group="user"
    )
    sides = [
        set(column_of(prepared, rows, "user"))
        for rows in (TEST, NOT_TEST.within(0, 0.2), NOT_TEST.outside(0, 0.2))
    ]
    assert sum(map(len, sides)) == 97
    assert "user" not in prepared.roles.predictors


def test_time_split_tests_on_the_latest_and_never_cuts_a_tie(cluster):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) % 50, "D")
    prepared = prepared_from(make_frame().assign(day=days), cluster, target="y", time_column="day")
    test, validation, train = (
        column_of(prepared, rows, "day") for rows in (TEST, NOT_TEST.within(0, 0.1), NOT_TEST.outside(0, 0.1))
    )
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert len(test) == 400


def test_split_column_in_any_case(cluster):
    frame = make_frame(400).assign(side=["Train", "TEST", "train", " train"] * 100)
    assert prepared_from(frame, cluster, target="y", split_column="side").dataset.count(TEST) == 100
    with pytest.raises(InputError, match="'holdout'"):
        prepared_from(frame.replace("TEST", "holdout"), cluster, target="y", split_column="side")


def test_duplicates_split_in_the_shares_asked_for(cluster, tmp_path):
    frame = pd.DataFrame({"x": np.arange(30_000) % 3, "y": np.arange(30_000) % 2})
    prepared = prepared_from(write_parts(frame, tmp_path, 9), cluster, target="y")
    assert prepared.dataset.count(TEST) == pytest.approx(6000, rel=0.04)
    assert prepared.dataset.count(NOT_TEST.part(0, 0.1)) == pytest.approx(2400, rel=0.08)


@pytest.mark.parametrize("split", [{"test": 0.5}, {"test": 0.5, "group": "a"}])
def test_every_rare_class_reaches_the_training_rows(cluster, split):
    frame = make_frame(500).assign(y=["common"] * 470 + [f"rare {index}" for index in range(30)])
    prepared = prepared_from(frame, cluster, target="y", split=split)
    assert len(set(column_of(prepared, NOT_TEST.outside(0, 0.2), "y"))) == 31


def test_a_checkpoint_is_not_taken_for_other_unlabelled_rows(cluster):
    frames = [pd.concat([make_frame(500), make_frame(200, seed).assign(y=np.nan)]) for seed in (1, 2)]
    first, second = (prepared_from(it, cluster, target="y", preprocess={"unlabelled": True}) for it in frames)
    assert first.fingerprint != second.fingerprint
