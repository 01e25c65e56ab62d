"""Scoring Parquet with xgboost.dask: python predict_on_dask.py MODEL DATA OUT"""

import sys

import dask.dataframe as dd
import pandas as pd
import xgboost
from on_dask import local_client
from xgboost import dask as dxgb

if __name__ == "__main__":
    model, data, out = sys.argv[1:]
    booster = xgboost.Booster(model_file=model)
    # The levels seen in training, which spares a pass to find them.
    types = {
        name: pd.CategoricalDtype(levels.to_pylist())
        for name, levels in booster.get_categories(export_to_arrow=True).to_arrow()
        if levels is not None
    }
    with local_client() as client:
        frame = dd.read_parquet(data, columns=booster.feature_names).astype(types)
        dxgb.inplace_predict(client, booster, frame).to_frame("prediction").to_parquet(out)
    print("{}")
