"""The types that cells.cl needs."""

from pathlib import Path

from clspool.kernels.model.dtypes import C_TYPES, DType

CELLS_SOURCE = Path(__file__).with_suffix(".cl")


def cell_defines(source: DType, result: DType) -> dict[str, str | int | None]:
    return {
        "IN_T": _stored_type(source),
        "VALUE_T": _value_type(source),
        "OUT_T": _stored_type(result),
        "IN_HALF": source.name == "float16",
        "OUT_HALF": result.name == "float16",
        # Going from float64 through float32 would round twice.
        "HALF_SOURCE_T": "double" if source.name == "float64" else "float",
        "OUT_BOOL": result.kind == "b",
        "OUT_FLOATING": result.kind == "f",
    }


def _stored_type(dtype: DType) -> str:
    return "ushort" if dtype.name == "float16" else C_TYPES[dtype]


def _value_type(dtype: DType) -> str:
    """C promotes small integers in arithmetic anyway; doing it first lets `max(x, 3)` compile too."""
    if dtype.itemsize >= 4:
        return C_TYPES[dtype]
    return "float" if dtype.kind == "f" else "int"
