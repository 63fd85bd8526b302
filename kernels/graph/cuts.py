"""Follows a cut backwards through a pipeline's steps, adding up their halos."""

from typing import NamedTuple

from clspool.kernels.authoring.operator import Cut
from clspool.kernels.graph.tracing import Symbol, Trace


class _Need(NamedTuple):
    """What a piece needs of one value: its part of `axis` and a halo, or with no axis all of it."""

    axis: int | None = None
    before: int = 0
    after: int = 0


class _UncuttableError(Exception):
    pass


def cuts_through(trace: Trace, inputs: int) -> tuple[Cut, ...]:
    cuts = []
    for axis in range(min(symbol.ndim for symbol in trace.outputs)):
        try:
            needs = _needs(trace, axis)
        except _UncuttableError:
            continue
        of_inputs = [needs.get(value, _Need()) for value in range(inputs)]
        if all(needs.get(value, _Need()).axis is None for value in trace.constants):
            halo = max(need.before for need in needs.values()), max(need.after for need in needs.values())
            cuts.append(Cut(tuple(need.axis for need in of_inputs), (axis,) * len(trace.outputs), *halo))
    return tuple(cuts)


def _needs(trace: Trace, axis: int) -> dict[int, _Need]:
    needs: dict[int, _Need] = {}

    def require(symbol: Symbol, need: _Need) -> None:
        other = needs.setdefault(symbol.value, need)
        if other.axis != need.axis or (need.axis is not None and need.axis >= trace.axes_kept(symbol)):
            raise _UncuttableError
        needs[symbol.value] = _Need(need.axis, max(need.before, other.before), max(need.after, other.after))

    for symbol in trace.outputs:
        require(symbol, _Need(axis))
    for step in reversed(trace.steps):
        wanted = {index: needs[symbol.value] for index, symbol in enumerate(step.outputs) if symbol.value in needs}
        cut = Cut((None,) * len(step.inputs), ())
        if any(need.axis is not None for need in wanted.values()):
            offered = step.operator.cuts(*(symbol.info for symbol in step.inputs))
            fitting = [each for each in offered if all(each.outputs[i] == n.axis for i, n in wanted.items())]
            if not fitting:
                raise _UncuttableError
            cut = fitting[0]
        before = cut.before + max(need.before for need in wanted.values())
        after = cut.after + max(need.after for need in wanted.values())
        for symbol, input_axis in zip(step.inputs, cut.inputs, strict=True):
            require(symbol, _Need() if input_axis is None else _Need(input_axis, before, after))
    return needs
