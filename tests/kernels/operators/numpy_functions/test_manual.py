import re
from pathlib import Path

import numpy as np

from clspool import kernels as k
from clspool.kernels.tracing.tracer import FUNCTIONS

PAGE = (Path(__file__).parents[4] / "docs/numpy.md").read_text()
TABLE = PAGE.partition("| Kind | Functions |")[2].partition("\n\n")[0]


def takes(ufunc):
    for dtype in ("float32", "int32"):
        try:
            op = k.pipeline(lambda x, y: ufunc(*[x, y][: ufunc.nin]))
            second = "int32" if ufunc is np.ldexp else dtype
            return bool(op.validate(k.TensorInfo((2, 2), dtype), k.TensorInfo((2, 2), second)))
        except ValueError:
            pass
    return False


def test_the_manual_lists_just_the_functions_that_a_pipeline_takes():
    listed = set(re.findall(r"`([\w.]+)`", TABLE))
    ufuncs = {each.__name__ for each in vars(np).values() if isinstance(each, np.ufunc) and takes(each)}
    functions = {each.__name__ for each in FUNCTIONS if getattr(each, "__module__", "").startswith("numpy")} - {"ufunc"}
    methods = {
        f".{name}" for name in FUNCTIONS if isinstance(name, str) and name.isidentifier() and not hasattr(np, name)
    }
    newer = {name for name in ("unstack", "cumulative_sum", "cumulative_prod") if not hasattr(np, name)}
    assert listed - newer == ufuncs | functions | methods
