"""Gives each input a name in the output folder, which it keeps from run to run."""

import hashlib
import os
from collections.abc import Collection, Iterator

from clspool.engine.batch.finding import Found
from clspool.engine.batch.formats import name_behind
from clspool.engine.batch.journal import Journal, Record, Stamp

_LONGEST_NAME = 255 - len(".9999.tiff")  # in bytes


def choose_name(found: Found, stamp: Stamp, journal: Journal, reserved: Collection[str]) -> str:
    """The relative path, unless another file has it or it is `reserved`. Then it gets a tag."""

    def is_available(name: str) -> bool:
        owner = journal.owner(name)
        return name not in reserved if owner is None else _is_same_file(owner, found, stamp)

    return next(filter(is_available, _candidates(found)))


def _candidates(found: Found) -> Iterator[str]:
    *folders, base = found.relative.split("/")
    # A folder called like an output file would be in that file's way.
    folder = "".join(f"{part}/" if name_behind(part) is None else f"{part}~/" for part in folders)
    if len(os.fsencode(base)) <= _LONGEST_NAME:
        yield folder + base
    digest = hashlib.sha256(os.fsencode(found.path)).hexdigest()
    for tag in (f"~{digest[:8]}", f"~{digest}"):
        while len(os.fsencode(base + tag)) > _LONGEST_NAME:
            base = base[:-1]
        yield folder + base + tag


def _is_same_file(owner: Record, found: Found, stamp: Stamp) -> bool:
    if owner.input == found.path:
        return True
    return stamp.may_be_moved_from(owner.stamp) and not os.path.lexists(owner.input)
