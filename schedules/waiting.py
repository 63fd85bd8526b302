"""The order of waiting jobs: by priority, then round-robin among flows, then round-robin among groups."""

import bisect
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from clspool.schedules.records import Group, Span

# Once lower priorities have been passed over for this many seconds, their oldest line gets every
# fourth batch. Unlike a priority that grows with age, this bounds the wait whatever the numbers are.
STARVATION_SECONDS = 0.25
STARVED_SHARE = 4


@dataclass(eq=False, slots=True)
class Line:
    """The waiting spans of one group, flow and priority, oldest first."""

    group: Group
    flow: Hashable
    priority: float
    spans: OrderedDict[Span, None] = field(default_factory=OrderedDict)
    jobs: int = 0
    nbytes: int = 0

    @property
    def job_bytes(self) -> int:
        return self.nbytes // self.jobs

    @property
    def key(self) -> tuple[Group, Hashable, float]:
        return self.group, self.flow, self.priority

    @property
    def head(self) -> Span:
        return next(iter(self.spans))


@dataclass(slots=True)
class _GroupLines:
    """A group's lines, highest priority first, and their jobs in all."""

    lines: list[Line] = field(default_factory=list)
    jobs: int = 0


class WaitingJobs:
    def __init__(self) -> None:
        self._levels: dict[float, OrderedDict[Hashable, OrderedDict[Group, Line]]] = {}
        self._priorities: list[float] = []
        self._groups: dict[Group, _GroupLines] = {}
        self._by_age: OrderedDict[tuple[Group, Hashable, float], Line] = OrderedDict()
        self._passed_over_since: float | None = None
        self._batches_passed_over = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def jobs_of(self, group: Group) -> int:
        return self._groups[group].jobs if group in self._groups else 0

    def spans_of(self, group: Group) -> list[Span]:
        return [span for line in self._groups.get(group, _GroupLines()).lines for span in line.spans]

    def add(self, span: Span, *, in_front: bool = False) -> Line:
        key = span.request.group, span.request.flow, span.request.priority
        line = self._by_age.get(key) or self._open(Line(*key))
        line.spans[span] = None
        if in_front:
            line.spans.move_to_end(span, last=False)
        self._count(line, span, 1)
        return line

    def remove(self, span: Span) -> None:
        line = self._by_age[span.request.group, span.request.flow, span.request.priority]
        del line.spans[span]
        self._count(line, span, -1)
        if not line.spans:
            self._close(line)

    def lines(self, now: float) -> Iterator[Line]:
        """The lines in the order in which they should be served."""
        if self._is_starved_line_due(now):
            yield next(line for line in self._by_age.values() if line.priority < self._priorities[-1])
        for priority in reversed(self._priorities):
            yield from self._lines_at(priority)

    def take(self, line: Line, count: int, now: float, *, from_back: bool = False) -> list[Span]:
        """Up to `count` jobs from `line`, and then from the other lines of its group."""
        self._count_batch(line, now)
        flows = self._levels[line.priority]
        flows.move_to_end(line.flow)
        flows[line.flow].move_to_end(line.group)
        self._by_age.move_to_end(line.key)

        taken: list[Span] = []
        of_group = self._groups[line.group]
        while count and of_group.lines:
            source = line if line.spans else of_group.lines[0]
            span = next(reversed(source.spans)) if from_back else source.head
            if len(span) > count:
                span = span.split(count, from_back=from_back)
                self._count(source, span, -1)
            else:
                self.remove(span)
            taken.append(span)
            count -= len(span)
        return taken

    def _count(self, line: Line, span: Span, sign: int) -> None:
        jobs = sign * len(span)
        line.jobs += jobs
        line.nbytes += jobs * span.request.job_bytes
        self._groups[line.group].jobs += jobs

    def _lines_at(self, priority: float) -> Iterator[Line]:
        for groups in self._levels[priority].values():
            yield from groups.values()

    def _is_starved_line_due(self, now: float) -> bool:
        return (
            self._passed_over_since is not None
            and now - self._passed_over_since >= STARVATION_SECONDS
            and self._batches_passed_over >= STARVED_SHARE - 1
        )

    def _count_batch(self, line: Line, now: float) -> None:
        if len(self._priorities) == 1:
            return
        if self._is_starved_line_due(now) and line.priority < self._priorities[-1]:
            self._batches_passed_over = 0
            return
        self._batches_passed_over += 1
        if self._passed_over_since is None:
            self._passed_over_since = now

    def _open(self, line: Line) -> Line:
        self._by_age[line.key] = line
        bisect.insort(self._groups.setdefault(line.group, _GroupLines()).lines, line, key=lambda each: -each.priority)
        if line.priority not in self._levels:
            self._levels[line.priority] = OrderedDict()
            bisect.insort(self._priorities, line.priority)
        self._levels[line.priority].setdefault(line.flow, OrderedDict())[line.group] = line
        return line

    def _close(self, line: Line) -> None:
        del self._by_age[line.key]
        self._groups[line.group].lines.remove(line)
        if not self._groups[line.group].lines:
            del self._groups[line.group]
        flows = self._levels[line.priority]
        del flows[line.flow][line.group]
        if not flows[line.flow]:
            del flows[line.flow]
        if not flows:
            del self._levels[line.priority]
            del self._priorities[bisect.bisect_left(self._priorities, line.priority)]
            if len(self._priorities) < 2:
                self._passed_over_since, self._batches_passed_over = None, 0
