"""The functions of `clspool.kernels.ndimage`, as nodes and kernels."""
