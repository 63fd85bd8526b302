"""Gives each input a name in the output folder, which it keeps from run to run."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from clspool.commands.folder_run.finding import FoundFile
from clspool.commands.folder_run.formats import LONGEST_FILE_NAME, name_of_output
from clspool.commands.folder_run.journal import Journal, JournalRecord
from clspool.commands.folder_run.stamps import FileStamp
from clspool.files import split_dataset

_LONGEST_NAME = LONGEST_FILE_NAME - len(".9999.tiff")


def reserved_names(inputs: Sequence[Path], output: Path) -> set[str]:
    """The names whose outputs would replace an input and, ending in "/", the input folders in `output`."""
    top, names = output.resolve(), set[str]()
    for given in inputs:
        is_folder = given.is_dir()
        if (is_folder or name_of_output(given.name)) and top in (path := given.resolve()).parents:
            inside = str(path.relative_to(top))
            names.update([f"{inside}/"] * is_folder, [name_of_output(inside) or ""])
    return names


def choose_name(found: FoundFile, stamp: FileStamp, journal: Journal, reserved: Collection[str]) -> str:
    """The relative path, unless another file has it or it is `reserved`. Then it gets a tag."""

    def is_available(name: str) -> bool:
        owner = journal.owner(name)
        return name not in reserved if owner is None else _is_same_file(owner, found, stamp)

    return next(filter(is_available, _candidates(found, reserved, journal.tagged_name(found.route))))


def _candidates(found: FoundFile, reserved: Collection[str], earlier: str | None) -> Iterator[str]:
    *folders, base = found.relative.split("/")
    folder = ""
    for part in folders:
        # A folder called like an output file would be in that file's way.
        is_free = name_of_output(part) is None and f"{folder}{part}/" not in reserved
        folder += f"{part}/" if is_free else f"{part}~/"
    if len(os.fsencode(base)) <= _LONGEST_NAME:
        yield folder + base
    digest = hashlib.sha256(os.fsencode(found.path)).hexdigest()
    for tag in (f"~{digest[:8]}", f"~{digest}"):
        while len(os.fsencode(base + tag)) > _LONGEST_NAME:
            base = base[:-1]
        if earlier is not None and earlier.rpartition("~")[0] == folder + base:
            yield earlier  # the file has moved since, so its path would now give another tag
        yield folder + base + tag


def _is_same_file(owner: JournalRecord, found: FoundFile, stamp: FileStamp) -> bool:
    if owner.input == found.path or owner.route == found.route:
        return True
    return stamp.may_be_moved_from(owner.stamp) and not os.path.lexists(split_dataset(owner.input)[0])
