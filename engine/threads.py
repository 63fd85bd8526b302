"""Runs users' slow code, such as a pipeline's function or a `load`, off the trio thread."""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

from clspool.workers.memory.staging import usable_cores

T = TypeVar("T")


def loading_threads() -> int:
    """More than the cores, since loading may wait for a disk or a network."""
    return min(usable_cores() + 4, 32)


async def run_aside(function: Callable[..., T], *arguments: object, limiter: trio.CapacityLimiter | None = None) -> T:
    """Outside trio's limit on threads, which may all be the user's own, waiting for the engine."""
    limiter = limiter or trio.CapacityLimiter(math.inf)
    return await trio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)
