"""Running shards as tasks on a Dask cluster."""
