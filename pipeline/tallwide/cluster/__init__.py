"""Starting, reaching and checking Dask clusters."""
