"""The output folder. Only the run that holds its lock changes it, in an order that is safe to stop anywhere."""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH102, PTH105, PTH106, PTH108, PTH110, PTH112, PTH116, PTH120

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of, write_error
from clspool.commands.folder_run.formats import Format, fold
from clspool.commands.folder_run.journal import Journal, JournalRecord
from clspool.commands.folder_run.stamps import folder_size
from clspool.commands.folder_run.writing import Draft
from clspool.files import is_zarr

STATE = ".clspool"
_SLOW_TO_DELETE = 256 << 20


class OutputFolder:
    def __init__(self, path: Path, journal: Journal, drafts: Path) -> None:
        self.path = path
        self.journal = journal
        self.drafts = drafts
        self._rows = f"{path}/{STATE}/rows"
        self._had_rows = os.path.exists(self._rows)
        self._was_empty = not self._had_rows and all(each.name == STATE for each in path.iterdir())

    def holds(self, record: JournalRecord) -> bool:
        """Whether the outputs of a finished record are all there, at their full sizes."""
        size_of = folder_size if record.format is Format.ZARR else os.path.getsize
        try:
            sizes = [size_of(self._file(record, index)) for index in range(len(record.sizes))]
            rows = record.rows and os.stat(self.rows_file(record)).st_size
        except OSError:
            return False
        return bool(sizes or rows) and (tuple(sizes), rows) == (record.sizes, record.rows)

    def rows_file(self, record: JournalRecord) -> str:
        return f"{self._rows}/{hashlib.sha256(os.fsencode(f'{record.name}.{record.format}')).hexdigest()[:32]}"

    def begin(self, record: JournalRecord, old: JournalRecord | None) -> None:
        """Removes the old outputs first, so that they cannot pass for new ones if the run is stopped."""
        if not self._was_empty:
            self._remove(old or record)
            if self._had_rows:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self.rows_file(old or record))
        self.journal.append(record)

    def finish(self, record: JournalRecord, drafts: Sequence[Draft]) -> None:
        drafts, rows = (drafts[:-1], drafts[-1]) if drafts[-1].holds_rows else (drafts, None)
        if names := [draft.output for draft in drafts if draft.output is not None]:
            record = record._replace(keys=record.format.keys_of(record.name, names))
            self.journal.append(record)
        self.journal.flush()  # no output appears before the record that gives it its name
        try:
            for index, draft in enumerate(drafts):
                path = self._file(record, index)
                if record.format is Format.ZARR and is_zarr(path):  # a folder cannot be moved over another
                    self._discard(path)
                _move(draft.path, path)
            if rows:
                _move(rows.path, self.rows_file(record))
        except OSError:
            self._remove(record)
            raise
        self.journal.append(record._replace(sizes=tuple(draft.size for draft in drafts), rows=rows.size if rows else 0))
        self.journal.flush()

    def _file(self, record: JournalRecord, index: int) -> str:
        return f"{self.path}/{record.format.file_name(record.name, record.keys[index] if record.keys else index)}"

    def _remove(self, record: JournalRecord) -> None:
        # Without keys, an unfinished record does not say how many files it has. They are created in rising order and
        # removed in falling order, so their indices have no gap.
        count = 1 if record.format is Format.MSGPACK else len(record.keys or record.sizes)
        exists = is_zarr if record.format is Format.ZARR else os.path.isfile
        while record.format is not Format.MSGPACK and not record.keys and exists(self._file(record, count)):
            count += 1
        for path in [self._file(record, index) for index in reversed(range(count))]:
            if record.format is not Format.ZARR:
                if exists(path):
                    os.unlink(path)
            elif exists(path) or (record.sizes and os.path.isdir(path)):  # a finished one may have lost its metadata
                self._discard(path)

    def _discard(self, folder: str) -> None:
        """It is moved among the drafts first: Zarr would read a half-deleted array, with zeros for what is gone."""
        os.replace(folder, discarded := f"{self.drafts}/discarded-{secrets.token_hex(8)}")
        shutil.rmtree(discarded, ignore_errors=True)

    def tidy(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk the journal stays long, but valid
            self.journal.compact(self.drafts / "journal")
        with contextlib.suppress(OSError):  # unless it is empty
            os.rmdir(self._rows)


@contextlib.contextmanager
def open_folder(path: Path, on_wait: Callable[[str], None]) -> Iterator[OutputFolder]:
    """If another run has the folder, calls `on_wait` and waits for it to end."""
    state = path.absolute() / STATE
    with contextlib.ExitStack() as stack:
        try:
            _make_folders(str(state))
            _lock(
                stack.enter_context((state / "lock").open("ab")).fileno(),
                lambda: on_wait(f"another run on {path} to end"),
            )
            shutil.rmtree(state / "drafts", ignore_errors=True)
            journal = Journal(state / "journal.jsonl", fold if ignores_case(state) else str)
            stack.callback(journal.close)
            # A new name for each run, since a killed run's cluster workers may still be writing drafts.
            drafts = state / "drafts" / secrets.token_hex(8)
            drafts.mkdir(parents=True)
            folder = OutputFolder(path, journal, drafts)
        except OSError as error:
            if isinstance(stop := write_error(error), StopError):
                raise stop from None
            raise UsageError(f"cannot use {path} as the output folder: {cause_of(error)}") from None
        stack.push(lambda kind, *_: _clear(drafts, interrupted=kind is KeyboardInterrupt))
        yield folder
        folder.tidy()


def ignores_case(state: Path) -> bool:
    """Whether the file system finds the file "lock" under another case."""
    return (state / "LOCK").exists()


def _lock(descriptor: int, on_wait: Callable[[], None]) -> None:
    """The system releases it when the process ends, however it ends."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        on_wait()
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _move(source: str, destination: str) -> None:
    try:
        os.replace(source, destination)
    except FileNotFoundError:
        _make_folders(os.path.dirname(destination))
        os.replace(source, destination)


def _make_folders(path: str) -> None:
    """`os.makedirs` calls itself for each level, and so fails at about a thousand."""
    missing = []
    while path and not os.path.exists(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        with contextlib.suppress(FileExistsError):  # another run has just made it
            os.mkdir(folder)


def _clear(drafts: Path, *, interrupted: bool) -> None:
    """Deletes the drafts. Gigabytes take seconds, so after Ctrl-C those are left to the next run."""
    with contextlib.suppress(OSError):
        drafts = drafts.rename(drafts.with_suffix(".closed"))  # so that running threads can add no more
        if interrupted and folder_size(str(drafts)) > _SLOW_TO_DELETE:
            return
    shutil.rmtree(drafts.parent, ignore_errors=True)
