"""The order of waiting jobs: by priority, then in turn among flows, then in turn among groups."""

import bisect
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from clspool.schedules.work import Group, Span

# Once lower priorities have been passed over for this many seconds, their oldest job gets every
# fourth turn. Unlike a priority that grows with age, this bounds the wait whatever the numbers are.
PATIENCE = 0.25
AGED_TURN = 4


@dataclass(eq=False, slots=True)
class Line:
    """The waiting spans of one group, flow and priority, oldest first."""

    group: Group
    flow: Hashable
    priority: float
    spans: OrderedDict[Span, None] = field(default_factory=OrderedDict)
    jobs: int = 0

    @property
    def head(self) -> Span:
        return next(iter(self.spans))


class WaitingRoom:
    def __init__(self) -> None:
        self._levels: dict[float, OrderedDict[Hashable, OrderedDict[Group, Line]]] = {}
        self._priorities: list[float] = []
        self._groups: dict[Group, dict[tuple[Hashable, float], Line]] = {}
        self._passed_over_since: float | None = None
        self._turns_passed_over = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def jobs_of(self, group: Group) -> int:
        return sum(line.jobs for line in self._groups.get(group, {}).values())

    def spans_of(self, group: Group) -> list[Span]:
        return [span for line in self._groups.get(group, {}).values() for span in line.spans]

    def add(self, span: Span, *, in_front: bool = False) -> Line:
        request = span.request
        lines = self._groups.setdefault(request.group, {})
        line = lines.get((request.flow, request.priority))
        if line is None:
            line = lines[request.flow, request.priority] = Line(request.group, request.flow, request.priority)
            if line.priority not in self._levels:
                self._levels[line.priority] = OrderedDict()
                bisect.insort(self._priorities, line.priority)
            self._levels[line.priority].setdefault(line.flow, OrderedDict())[line.group] = line
        line.spans[span] = None
        if in_front:
            line.spans.move_to_end(span, last=False)
        line.jobs += len(span)
        return line

    def remove(self, span: Span) -> None:
        request = span.request
        line = self._groups[request.group][request.flow, request.priority]
        del line.spans[span]
        line.jobs -= len(span)
        if not line.spans:
            self._close(line)

    def lines(self, now: float) -> Iterator[Line]:
        """The lines in the order in which they should be served."""
        if self._aged_turn_is_due(now):
            lower = (line for priority in self._priorities[:-1] for line in self._lines_at(priority))
            yield min(lower, key=lambda line: line.head.request.submitted)
        for priority in reversed(self._priorities):
            yield from self._lines_at(priority)

    def take(self, line: Line, count: int, now: float, *, from_back: bool = False) -> list[Span]:
        """Up to `count` jobs from `line`, and then from the other lines of its group."""
        self._count_turn(line, now)
        flows = self._levels[line.priority]
        flows.move_to_end(line.flow)
        flows[line.flow].move_to_end(line.group)

        taken: list[Span] = []
        others = [other for other in self._groups[line.group].values() if other is not line]
        for source in (line, *sorted(others, key=lambda other: -other.priority)):
            while count and source.spans:
                span = next(reversed(source.spans)) if from_back else source.head
                if len(span) > count:
                    span = span.split(count, from_back=from_back)
                    source.jobs -= count
                else:
                    self.remove(span)
                taken.append(span)
                count -= len(span)
        return taken

    def _lines_at(self, priority: float) -> Iterator[Line]:
        for groups in self._levels[priority].values():
            yield from groups.values()

    def _aged_turn_is_due(self, now: float) -> bool:
        return (
            self._passed_over_since is not None
            and now - self._passed_over_since >= PATIENCE
            and self._turns_passed_over >= AGED_TURN - 1
        )

    def _count_turn(self, line: Line, now: float) -> None:
        if len(self._priorities) == 1:
            return
        if self._aged_turn_is_due(now) and line.priority < self._priorities[-1]:
            self._turns_passed_over = 0
            return
        self._turns_passed_over += 1
        if self._passed_over_since is None:
            self._passed_over_since = now

    def _close(self, line: Line) -> None:
        del self._groups[line.group][line.flow, line.priority]
        if not self._groups[line.group]:
            del self._groups[line.group]
        flows = self._levels[line.priority]
        del flows[line.flow][line.group]
        if not flows[line.flow]:
            del flows[line.flow]
        if not flows:
            del self._levels[line.priority]
            del self._priorities[bisect.bisect_left(self._priorities, line.priority)]
            if len(self._priorities) < 2:
                self._passed_over_since, self._turns_passed_over = None, 0
