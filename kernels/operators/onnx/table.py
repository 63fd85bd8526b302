"""The table of ONNX's operators, which the modules in `operators/` fill.

An entry is a function in NumPy. It takes a node's inputs in order and its attributes by name, so an argument that
became an input in a later opset needs no second entry. If all its inputs are known, the same lines run on the host. It
may also name `opset`, `outputs` (their number), `precision`, and `run`, which runs a branch. A node with an attribute
that it does not name is refused.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from clspool.errors import InvalidJobError

F = TypeVar("F", bound=Callable[..., Any])


class NotKnownError(InvalidJobError):
    """A step needs a value that only the device will have."""


class Entry(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    known: tuple[str, ...]
    takes_sizes: bool
    needs_device: bool


TABLE: dict[str, Entry] = {}


def operator(*names: str, known: str = "", takes_sizes: bool = False, needs_device: bool = False) -> Callable[[F], F]:
    """Enter a function under these names.

    The parameters in `known` must be known when the model is traced, and come as Python numbers and lists, which may
    hold a `Size`. With `takes_sizes` it also computes on arrays of those, as `Shape` gives. With `needs_device` it
    never runs on the host.
    """

    def enter(function: F) -> F:
        parameters = tuple(inspect.signature(function).parameters)
        entry = Entry(function, parameters, tuple(known.split()), takes_sizes, needs_device)
        TABLE.update(dict.fromkeys(names, entry))
        return function

    return enter
