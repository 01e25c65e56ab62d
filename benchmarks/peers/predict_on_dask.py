"""Scoring Parquet with xgboost.dask: python predict_on_dask.py MODEL DATA OUT"""

import sys

import dask.dataframe as dd
import xgboost
from dask_ml.preprocessing import Categorizer
from on_dask import local_client
from xgboost import dask as dxgb

if __name__ == "__main__":
    model, data, out = sys.argv[1:]
    booster = xgboost.Booster(model_file=model)
    with local_client() as client:
        frame = dd.read_parquet(data, columns=booster.feature_names).persist()
        frame = Categorizer(columns=list(frame.select_dtypes("string").columns)).fit_transform(frame)
        dxgb.inplace_predict(client, booster, frame).to_frame("prediction").to_parquet(out)
    print("{}")
