"""Reads one dataset of an HDF5 file, and never follows the file into another."""

import contextlib
from pathlib import PurePosixPath
from typing import Any

from clspool.errors import FormatError
from clspool.files.contents import Contents
from clspool.files.options import ReadOptions
from clspool.files.volumes import import_extra, listed, pick, volume_contents

_MOST_LINKS = 16  # in one path, as in the library
_REMEDY = "to allow that, open it with h5py and pass the dataset to an engine"


def read_hdf5(path: str, name: str | None, options: ReadOptions) -> Contents:
    """The dataset of that name, or else the only one. The file stays open for as long as a lazy array needs it."""
    h5py = import_extra("h5py", "HDF5")
    file = h5py.File(path, "r")
    try:
        found = _find(h5py, file, name or "")
        if found is None:
            raise FormatError(f"it has no dataset {name}; it holds {listed(_datasets(h5py, file)) or 'none'}")
        if isinstance(found, h5py.Dataset):
            options.select_series([found])
        else:
            found = file[pick(_datasets(h5py, found), options, "dataset", f"{path}:")]
        if found.is_virtual or found.external:
            kind = "is a virtual dataset, which may read" if found.is_virtual else "keeps its data in"
            raise FormatError(f"{found.name} {kind} other files; {_REMEDY}")
        if found.shape is None:
            raise FormatError(f"{found.name} has no shape and no values (a null dataspace)")
        return volume_contents(found, found.name, _axis_names(found), options)
    except BaseException:
        file.close()  # the traceback would keep it open, and so locked
        raise


def _find(h5py: Any, file: Any, name: str) -> Any:
    """The dataset or group, if there is one. Links are followed here, since the library would follow them anywhere."""
    found, steps, links = file, list(PurePosixPath(name).parts), 0
    while steps:
        step = steps.pop(0)
        if step.startswith("/"):
            found = file
            continue
        link = found.get(step, getlink=True) if isinstance(found, h5py.Group) else None
        if isinstance(link, h5py.ExternalLink):
            raise FormatError(f"{name} links to {link.path} in another file, {link.filename}; name that file instead")
        if isinstance(link, h5py.HardLink):
            found = found[step]
        elif link is not None and (links := links + 1) <= _MOST_LINKS:
            steps[:0] = PurePosixPath(link.path).parts
        else:
            return None
    return found if isinstance(found, h5py.Dataset | h5py.Group) else None


def _datasets(h5py: Any, group: Any) -> list[str]:
    """All below it, but for links and the coordinates of other datasets' axes."""
    members: list[Any] = []
    group.visititems(lambda _, member: members.append(member))
    datasets = [each for each in members if isinstance(each, h5py.Dataset)]
    return [
        each.name
        for each in [each for each in datasets if "DIMENSION_SCALE" not in str(each.attrs.get("CLASS"))] or datasets
    ]


def _axis_names(dataset: Any) -> list[str]:
    """Their labels, or else the names of their coordinates, as in netCDF.

    Not through `dims`, whose C code trusts these attributes to have the usual types.
    """
    with contextlib.suppress(LookupError, OSError, TypeError, ValueError):
        if "DIMENSION_LABELS" in dataset.attrs:
            return [each.decode() if isinstance(each, bytes) else each for each in dataset.attrs["DIMENSION_LABELS"]]
        scales = [dataset.file[each[0]].name if len(each) else "" for each in dataset.attrs["DIMENSION_LIST"]]
        return [PurePosixPath(each).name for each in scales]
    return []
