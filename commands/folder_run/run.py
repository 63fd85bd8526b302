"""One run over the inputs: which files need work, and what became of each."""

import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from clspool.commands.folder_run.errors import StopError, cause_of, write_error
from clspool.commands.folder_run.finding import FoundFile, find
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import JournalRecord
from clspool.commands.folder_run.names import choose_name, reserved_names
from clspool.commands.folder_run.output_folder import OutputFolder
from clspool.commands.folder_run.stamps import FileStamp
from clspool.commands.folder_run.table import Entry, Table
from clspool.commands.folder_run.tasks import FileResult, FileTask
from clspool.commands.folder_run.user_code import digest, watch_reads
from clspool.files import is_data, split_dataset


class Failure(NamedTuple):
    file: str
    error: str


class Skipped(NamedTuple):
    file: str
    reason: str


@dataclass
class RunSummary:
    """`renamed` counts the files whose name in the output folder is not their relative path."""

    done: int = 0
    up_to_date: int = 0
    renamed: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def seen(self) -> int:
        return self.done + self.up_to_date + len(self.skipped) + len(self.failures)


@dataclass
class FolderRun:
    """Plans the tasks and records their results. It runs on one thread, so names are given in a fixed order."""

    inputs: Sequence[Path]
    folder: OutputFolder
    format: Format
    fingerprint: str
    force: bool
    summary: RunSummary
    on_failure: Callable[[Failure], None]
    table: Table | None = None
    _digest: Callable[[str], str] = field(init=False, default_factory=lambda: functools.cache(digest))

    def count(self) -> int:
        """What `summary.seen` will reach."""
        return sum(1 for _ in find(self.inputs, self.folder.path))

    def tasks(self) -> Iterator[FileTask]:
        """The files that need work. Taking one removes its old outputs."""
        reserved = reserved_names(self.inputs, self.folder.path)
        for found in find(self.inputs, self.folder.path):
            if found.error:
                self._fail(found.shown, found.error)
            elif found.skipped:
                self._leave_out(found, found.skipped)
            elif found.same_as and (not found.is_named or is_data(found.same_as)):
                self.summary.skipped.append(Skipped(found.shown, f"it is the same file as {found.same_as}"))
            elif task := self._plan(found, reserved):
                yield task

    def record_results(self, results: Iterable[tuple[FileTask, FileResult]]) -> None:
        """Raises `StopError` if there is no point in going on."""
        with watch_reads({}) as reads:
            for task, result in results:
                if isinstance(result, Exception):
                    self._fail_or_stop(task.shown, result)
                    continue
                # A copy, since other threads may add to it.
                record = task.record._replace(reads=tuple(sorted(reads.copy().items()))) if reads else task.record
                try:
                    self.folder.finish(record, result)
                    self.summary.done += 1
                except OSError as error:
                    self._fail_or_stop(task.shown, write_error(error))

    def write_table(self) -> None:
        """Call it once every result is recorded."""

        def fail(entry: Entry, cause: str) -> None:
            self.summary.up_to_date -= entry.is_up_to_date
            self.summary.done -= not entry.is_up_to_date
            self._fail(entry.shown, cause)

        if self.table:
            self.table.write(fail)

    def _plan(self, found: FoundFile, reserved: set[str]) -> FileTask | None:
        try:
            stamp = FileStamp.of(found.path)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                self._fail(found.shown, "its path is longer than the system allows; move it to a shorter one")
                return None
            stamp = FileStamp()  # reading it will fail too, and say why
        if stamp is None:
            self._leave_out(found, "it is a pipe, a socket or a device")
            return None
        name = choose_name(found, stamp, self.folder.journal, reserved)
        old = self.folder.journal.get(name, self.format)
        # A file that an earlier run took is not skipped: if it is unreadable now, it is damaged.
        if old is None and not is_data(split_dataset(found.path)[0]):
            self._leave_out(found, _why_not_data(split_dataset(found.path)[0]))
            return None
        self.summary.renamed += name != found.relative
        record = JournalRecord(name, self.format, found.path, found.route, stamp, self.fingerprint)
        if old is not None and not self.force and self._is_up_to_date(old, record):
            if old.route != record.route:  # the output folder has moved, and the old route leads elsewhere
                self.folder.journal.append(old._replace(route=record.route))
                self.folder.journal.flush()
            self.summary.up_to_date += 1
            if self.table:
                self.table.add(Entry(name, found.shown, is_up_to_date=True))
            return None
        try:
            self.folder.begin(record, old)
        except OSError as error:
            self._fail_or_stop(found.shown, write_error(error))
            return None
        if self.table:
            self.table.add(Entry(name, found.shown, is_up_to_date=False))
        return FileTask(record, found.shown)

    def _is_up_to_date(self, old: JournalRecord, new: JournalRecord) -> bool:
        is_same_work = (old.name, old.input, old.fingerprint) == (new.name, new.input, new.fingerprint)
        is_same_work = is_same_work and all(self._digest(path) == then for path, then in old.reads)
        return is_same_work and new.stamp.is_unchanged_since(old.stamp) and self.folder.holds(old)

    def _leave_out(self, found: FoundFile, reason: str) -> None:
        if found.is_named:
            self._fail(found.shown, reason)
        else:
            self.summary.skipped.append(Skipped(found.shown, reason))

    def _fail_or_stop(self, file: str, error: Exception) -> None:
        if isinstance(error, StopError):
            raise error
        self._fail(file, cause_of(error))

    def _fail(self, file: str, cause: str) -> None:
        self.summary.failures.append(Failure(file, cause))
        self.on_failure(self.summary.failures[-1])


def _why_not_data(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return "it is not a kind of file that clspool reads" if file.read(1) else "the file is empty"
    except OSError as error:
        is_broken_link = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and os.path.lexists(path)
        return "it is a broken link" if is_broken_link else cause_of(error)
