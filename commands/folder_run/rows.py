"""One input's part of the table: a line of JSON that names the columns, and then its rows as CSV."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from clspool.errors import FormatError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo

FILE_COLUMN = "file"

_ROWS_AT_ONCE = 1 << 14
_MONTHS = "january february march april may june july august september october november december"
_DATE_WORDS = {"sept", *_MONTHS.split(), *(month[:3] for month in _MONTHS.split())}
_NUMBER_WORDS = {"e", "t", "z", "a", "p", "am", "pm"}  # as in 1e5, 2024-05-01T12:00Z and 3pm
_CONSTANTS = {"true", "false", "nan", "inf", "infinity"}
_FORMULA_STARTS = tuple("=+-@#'")  # the apostrophe too, so that dropping one always gives the name back


def columns_of(outputs: Sequence[TensorInfo | Array], names: Sequence[str] | None) -> dict[int, str]:
    """The name of each output that goes into the table, by its index."""
    columns = {i: names[i] if names else f"output{i}" for i, each in enumerate(outputs) if each.ndim < 2}
    if not columns:
        shapes = ", ".join(str(each.shape) for each in outputs)
        raise FormatError(f"--table takes outputs of no or one dimension, and there are only {shapes}; leave it out")
    if FILE_COLUMN in columns.values():
        raise FormatError(f"an output is called {FILE_COLUMN!r}, as the table's first column is; give it another name")
    return columns


def encode_rows(name: str, columns: Mapping[str, Array]) -> Iterator[bytes]:
    """Python's floats print with as many digits as reading them back takes."""
    lengths = {key: len(values) for key, values in columns.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} has {length}" for key, length in lengths.items())
        raise FormatError(f"the table's columns must have equally many elements, but {listed}")
    yield json.dumps(list(columns)).encode() + b"\n"
    count, first = next(iter(lengths.values()), 1), _quoted(_as_text(name))
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = min(_ROWS_AT_ONCE, count - start)
        cells = [
            map(str, values[start : start + rows].tolist()) if values.ndim else [str(values.item())] * rows
            for values in columns.values()
        ]
        yield _encoded("\n".join(map(",".join, zip([first] * rows, *cells, strict=True))))


def encode_header(columns: Sequence[str]) -> bytes:
    texts = map(_as_text, (FILE_COLUMN, *columns))
    return _encoded(",".join(text if re.fullmatch(r"[\w.-]+", text) else _quoted(text) for text in texts))


def _as_text(text: str) -> str:
    """Bytes that are not UTF-8 become escapes, and an apostrophe keeps a spreadsheet from converting it."""
    text = re.sub("[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)
    return f"'{text}" if _would_be_converted(unicodedata.normalize("NFKC", text).lower()) else text


def _would_be_converted(text: str) -> bool:
    """Whether it could be taken for a formula, a constant, a number, a date or a time."""
    if text.startswith(_FORMULA_STARTS) or text[:1].isspace() or text.strip() in _CONSTANTS:
        return True
    words = re.findall(r"[^\W\d]+", text)
    if text[:1].isalpha() and words[0] not in _DATE_WORDS:
        return False
    return any(map(str.isdigit, text)) and {*words} <= _DATE_WORDS | _NUMBER_WORDS


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _encoded(lines: str) -> bytes:
    return (lines + "\n").encode(errors="backslashreplace")
