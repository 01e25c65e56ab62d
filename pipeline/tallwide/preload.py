"""Imported once by the process that local workers fork from."""

import gc

from tallwide.execution.imports import import_xgboost_lightly

import_xgboost_lightly()

# ruff: noqa: E402, F401
import distributed
import pandas
import scipy.special

import tallwide.data.io.parquet
import tallwide.execution.dask_workers
import tallwide.experiments.trial
import tallwide.learners.kinds.boosted
import tallwide.training.train

gc.freeze()
