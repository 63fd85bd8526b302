"""The tuner, and the file that keeps its choices."""
