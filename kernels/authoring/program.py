"""OpenCL C source with its build options, and the local memory and samplers that a kernel asks for."""

from typing import NamedTuple

# Marks a program whose line numbers mean nothing to the user, who wrote only an expression in it.
WRITTEN_AS_EXPRESSION = "// Made from an expression."
# Begins a line that gives the next one's place in a file of the user's, as path:line.
FROM_FILE = "// clspool: from "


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
    """The value for a kernel's `local` pointer parameter.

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


class Sampler(NamedTuple):
    """The value for a kernel's `sampler_t` parameter.

    Parameters
    ----------
    normalized : bool
        Whether coordinates run from 0 to 1 across the image.
    addressing : {"clamp_to_edge", "clamp", "repeat", "mirrored_repeat", "none"}
        What lies outside the image. The two that repeat need `normalized`.
    filter : {"nearest", "linear"}
        "linear" is only for `read_imagef`.

    Examples
    --------
    >>> k.Sampler(filter="linear")
    Sampler(normalized=False, addressing='clamp_to_edge', filter='linear')
    """

    normalized: bool = False
    addressing: str = "clamp_to_edge"
    filter: str = "nearest"
