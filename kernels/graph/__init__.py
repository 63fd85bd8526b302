"""Pipelines: a function's steps, found by tracing it."""
