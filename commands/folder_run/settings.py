"""Turns `--set key=value` into the arguments of an operator."""

import ast
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from clspool.commands.folder_run.errors import UsageError
from clspool.kernels import Quantization
from clspool.kernels.authoring.dtypes import Array

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "-inf": float("-inf")}
_SEVERAL_WORDS = re.compile(r"[(\[]? *[\w-]+ *(, *[\w-]* *)+[)\]]?")


def split_settings(settings: Iterable[str]) -> list[tuple[str, str]]:
    """The key and text of each."""
    parts = [setting.partition("=") for setting in settings]
    for key, equals, _ in parts:
        if not equals:
            raise UsageError(f"--set {key}: it must have the form key=value")
    return [(key, text) for key, _, text in parts]


def parse_settings(
    owner: Callable[..., object], settings: Iterable[tuple[str, str]], read_array: Callable[[str], Array]
) -> dict[str, Any]:
    """By the annotations of `owner`. `read_array` loads the file that a value of the form `@FILE` names."""
    try:
        hints = typing.get_type_hints(owner)
    except (NameError, TypeError):
        hints = {}
    return {
        key: read_array(text[1:]) if text.startswith("@") else _value(key, text, _alternatives(hints.get(key, Any)))
        for key, text in settings
    }


def check_arguments(label: str, signature: inspect.Signature, arguments: Mapping[str, Any]) -> None:
    try:
        signature.bind_partial(**arguments)
        signature.bind(**arguments)
    except TypeError as error:
        raise refusal(label, str(error), signature.parameters) from None


def refusal(label: str, reason: str, keys: Iterable[str]) -> UsageError:
    return UsageError(f"{label}: {reason}; --set takes: {', '.join(keys) or 'nothing'}")


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _is_sequence_of(hint: Any, *kinds: type) -> bool:
    return typing.get_origin(hint) in (Sequence, tuple, list) and all(
        each in (*kinds, ...) for each in typing.get_args(hint)
    )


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
    if float in kinds and str not in kinds and text.lower() == "nan":
        return float("nan")
    if any(_is_sequence_of(kind, str) for kind in kinds) and value == text and _SEVERAL_WORDS.fullmatch(text):
        return tuple(re.findall(r"[\w-]+", text))
    if isinstance(value, str) and all(kind in (int, float) or _is_sequence_of(kind, int, float) for kind in kinds):
        raise UsageError(f"--set {key}={text}: it must be a number{', or several with commas' * (len(kinds) > 1)}")
    if kinds in ([int], [float]) and not isinstance(value, int | float):
        raise UsageError(f"--set {key}={text}: it must be a number")
    if kinds == [bool] and value not in (True, False):
        raise UsageError(f"--set {key}={text}: it must be true or false")
    if len(kinds) == 1 and typing.get_origin(kinds[0]) is Literal and value not in typing.get_args(kinds[0]):
        raise UsageError(f"--set {key}={text}: it must be one of {', '.join(map(str, typing.get_args(kinds[0])))}")
    return value
