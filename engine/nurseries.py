"""A nursery that raises a lone exception as itself, not in an `ExceptionGroup`."""

import contextlib
from collections.abc import AsyncIterator

import trio


@contextlib.asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery from which an exception leaves as itself, not inside an `ExceptionGroup`.

    Of several, the first one that is not a cancellation leaves: the others follow from it.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        error = min(group.exceptions, key=lambda each: isinstance(each, trio.Cancelled))
    # Raising it again would otherwise replace its context with whatever is being handled here.
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error, context
