"""OpenCL C source with its build options, and the local memory that a kernel asks for."""

from typing import NamedTuple

# Marks a program whose line numbers mean nothing to the user, who wrote only an expression in it.
WRITTEN_AS_EXPRESSION = "// Made from an expression."


class Program(NamedTuple):
    """OpenCL C and how to build it. `load_program` makes one that has the prelude.

    Parameters
    ----------
    source : str
        The whole text.
    options : tuple of str
        The compiler's options.
    name : str
        What a `BuildError` calls the program.
    patches : tuple of (str, str)
        Pairs of old and new text to replace in the driver's binary, which is then loaded again. That is a way to
        instructions that the driver's OpenCL C compiler does not offer.

    Examples
    --------
    >>> k.Program("kernel void one(global int *out) { *out = 1; }", ("-cl-std=CL1.2",)).name
    'program'
    """

    source: str
    options: tuple[str, ...] = ()
    name: str = "program"
    patches: tuple[tuple[str, str], ...] = ()


class LocalMemory(NamedTuple):
    """The value for a kernel's `local` pointer parameter. Pass it among the scalars.

    Parameters
    ----------
    nbytes : int
        The bytes for each work-group.

    Examples
    --------
    >>> k.LocalMemory(64 * np.float32().itemsize)
    LocalMemory(nbytes=256)
    """

    nbytes: int
