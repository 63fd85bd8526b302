"""The file of `--table`. Each input's rows are kept in the output folder, and are joined at the end of every run."""

import codecs
import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of, write_error
from clspool.commands.folder_run.formats import Format, name_of_output
from clspool.commands.folder_run.output_folder import STATE, OutputFolder
from clspool.commands.folder_run.rows import FILE_COLUMN, encode_header
from clspool.files import is_data

_HEAD_BYTES = 1 << 20
# Other programs quote the header too, or quote no plain name. So do spreadsheets, when they save an edited table.
_OUR_START = re.compile(rb'(\xef\xbb\xbf)?%b(,[^",\r\n]+|,("[^"]*")+)*\n("|\Z)' % FILE_COLUMN.encode())


class Entry(NamedTuple):
    """An input of this run. `shown` is its name in messages."""

    name: str
    shown: str
    is_up_to_date: bool


def check_table(path: Path, inputs: Sequence[Path], output: Path) -> None:
    """Raises `UsageError` unless the table can be written there, and would replace nothing but an earlier one."""
    place, folder = path.resolve(), output.resolve()
    try:
        if place == folder or place in folder.parents or folder / STATE in (place, *place.parents):
            reason = "the output folder needs that name"
        elif place.exists() and any(each.exists() and place.samefile(each) for each in inputs):
            reason = "it is an input"
        elif not _may_replace(place):
            reason = "it exists, and is not a table as clspool writes it; delete it, or give another name"
        elif is_data(str(place)) or name_of_output(place.name):
            reason = "that is the name of an input or output; give it one that ends in .csv"
        elif not ((nearest := next(filter(Path.exists, place.parents))).is_dir() and os.access(nearest, os.W_OK)):
            reason = f"{nearest} is not a folder that can be written to"
        else:
            return
    except OSError as error:
        reason = cause_of(error)
    raise UsageError(f"cannot write the table to {path}: {reason}")


class Table:
    """The inputs are listed in a file, so that their number does not matter to memory."""

    def __init__(self, path: Path, folder: OutputFolder, file_format: Format, entries: TextIO) -> None:
        self._shown = path
        self._path = path.resolve()
        self._folder = folder
        self._format = file_format
        self._entries = entries
        self._is_ascii = True
        self._is_withdrawn = False
        # The same for each run into this folder, so that what a killed one left is replaced.
        tag = hashlib.sha256(os.fsencode(folder.path.resolve())).hexdigest()[:8]
        self._draft = self._path.with_name(f".clspool-table-{tag}")

    def add(self, entry: Entry) -> None:
        """Once an input needs work, the old table goes, so that it cannot pass for the new one if the run stops."""
        self._is_ascii &= entry.name.isascii()
        try:
            self._entries.write(json.dumps(entry) + "\n")
        except OSError as error:
            raise StopError(str(write_error(error))) from None
        if not (entry.is_up_to_date or self._is_withdrawn):
            with self._writing():
                self._path.unlink(missing_ok=True)
            self._is_withdrawn = True

    def write(self, on_failure: Callable[[Entry, str], None]) -> None:
        """With the rows of each input that has not failed, in the order in which they were added."""
        with self._writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._draft.unlink(missing_ok=True)
            try:
                with self._draft.open("xb") as table:
                    self._join(table, on_failure)
                    table.flush()
                    os.fsync(table.fileno())
                self._draft.replace(self._path)
            finally:
                self._draft.unlink(missing_ok=True)

    def _join(self, table: BinaryIO, on_failure: Callable[[Entry, str], None]) -> None:
        first: tuple[Entry, bytes] | None = None
        for entry, path in self._finished():
            with open(path, "rb") as rows:  # noqa: PTH123
                columns = rows.readline()
                if first is None:
                    first = entry, columns
                    header = encode_header(json.loads(columns))
                    # Only after this mark does Excel read UTF-8. It trips some other programs, so ASCII goes without.
                    table.write(header if self._is_ascii and header.isascii() else codecs.BOM_UTF8 + header)
                if columns == first[1]:
                    shutil.copyfileobj(rows, table)
                else:
                    own, expected = (", ".join(json.loads(each)) for each in (columns, first[1]))
                    reason = f"its columns are {own}, but the table has those of {first[0].shown}: {expected}"
                    on_failure(entry, f"{reason}; give such files a run and a table of their own")
        if first is None:
            table.write(encode_header([]))

    def _finished(self) -> Iterator[tuple[Entry, str]]:
        self._entries.seek(0)
        for entry in (Entry(*json.loads(line)) for line in self._entries):
            if (record := self._folder.journal.get(entry.name, self._format)) and record.rows:
                yield entry, self._folder.rows_file(record)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if not _may_replace(self._path):
                raise StopError(f"another program has written to {self._shown}; move that file away")
            yield
        except OSError as error:
            raise StopError(f"cannot write the table {self._shown}: {cause_of(error)}") from None


@contextlib.contextmanager
def open_table(path: Path, folder: OutputFolder, file_format: Format) -> Iterator[Table]:
    try:
        entries = (folder.drafts / "entries").open("w+", encoding="ascii")
    except OSError as error:
        raise write_error(error) from None
    try:
        yield Table(path, folder, file_format, entries)
    finally:
        with contextlib.suppress(OSError):  # the disk is full, and the list is needed no more
            entries.close()


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or bool(_OUR_START.match(head))
