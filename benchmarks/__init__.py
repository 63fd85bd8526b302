"""Each module has `rows(device)`, which measures clspool beside a baseline. `python -m benchmarks` runs them."""
