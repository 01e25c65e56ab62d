"""Batches and blocks are sized by bytes on every path."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallwide
from conftest import make_frame
from tallwide.api.job import Job
from tallwide.learners.trees import blocks
from tallwide.model import scoring
from tallwide.model.ensemble import Ensemble
from tallwide.sizes import BATCH_BYTES


@pytest.mark.parametrize("distinct", [3, 30_000])
@pytest.mark.parametrize("saved", [True, False])
def test_batches_of_long_text_are_bounded(tmp_path, distinct, saved):
    texts = pa.array(f"{index} {'lorem ipsum ' * 333}" for index in range(distinct))
    table = pa.table({"text": texts.take(np.arange(30_000) % distinct), "x": np.arange(30_000)})
    pq.write_table(table, tmp_path / "f", compression="zstd")
    read = list(Job.of(tmp_path if saved else table, None, {}).open().tables(["text", "x"]))
    assert max(it.nbytes for it in read) < 3.1 * BATCH_BYTES and len(read) < 20
    assert pa.concat_tables(read) == table


def test_scoring_many_classes_takes_few_rows_at_a_time_and_keeps_their_order(cluster, tmp_path, monkeypatch):
    labels = np.arange(1500) % 300
    frame = pd.DataFrame({"a": labels + 0.1, "y": np.char.mod("c%d", labels)})
    settings = {"model": {"rounds": 1, "max_depth": 1}, "importance": {"columns": 0}, "group": False}
    model = tallwide.train(frame, "y", train={"predictors": "all"}, **settings).model
    new, sizes, predict = pd.concat([frame] * 8).assign(row=np.arange(12_000)), [], Ensemble.rates
    monkeypatch.setattr(Ensemble, "rates", lambda *given: sizes.append(given[2]) or predict(*given))
    monkeypatch.setattr(scoring, "_FILE_BYTES", 10_000)
    model.predict(new, keep="row", out=tmp_path / "p")
    model.evaluate(new), model.predict(new)
    assert max(sizes) * 300 * 8 < BATCH_BYTES and len(list((tmp_path / "p").glob("*.parquet"))) > 4
    assert pd.read_parquet(tmp_path / "p").row.tolist() == list(range(12_000))


@pytest.mark.parametrize("settings", [{"time_column": "idle"}, {"model": {"kind": "forest", "rounds": 2}}])
def test_no_block_outgrows_its_limit(cluster, monkeypatch, settings):
    frame = make_frame(170_000).assign(y=np.random.default_rng(1).standard_normal(170_000))
    held, build = [], blocks.BlockLoader._build

    def counted(self, rows, training, *rest):
        held.append(self._context.dataset.count(rows) * training)
        return build(self, rows, training, *rest)

    monkeypatch.setattr(blocks.BlockLoader, "_build", counted)
    tallwide.train(frame, "y", train={"block_rows": 5000, "predictors": "all"}, **settings)
    assert 4000 < max(held) < 5400
