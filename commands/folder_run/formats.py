"""The output formats, and the names of their files."""

import re
from enum import StrEnum

_OUTPUT_SUFFIX = re.compile(r"\.(msgpack|\d+\.(npy|tiff|png))$", re.IGNORECASE)


class Format(StrEnum):
    MSGPACK = "msgpack"
    NPY = "npy"
    TIFF = "tiff"
    PNG = "png"

    def file_name(self, name: str, index: int) -> str:
        """msgpack has one file for all the outputs of a job. The others have one for each."""
        return f"{name}.{self}" if self is Format.MSGPACK else f"{name}.{index}.{self}"


def name_of_output(file_name: str) -> str | None:
    """The name whose output, in some format, would be called `file_name`."""
    match = _OUTPUT_SUFFIX.search(file_name)
    return file_name[: match.start()] if match else None
