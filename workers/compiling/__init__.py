"""Turns a plan's programs into kernels, and checks them before a job relies on them."""
