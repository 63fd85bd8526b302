"""What users get back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from clspool.engine import msgpack_format
from clspool.errors import Error
from clspool.kernels.authoring.dtypes import Array


@dataclass(eq=False, slots=True)
class Result:
    """How one job ended: with `outputs`, or with an `error`. `device` is the worker's id, if one was involved."""

    id: Any
    outputs: tuple[Array, ...] = ()
    error: Exception | None = None
    device: str | None = None

    def unwrap(self) -> Any:
        """The output, or a tuple if the operator has several. Raises the job's error."""
        if isinstance(self.error, Error):
            raise self.error.with_traceback(None)  # jobs share one error, whose traceback would grow with each
        if self.error is not None:
            raise self.error
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs

    def pack(self) -> bytes:
        """This result as msgpack."""
        return msgpack_format.pack_result(self.id, self.outputs, self.error, self.device)

    @classmethod
    def unpack(cls, data: msgpack_format.BytesLike, *, copy: bool = True) -> Result:
        """Read what `pack` wrote, or raise `FormatError`. With `copy=False` the outputs are views of `data`."""
        return cls(*msgpack_format.unpack_result(data, copy=copy))
