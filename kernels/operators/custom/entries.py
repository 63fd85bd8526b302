"""The entries of a `CustomKernel`'s `arguments` that stand for arrays."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from clspool.kernels.authoring.tensor import TensorInfo


@dataclass(frozen=True)
class In:
    """One of the job's inputs: an array for a pointer or an image, and a number for a value.

    Parameters
    ----------
    normalized : bool, optional
        Whether an image of 8- or 16-bit integers holds fractions, as for `read_imagef`. By default the source tells.

    Examples
    --------
    >>> source = "kernel void fill(float value, global float *out) { out[get_global_id(0)] = value; }"
    >>> fill = k.CustomKernel(source, "fill", arguments={"value": k.In(), "out": k.Out(k.TensorInfo(2, "float32"))})
    >>> engine.run(fill, 1.5)
    array([1.5, 1.5], dtype=float32)
    """

    _: KW_ONLY
    normalized: bool | None = None


@dataclass(frozen=True)
class InOut:
    """A copy of one of the job's inputs, which comes back as an output.

    Parameters
    ----------
    normalized : bool, optional
        As for `In`.

    Examples
    --------
    >>> source = "kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }"
    >>> engine.run(k.CustomKernel(source, "twice", arguments={"x": k.InOut()}), np.int32([1, 2]))
    array([2, 4], dtype=int32)
    """

    _: KW_ONLY
    normalized: bool | None = None


@dataclass(frozen=True)
class Out:
    """Zeroed memory, which comes back as an output.

    Parameters
    ----------
    info : TensorInfo or callable
        Its shape and dtype, or a function that gives them from a `TensorInfo` for each input.
    normalized : bool, optional
        As for `In`.

    Examples
    --------
    >>> k.Out(lambda image: k.TensorInfo(image.shape[:2], "float32")).normalized is None
    True
    """

    info: TensorInfo | Callable[..., TensorInfo]
    _: KW_ONLY
    normalized: bool | None = None


@dataclass(frozen=True)
class Scratch:
    """Zeroed memory, which does not come back.

    Parameters
    ----------
    info : TensorInfo or callable
        As for `Out`.
    normalized : bool, optional
        As for `In`.

    Examples
    --------
    >>> k.Scratch(k.TensorInfo(256, "uint32")).info.nbytes
    1024
    """

    info: TensorInfo | Callable[..., TensorInfo]
    _: KW_ONLY
    normalized: bool | None = None
