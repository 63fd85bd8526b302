"""Finds the user's line behind a step, and puts it in messages."""

import linecache
import sys

from clspool.kernels.graph.nodes import Origin


def origin_of(name: str) -> Origin:
    """With the user's innermost line within the traced function. If that calls a library, its function is the step.

    Where all the lines are in installed packages, it is the innermost that is neither NumPy's nor ours.
    """
    frame, installed, called = sys._getframe(1), None, ""
    while frame.f_back and frame.f_code.co_name != "_trace_with":
        if not frame.f_globals.get("__name__", "").startswith(("clspool.", "numpy.", "contextlib", "typing")):
            if "-packages" not in frame.f_code.co_filename:
                return Origin(name or called, frame.f_code.co_filename, frame.f_lineno)
            installed, called = (
                installed or Origin(name, frame.f_code.co_filename, frame.f_lineno),
                frame.f_code.co_name,
            )
        frame = frame.f_back
    return installed or Origin(name)


def described(origin: Origin, reason: str) -> str:
    """The reason with the step's name, and the user's line."""
    named = reason if not origin.name or reason.startswith(origin.name) else f"{origin.name}: {reason}"
    if not origin.file:
        return named
    code = linecache.getline(origin.file, origin.line).strip()
    return f"{named} ({origin.file}, line {origin.line}{': ' * bool(code)}{code})"
