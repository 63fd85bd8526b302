"""What only the kernels know of a job: whether its data had a fault, and how many rows its trimmed outputs have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node


class JobStatus(NamedTuple):
    """The meaning of a graph's last output, which is not the user's.

    Its first element is 0, or the number from 1 of the one of `faults` that fails the job. `lengths` has, for each of
    the other outputs, the place in it of that output's length, or 0 if the output is whole.
    """

    faults: tuple[str, ...]
    lengths: tuple[int, ...]

    def applied(self, outputs: Sequence[Array]) -> tuple[Array, ...]:
        """The user's outputs, from the graph's. Trimmed ones are copies, so that a few rows hold no large block."""
        values = outputs[-1].ravel().tolist()
        if values[0]:
            raise InvalidJobError(self.faults[values[0] - 1])
        pairs = zip(outputs, self.lengths, strict=False)
        return tuple([output[: values[place]].copy() if place else output for output, place in pairs])


def status_of(faults: Sequence[tuple[Node, str]], lengths: Sequence[Node | None]) -> tuple[JobStatus, Node]:
    """`faults` are conditions with their messages, and `lengths` has an int32 for each output that is trimmed."""
    node = nodes.scalar(np.int32(0))
    for number, (condition, _) in reversed(list(enumerate(faults, 1))):
        node = nodes.formula("where", np.int32, condition, nodes.scalar(np.int32(number)), node)
    places = {length: place for place, length in enumerate(dict.fromkeys(filter(None, lengths)), 1)}
    for length, place in places.items():
        node = nodes.overlay(nodes.broadcast_to(node, (len(places) + 1,)), nodes.reshape(length, (1,)), [place])
    messages = tuple(message for _, message in faults)
    return JobStatus(messages, tuple(places[length] if length else 0 for length in lengths)), node
