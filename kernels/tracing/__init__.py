"""Pipelines: finds a function's graph by calling it on stand-ins, and runs that graph as an operator."""
