"""`clspool.read`: a file's arrays, as `clspool run` reads them."""

import os
from typing import Any

from clspool import files
from clspool.errors import FormatError


def read(
    path: str | os.PathLike[str],
    *,
    grey: bool = False,
    indices: bool = False,
    axes: str | None = None,
    series: int | None = None,
    decode_limit: int = files.DECODE_LIMIT,
) -> Any:
    """Read a file just as `clspool run` would. It suits the `load` of a `map`, on threads or on a cluster.

    Parameters
    ----------
    path : str or path
        A picture, a TIFF, a NumPy or msgpack file, a Zarr folder, or an HDF5 file, which may be `file.h5:/dataset`.
    grey : bool
        Make colour grey.
    indices : bool
        Give a palette picture's numbers, as a mask needs, and not its colours. Other pictures stay as they are.
    axes : str, optional
        Names the last axes where the file does not, which tells `grey` what is colour: "YXS", or else "YXC" or "YX".
    series : int, optional
        Read only this one of the file's arrays, counting from 0.
    decode_limit : int
        A file that would decode to more bytes is refused. A Zarr or HDF5 array of that size stays in its files instead:
        what comes back can be sliced, and an engine reads it piece by piece.

    Returns
    -------
    array, or a tuple of arrays
        A tuple if the file holds several. They may be read-only.

    Raises
    ------
    FormatError
        If the file is damaged, or of no known kind. One that cannot be opened raises `OSError`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.NamedTemporaryFile(suffix=".npy") as file:
    ...     np.save(file.name, np.int32([1, 2, 3]))
    ...     clspool.read(file.name)
    array([1, 2, 3], dtype=int32)
    """
    if series is not None and series < 0:
        raise ValueError(f"series is {series}; it counts from 0")
    name = os.fsdecode(path)
    options = files.ReadOptions(decode_limit, grey, axes=axes, series=series, indices=indices, lazy_above=decode_limit)
    try:
        arrays = [each.array for each in files.read(name, options)]
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from error.__cause__
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
