"""Writes the OpenCL C for the fused steps of a graph."""
