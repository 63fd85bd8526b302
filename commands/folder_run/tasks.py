"""The settings and tasks that a folder run passes to its local threads or Dask workers."""

from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import JournalRecord
from clspool.commands.folder_run.operator_spec import OperatorSpec
from clspool.commands.folder_run.writing import Draft


class EngineOptions(NamedTuple):
    devices: str | Sequence[str]
    memory_limit: int | None
    isolate: bool
    trace: Path | None

    @classmethod
    def from_flags(
        cls,
        devices: list[str] | None,
        memory_limit: int | None,
        isolate: bool,
        timeout: float | None,
        trace: Path | None,
    ) -> "EngineOptions":
        """A timeout needs worker processes: only by killing one can a late kernel be stopped."""
        return cls(
            ",".join(devices).split(",") if devices else "auto", memory_limit, isolate or timeout is not None, trace
        )


class RunSettings(NamedTuple):
    """All that the tasks of a run have in common. `drafts` is the folder to write to."""

    spec: OperatorSpec
    fingerprint: str
    drafts: str
    format: Format
    timeout: float | None


class FileTask(NamedTuple):
    """One file. `shown` is its name in messages."""

    record: JournalRecord
    shown: str


FileResult: TypeAlias = list[Draft] | Exception
FileResults: TypeAlias = Generator[tuple[FileTask, FileResult], None, None]
MapFiles: TypeAlias = Callable[[RunSettings, Iterable[FileTask]], FileResults]
