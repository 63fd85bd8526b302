"""The output formats, and the names of their files."""

import os
import re
import unicodedata
from collections.abc import Sequence
from enum import StrEnum

LONGEST_FILE_NAME = 255  # in bytes

_OUTPUT_SUFFIX = re.compile(r"\.(msgpack|[^./]+\.(npy|tiff|png|zarr))$", re.IGNORECASE)
# What some file system refuses, and the dot, which would let two inputs' outputs share a file.
_UNSAFE = frozenset('./\\:*?"<>|')


class Format(StrEnum):
    MSGPACK = "msgpack"
    NPY = "npy"
    TIFF = "tiff"
    PNG = "png"
    ZARR = "zarr"

    def file_name(self, name: str, key: int | str) -> str:
        """msgpack has one file for all the outputs of a job. The others have one for each, by its index or key."""
        return f"{name}.{self}" if self is Format.MSGPACK else f"{name}.{key}.{self}"

    def keys_of(self, name: str, output_names: Sequence[str]) -> tuple[str, ...]:
        """What stands for each named output in a file name: its own name if that will do, else one ending in ~index."""
        room = LONGEST_FILE_NAME - len(os.fsencode(self.file_name(name.rpartition("/")[2], "")))
        keys: dict[str, str] = {}
        for index, own in enumerate(output_names):
            key = "".join(each if _is_safe(each) and each != "~" else "_" for each in own)
            if not key or key != own or fold(key) in keys or len(os.fsencode(key)) > room:
                key = f"{os.fsencode(key)[: max(room - len(f'~{index}'), 0)].decode(errors='ignore')}~{index}"
            keys[fold(key)] = key
        return tuple(keys.values())


def is_key(text: object) -> bool:
    return isinstance(text, str) and bool(text) and all(map(_is_safe, text))


def fold(name: str) -> str:
    """Equal for names that a file system may confuse."""
    return unicodedata.normalize("NFD", name).casefold()


def name_of_output(file_name: str) -> str | None:
    """The name whose output, in some format, would be called `file_name`."""
    match = _OUTPUT_SUFFIX.search(file_name)
    return file_name[: match.start()] if match else None


def _is_safe(character: str) -> bool:
    return character.isprintable() and character not in _UNSAFE
