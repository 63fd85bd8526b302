"""Everything that touches an OpenCL driver."""

import os

# pyopencl keeps an SQLite cache that breaks every kernel when it is damaged or read-only, and saves
# 0.3 ms when it is not. Drivers cache the compiled programs themselves.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
