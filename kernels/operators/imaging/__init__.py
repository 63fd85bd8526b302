"""Operators with one input: functions of a cell and its neighbours."""
