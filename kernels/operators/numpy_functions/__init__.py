"""NumPy's functions on the graph's primitives. Importing this registers them."""

from clspool.kernels.operators.numpy_functions import elementwise, indexing, shapes, ufuncs  # noqa: F401
