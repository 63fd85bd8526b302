"""The record of what an output folder holds, as lines of JSON. docs/command-line.md describes the format.

A run only appends, and the last line about a name counts. So wherever it is killed, the file is valid up to
its last newline.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from clspool.commands.folder_run.errors import StopError, UsageError
from clspool.commands.folder_run.formats import Format, is_key
from clspool.commands.folder_run.stamps import FileStamp

VERSION = 1

_HEADER = json.dumps({"version": VERSION}).encode() + b"\n"
_LINE = (
    '{"name":%s,"format":"%s","input":%s,"route":%s,'
    '"stamp":{"size":%d,"mtime_ns":%d,"ctime_ns":%d,"inode":%d},"recipe":%s,"sizes":%s%s}\n'
)


class JournalRecord(NamedTuple):
    """`name` belongs to the file `input`. `sizes` are those of its output files, once all are in place.

    `route` is the input's path from the output folder, which lasts when both are copied or moved together.
    `reads` has the path and digest of each file that the operator read while it ran. `keys` stand in the
    files' names in place of the indices, if the outputs have names. `rows` is the size of its part of the table.
    """

    name: str
    format: Format
    input: str
    route: str
    stamp: FileStamp
    fingerprint: str
    sizes: tuple[int, ...] = ()
    reads: tuple[tuple[str, str], ...] = ()
    keys: tuple[str, ...] = ()
    rows: int = 0

    def to_line(self) -> bytes:
        """From a template, since `json.dumps` of the whole record takes as long as processing a small file."""
        name, path, route, fingerprint = map(json.dumps, (self.name, self.input, self.route, self.fingerprint))
        others = f',"reads":{json.dumps(dict(self.reads))}' if self.reads else ""
        others += f',"keys":{json.dumps(self.keys)}' if self.keys else ""
        others += f',"rows":{self.rows}' if self.rows else ""
        return (_LINE % (name, self.format, path, route, *self.stamp, fingerprint, [*self.sizes], others)).encode()

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        match json.loads(line):
            case {
                "name": str(name),
                "format": str(file_format),
                "input": str(path),
                "route": str(route),
                "stamp": dict(stamp),
                "recipe": str(fingerprint),
                "sizes": list(sizes),
                **others,
            } if isinstance(reads := others.get("reads", {}), dict) and isinstance(
                keys := others.get("keys", []), list
            ):
                has_valid_keys = not keys or (all(map(is_key, keys)) and len(sizes) in (0, len(keys)))
                rows: Any = others.get("rows", 0)
                if has_valid_keys and all(type(number) is int for number in (*stamp.values(), *sizes, rows)):
                    outputs = tuple(sizes), tuple(reads.items()), tuple(keys), rows
                    return cls(name, Format(file_format), path, route, FileStamp(**stamp), fingerprint, *outputs)
        raise ValueError("not a record")


class Journal:
    """Keeps only each record's offset in memory. `fold` maps names that the file system confuses to one key."""

    def __init__(self, path: Path, fold: Callable[[str], str]) -> None:
        self._path = path
        self._fold = fold
        self._positions: dict[Format, dict[str, int]] = {file_format: {} for file_format in Format}
        self._tagged_names: dict[str, str] = {}
        self._stale_before = 0
        self._is_compact = True
        self._unwritten = bytearray()
        self._appender = path.open("ab", buffering=0)
        self._reader = path.open("rb")
        try:
            self._end = self._load()
            self._appender.truncate(self._end)
            self._reader.seek(0, os.SEEK_END)  # forgets the buffered bytes that were just cut off
            if not self._end:
                self._add(_HEADER)
                self.flush()
        except BaseException:
            self.close()
            raise

    def get(self, name: str, file_format: Format) -> JournalRecord | None:
        position = self._positions[file_format].get(self._fold(name))
        return None if position is None else self._read(position)

    def owner(self, name: str) -> JournalRecord | None:
        """The newest record of `name`, in any format."""
        key = self._fold(name)
        positions = [each[key] for each in self._positions.values() if key in each]
        return self._read(max(positions)) if positions else None

    def tagged_name(self, route: str) -> str | None:
        """The name with a `~` tag that the input at `route` was given, if any."""
        return self._tagged_names.get(route)

    def append(self, record: JournalRecord) -> None:
        """It reaches the file at the next `flush`."""
        self._is_compact = False
        self._index(record, self._end)
        self._add(record.to_line())

    def flush(self) -> None:
        try:
            while self._unwritten:
                del self._unwritten[: os.write(self._appender.fileno(), self._unwritten)]
        except OSError as error:
            raise StopError(f"cannot write {self._path}: {error.strerror}") from None

    def compact(self, draft: Path) -> None:
        """Leave one line for each record, sorted, so that resumed and unbroken runs leave the same file."""
        if self._is_compact:
            return
        with draft.open("wb") as file:
            file.write(_HEADER)
            for positions in self._positions.values():
                file.writelines(self._line(positions[key]) for key in sorted(positions))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def close(self) -> None:
        self._appender.close()
        self._reader.close()

    def _load(self) -> int:
        """Indexes the records, and returns the offset after the last complete line."""
        position, previous = 0, (0, "")
        for line in self._reader:
            if not line.endswith(b"\n"):
                break
            try:
                if not position:
                    self._check_version(json.loads(line)["version"])
                else:
                    record = JournalRecord.from_line(line)
                    self._index(record, position)
                    place = list(Format).index(record.format), self._fold(record.name)
                    self._is_compact &= place > previous
                    previous = place
            except (ValueError, TypeError, KeyError):
                # The damaged line may have replaced any earlier record, so none of those counts as up to date.
                self._stale_before, self._is_compact = position, False
            position += len(line)
        return position

    def _index(self, record: JournalRecord, position: int) -> None:
        self._positions[record.format][self._fold(record.name)] = position
        if "~" in record.name:
            self._tagged_names[record.route] = record.name

    def _check_version(self, version: object) -> None:
        if version != VERSION:
            raise UsageError(
                f"{self._path} has format version {version!r}, and this clspool reads version {VERSION}; "
                "upgrade clspool, or use another output folder"
            )

    def _line(self, position: int) -> bytes:
        self.flush()
        self._reader.seek(position)
        line = self._reader.readline()
        return (
            JournalRecord.from_line(line)._replace(fingerprint="").to_line() if position < self._stale_before else line
        )

    def _read(self, position: int) -> JournalRecord:
        return JournalRecord.from_line(self._line(position))

    def _add(self, line: bytes) -> None:
        self._unwritten += line
        self._end += len(line)
