"""Finds the usable devices, tests their drivers, and says what is wrong with the others."""
