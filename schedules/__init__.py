"""Decides which jobs run when and where. It has no clock, thread, array or I/O, so all of it can be simulated."""
