"""Job execution on local cores or on a Dask cluster."""
