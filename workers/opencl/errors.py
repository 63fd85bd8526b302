"""Turns the driver's errors into clspool's."""

import pyopencl as cl

from clspool.errors import DeviceError, Error, InvalidJobError
from clspool.workers.backend import TooLargeError

_STATUS = cl.status_code
_OUT_OF_MEMORY = {_STATUS.MEM_OBJECT_ALLOCATION_FAILURE, _STATUS.OUT_OF_HOST_MEMORY, _STATUS.INVALID_BUFFER_SIZE}
_BAD_LAUNCH = {
    _STATUS.INVALID_ARG_SIZE,
    _STATUS.INVALID_ARG_VALUE,
    _STATUS.INVALID_GLOBAL_WORK_SIZE,
    _STATUS.INVALID_KERNEL_ARGS,
    _STATUS.INVALID_WORK_DIMENSION,
    _STATUS.INVALID_WORK_GROUP_SIZE,
    _STATUS.INVALID_WORK_ITEM_SIZE,
}


def translated(error: cl.Error) -> Error:
    if error.code in _OUT_OF_MEMORY:
        return TooLargeError(f"the driver is out of memory ({error})")
    if error.code in _BAD_LAUNCH:
        return InvalidJobError(f"the driver refused a launch: {error}")
    return DeviceError(str(error))
