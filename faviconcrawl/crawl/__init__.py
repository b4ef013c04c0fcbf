"""The crawl's machinery: the frontier, worker processes, feeds and Dask."""
