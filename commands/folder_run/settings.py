"""Turns `--set key=value` into the arguments of an operator."""

import ast
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

from clspool.commands.folder_run.errors import UsageError
from clspool.kernels import Quantization
from clspool.kernels.authoring.dtypes import Array

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "-inf": float("-inf")}


def parse_settings(
    factory: Callable[..., object], label: str, settings: Sequence[str], read_array: Callable[[str], Array]
) -> dict[str, Any]:
    """`read_array` loads the file that a value of the form `@FILE` names."""
    signature = inspect.signature(factory)
    try:
        hints = typing.get_type_hints(factory)
    except (NameError, TypeError):
        hints = {}
    arguments: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting}: it must have the form key=value")
        options = _alternatives(hints.get(key, Any))
        arguments[key] = read_array(text[1:]) if text.startswith("@") else _value(key, text, options)
    try:
        signature.bind_partial(**arguments)
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(f"{label}: {error}; --set takes: {', '.join(signature.parameters) or 'nothing'}") from None
    return arguments


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _value(key: str, text: str, options: tuple[Any, ...]) -> object:
    """A Python literal, or else the text itself. Mistakes that would fail every file are caught here."""
    try:
        value = _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        value = text
    kinds = [option for option in options if option is not types.NoneType]
    if value is None and len(kinds) < len(options):
        return None
    if kinds == [str]:
        return value if isinstance(value, str) else text
    if kinds == [Quantization]:
        if not (isinstance(value, tuple | list) and len(value) == 2):
            raise UsageError(f"--set {key}={text}: it must be scale,zero_point")
        return Quantization(*value)
    if kinds in ([int], [float]) and not isinstance(value, int | float):
        raise UsageError(f"--set {key}={text}: it must be a number")
    if kinds == [bool] and value not in (True, False):
        raise UsageError(f"--set {key}={text}: it must be true or false")
    if len(kinds) == 1 and typing.get_origin(kinds[0]) is Literal and value not in typing.get_args(kinds[0]):
        raise UsageError(f"--set {key}={text}: it must be one of {', '.join(map(str, typing.get_args(kinds[0])))}")
    return value
