"""The descriptions of the arguments that many filters share, and the decorator that puts them in a docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = {
    "input": "One of the pipeline's arrays, or a captured one.",
    "output": "The result's dtype, which is the input's by default, or one of the pipeline's arrays to write it to.",
    "mode": 'What lies beyond the edge of `a b c`: "reflect" (`c b a | a b c`), "mirror" (`c b | a b c`), "nearest", '
    '"wrap" or "constant". A filter with a pass for each axis also takes one for each.',
    "cval": 'The value beyond the edge in the mode "constant". It may differ for each job.',
    "origin": "Moves the window from the centre, towards lower indices if positive. One value, or one for each axis.",
    "axis": "The axis to filter along.",
    "axes": "The axes to filter along; all by default.",
    "size": "The window's length: one value, or one for each axis.",
    "footprint": "Booleans that mark the window's elements. It takes the place of `size`.",
    "weights": "An array with a dimension for each filtered axis. It may differ for each job.",
    "sigma": "The Gaussian's standard deviation in elements: one value, or one for each axis.",
    "order": "0 smooths, and a higher one takes that derivative of the Gaussian.",
    "truncate": "The window reaches this many standard deviations to each side.",
    "radius": "How many elements the window reaches to each side. It takes the place of `truncate`.",
    "extra_arguments": "Further arguments for the function.",
    "extra_keywords": "Further keyword arguments for the function.",
}


def documented(**own: str) -> Callable[[F], F]:
    """Put the sections Parameters and Returns before Examples. `own` adds descriptions, or replaces shared ones."""

    def document(function: F) -> F:
        descriptions = _SHARED | own
        entries = [
            f"{name}\n{textwrap.fill(descriptions[name], 100, initial_indent='    ', subsequent_indent='    ')}"
            for name in inspect.signature(function).parameters
        ]
        sections = ["Parameters\n----------", *entries, "\nReturns\n-------\nSymbol\n    It has the input's shape.\n"]
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace(
            "Examples", "\n".join([*sections, "Examples"])
        )
        return function

    return document
