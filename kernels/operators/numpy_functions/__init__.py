"""NumPy's functions on the graph's primitives. Importing this registers them."""

from clspool.kernels.operators.numpy_functions import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    joining,
    masks,
    padding,
    shapes,
    ufuncs,
)
