"""The errors that end a whole run. Any other fails only the file that caused it."""

import errno

from clspool.errors import Error

# None stands for a full disk too: NumPy reports a short write without an errno.
_AFFECTS_EVERY_FILE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, None)


class UsageError(Error):
    """The call is wrong, so nothing was done."""


class StopError(Error):
    """No further file could succeed. Once the cause is gone, the same command continues."""


def cause_of(error: BaseException) -> str:
    """The error's text without a file name, for a message that gives its own."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, Error):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def write_error(error: OSError) -> Error:
    if error.errno in _AFFECTS_EVERY_FILE:
        return StopError(f"cannot write to the output folder: {error.strerror or 'the disk is full'}")
    return Error(f"cannot write its output: {error.strerror}")
