"""The multi-device stress test behind `clspool stress`."""
