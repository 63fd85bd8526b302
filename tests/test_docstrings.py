"""What help() shows for each exported name: it names every argument, and its examples are right."""

import doctest
import inspect
import re

import numpy as np
import pytest

import clspool
from clspool import kernels as k

EXPORTED = {name: getattr(module, name) for module in (clspool, k) for name in module.__all__}
del EXPORTED["kernels"], EXPORTED["ndimage"]
WITH_EXAMPLES = [name for name, value in EXPORTED.items() if ">>>" in (value.__doc__ or "")]

# Users are given these and never construct them, so their arguments are private.
GIVEN = {
    "BlockingEngine",
    "Client",
    "Cluster",
    "Connection",
    "Constant",
    "Engine",
    "JobChannel",
    "ResultChannel",
    "Symbol",
    "Tensor",
}


@pytest.mark.parametrize("name", EXPORTED)
def test_the_docstring_names_every_argument(name):
    value = EXPORTED[name]
    assert value.__doc__
    assert not value.__doc__.startswith(f"{name}("), "it has only the docstring that a dataclass generates"
    if name not in GIVEN and not (inspect.isclass(value) and issubclass(value, Exception)):
        prose = value.__doc__.partition(">>>")[0]
        assert set(inspect.signature(value).parameters) - set(re.findall(r"\w+", prose)) == set()


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking("cpu") as engine:
        yield engine


# To compile little, most examples use the operators and dtypes of the jobs that `clspool doctor` runs.
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_give_what_they_show(name, engine):
    names = {"np": np, "clspool": clspool, "k": k, "engine": engine}
    examples = doctest.DocTestParser().get_doctest(EXPORTED[name].__doc__, names, name, None, 0)
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(examples, out=report.append).failed, "".join(report)
