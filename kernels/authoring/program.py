"""OpenCL C source with its build options, and the local memory that a kernel asks for."""

from typing import NamedTuple


class Program(NamedTuple):
    """OpenCL C and how to build it.

    `name` heads a `BuildError`. `patches` are (old, new) replacements in the driver's binary, which is
    then loaded again: the way to instructions that the driver's OpenCL C compiler does not offer.
    """

    source: str
    options: tuple[str, ...] = ()
    name: str = "program"
    patches: tuple[tuple[str, str], ...] = ()


class LocalMemory(NamedTuple):
    """A `local` pointer argument, with this many bytes for each work-group."""

    nbytes: int
