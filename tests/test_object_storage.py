"""Data, models and predictions on a real S3 server."""

import fsspec
import pandas as pd
import pytest

import tallwide
from conftest import QUICK, make_frame
from tallwide import InputError


def test_round_trip_without_leaking_the_secret(cluster, s3):
    frame = make_frame()
    for colour, rows in frame.groupby("colour"):
        rows.drop(columns="colour").to_parquet(
            f"{s3.url}/data/colour={colour}/0.parquet", storage_options=s3.options
        )
    on_s3 = {"storage": s3.options}
    for _ in range(2):
        tallwide.train(f"{s3.url}/data", "y", out=f"{s3.url}/model", overwrite=True, **on_s3, **QUICK)
    model = tallwide.load(f"{s3.url}/model", **on_s3)
    pd.testing.assert_frame_equal(
        model.predict(frame), tallwide.train(frame, "y", **QUICK).model.predict(frame)
    )
    model.predict(f"{s3.url}/data/*/*.parquet", out=f"{s3.url}/predictions", **on_s3)
    assert len(pd.read_parquet(f"{s3.url}/predictions", storage_options=s3.options)) == 2000

    files, root = fsspec.url_to_fs(s3.url, **s3.options, use_listings_cache=False)
    assert not [name for name in files.find(root) if "partial" in name]
    assert not any(s3.options["secret"].encode() in files.cat(name) for name in files.find(root))
    with pytest.raises(InputError, match="No data files"):
        tallwide.inspect(f"{s3.url}/absent", **on_s3)
