"""Tells from sizes and times whether a file, or a Zarr array's folder, has changed."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from clspool.files import is_zarr, split_dataset


class FileStamp(NamedTuple):
    """A program can put `mtime_ns` back, but not `ctime_ns`."""

    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, path: str) -> Self | None:
        """`None` for what is no regular file or Zarr folder. A link that is pointed elsewhere counts as a change."""
        link = os.lstat(path := split_dataset(path)[0])
        status = Path(path).stat() if stat.S_ISLNK(link.st_mode) else link
        size, mtime, ctime = status.st_size, status.st_mtime_ns, max(status.st_ctime_ns, link.st_ctime_ns)
        if stat.S_ISREG(status.st_mode):
            return cls(size, mtime, ctime, status.st_ino)
        if not is_zarr(path):
            return None
        size = 0
        for each in _statuses_in(path):  # a folder's own times show that a chunk has gone
            size += each.st_size * stat.S_ISREG(each.st_mode)
            mtime, ctime = max(mtime, each.st_mtime_ns), max(ctime, each.st_ctime_ns)
        return cls(size, mtime, ctime, status.st_ino)

    def is_unchanged_since(self, old: "FileStamp") -> bool:
        # Some file systems number their inodes afresh at each mount.
        return (self.size, self.mtime_ns, self.ctime_ns) == (old.size, old.mtime_ns, old.ctime_ns)

    def may_be_moved_from(self, old: "FileStamp") -> bool:
        return (self.size, self.mtime_ns, self.inode) == (old.size, old.mtime_ns, old.inode)


def _statuses_in(folder: str) -> Iterator[os.stat_result]:
    """Of all that it holds, to any depth, and of what its links lead to."""
    waiting, met = [folder], set()
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield (status := entry.stat(follow_symlinks=False))
                if entry.is_symlink():
                    with contextlib.suppress(OSError):
                        yield (status := entry.stat())
                if stat.S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in met:
                    met.add((status.st_dev, status.st_ino))
                    waiting.append(entry.path)


def folder_size(folder: str) -> int:
    return sum(each.st_size for each in _statuses_in(folder) if stat.S_ISREG(each.st_mode))
