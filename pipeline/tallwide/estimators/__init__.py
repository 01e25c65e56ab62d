"""For scikit-learn and Dask: estimators, a transformer, and augmentation of frames."""
