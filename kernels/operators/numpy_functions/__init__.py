"""NumPy's functions on the graph's primitives. Importing this registers them."""
