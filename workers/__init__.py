"""Everything that touches an OpenCL driver."""

import os

# pyopencl keeps an SQLite cache that breaks every kernel when it is damaged or read-only, and saves
# 0.3 ms when it is not. Most drivers cache compiled programs themselves, and binaries.py does it for AMD's.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
