"""Plans: all that a device does for one batch, as plain data."""
