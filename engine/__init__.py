"""The engine with its jobs, results and channels, on trio, and the blocking and Dask interfaces to it."""
