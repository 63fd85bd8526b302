"""What a run asks of those who do its work, on this machine or on a cluster."""

from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import Record
from clspool.commands.folder_run.recipe import Recipe
from clspool.commands.folder_run.writing import Draft


class EngineOptions(NamedTuple):
    devices: str | Sequence[str]
    memory_limit: int | None
    isolate: bool
    trace: Path | None


class Order(NamedTuple):
    """All that the tasks of a run have in common. `drafts` is the folder to write to."""

    recipe: Recipe
    fingerprint: str
    drafts: str
    format: Format
    timeout: float | None


class Task(NamedTuple):
    """One file. `shown` is its name in messages."""

    record: Record
    shown: str


Outcome: TypeAlias = list[Draft] | Exception
Outcomes: TypeAlias = Generator[tuple[Task, Outcome], None, None]
Process: TypeAlias = Callable[[Order, Iterable[Task]], Outcomes]
