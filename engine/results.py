"""The result of one job: its outputs or its error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from clspool.engine import msgpack_format
from clspool.errors import Error
from clspool.kernels.authoring.dtypes import Array


@dataclass(eq=False, slots=True)
class Result:
    """How one job ended.

    Attributes
    ----------
    id
        The job's id, or in a `map` its item's index.
    outputs : tuple of arrays
        Empty if the job failed.
    error : Exception or None
        Why it failed.
    device : str or None
        The id of the worker, if one was involved.
    names : tuple of str, or None
        The outputs' names, if the pipeline returns a dict.
    """

    id: Any
    outputs: tuple[Array, ...] = ()
    error: Exception | None = None
    device: str | None = None
    names: tuple[str, ...] | None = None

    def unwrap(self) -> Any:
        """The output, or a tuple if the operator has several, or a dict if they have names. Raises the job's error."""
        if isinstance(self.error, Error):
            raise self.error.with_traceback(None)  # jobs share one error, whose traceback would grow with each
        if self.error is not None:
            raise self.error
        if self.names is not None:
            return dict(zip(self.names, self.outputs, strict=True))
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs

    def pack(self) -> bytes:
        """This result as msgpack bytes, for a file or a socket."""
        return msgpack_format.pack_result(self.id, self.outputs, self.error, self.device, self.names)

    @classmethod
    def unpack(cls, data: msgpack_format.BytesLike, *, copy: bool = True) -> Result:
        """The result that `pack` wrote as `data`, or a `FormatError`. Without `copy`, its outputs are views."""
        return cls(*msgpack_format.unpack_result(data, copy=copy))
