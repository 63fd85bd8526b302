"""The trio side: the engine, its jobs, results and channels, and the fronts that wrap it."""
