"""Each driver's known faults, and their workarounds."""
