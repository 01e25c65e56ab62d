"""Imported once by the process that local workers fork from."""

import gc
import importlib

from tallwide.execution.imports import import_xgboost_lightly

import_xgboost_lightly()
for _name in (
    "distributed",
    "pandas",
    "scipy.special",
    "tallwide.training.train",
    "tallwide.experiments.trial",
    "tallwide.learners.kinds.boosted",
    "tallwide.data.io.parquet",
):
    importlib.import_module(_name)
gc.freeze()
