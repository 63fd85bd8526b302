"""NumPy's functions on the graph's primitives. Importing this registers them."""

from clspool.kernels.operators.numpy_functions import (  # noqa: F401
    creation,
    cumulative,
    elementwise,
    histograms,
    indexing,
    joining,
    masks,
    padding,
    products,
    quantiles,
    recipes,
    reductions,
    shapes,
    ufuncs,
)
