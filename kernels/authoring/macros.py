"""Expands C macros, as far as is needed to find the file that `#include SOME_MACRO` names."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|\w+|##|\s+|.')
_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)")


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None
    body: str


def parse_definition(text: str) -> tuple[str, Macro] | None:
    """`text` is what follows `#define`."""
    if not (match := _DEFINITION.match(text)):
        return None
    name, parameters, body = match.groups()
    return name, Macro(None if parameters is None else tuple(re.findall(r"\w+", parameters)), body.strip())


def expand(text: str, macros: Mapping[str, Macro | None]) -> str:
    tokens, result = _TOKEN.findall(text), ""
    while tokens:
        name = tokens.pop(0)
        macro = macros.get(name)
        if macro is None or (macro.parameters is not None and not "".join(tokens).lstrip().startswith("(")):
            result += name
            continue
        arguments = {} if macro.parameters is None else dict(zip(macro.parameters, _take_call(tokens), strict=False))
        result += expand(_substitute(macro.body, arguments, macros), {**macros, name: None})
    return result


def _take_call(tokens: list[str]) -> list[str]:
    """Removes a call's parentheses from the front of `tokens`, and gives the arguments in them."""
    del tokens[: tokens.index("(") + 1]
    arguments, depth = [""], 0
    while tokens and ((token := tokens.pop(0)) != ")" or depth):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return [argument.strip() for argument in arguments]


def _substitute(body: str, arguments: Mapping[str, str], macros: Mapping[str, Macro | None]) -> str:
    tokens = ["", *_TOKEN.findall(re.sub(r"\s*(##)\s*|(#)\s*", r"\1\2", body)), ""]
    result = ""
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token not in arguments:
            result += "" if token in ("#", "##") else token
        elif before == "#":
            result += f'"{arguments[token]}"'
        else:
            result += arguments[token] if "##" in (before, after) else expand(arguments[token], macros)
    return result
